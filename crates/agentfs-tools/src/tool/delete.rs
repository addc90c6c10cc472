use agentfs_core::{DeleteOptions, Result, VirtualPath};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Reply, Tools, arguments::invalid, budget::counted};

pub(super) fn description(_: &Tools) -> String {
    "Delete a file, or a directory with everything in it. This cannot be undone.".to_owned()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Absolute path of the file or directory. Wildcards have no meaning here.
    file_path: String,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    delete(tools, &tools.path(&arguments.file_path)?).await
}

pub(super) async fn delete(tools: &Tools, path: &VirtualPath) -> Result<Reply> {
    if tools.backend.capabilities().holds_mount(path) {
        return Err(invalid(
            "is a root, and cannot be deleted. Delete the things inside it by name",
        )
        .at(path));
    }
    tools.check_may_go(path)?;
    let deleted = tools.backend.delete(path, DeleteOptions::new().context(tools.context())).await?;
    tools.forget(path);
    Ok(Reply::text(format!("Deleted {path} ({}).", counted(deleted.files, "file"))))
}
