use agentfs_core::{DeleteOptions, Result, VirtualPath};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Reply, Tools, arguments::invalid, budget::counted};

pub(super) fn description(tools: &Tools) -> String {
    let has_history = tools
        .backend
        .capabilities()
        .mounts()
        .iter()
        .any(|mount| mount.extensions.get::<agentfs_kit::Recorded>().is_some());
    let undo = if has_history { "Only the user can undo this" } else { "This cannot be undone" };
    format!("Delete a file, or a directory with everything in it. {undo}.")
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
