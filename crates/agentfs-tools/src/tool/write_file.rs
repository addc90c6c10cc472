use agentfs_core::{Result, VirtualPath, WriteOptions};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Tool;
use crate::{Reply, Tools, budget::counted};

pub(super) fn description(tools: &Tools) -> String {
    let instead =
        if tools.offers(Tool::EditFile) { " To change part of a file, use edit_file." } else { "" };
    format!(
        "Create a text file, or replace all of one that exists. Missing directories are made for \
         you.{instead}"
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Absolute path of the file.
    file_path: String,
    /// The text, exactly as it should be stored.
    content: String,
    /// Add the text to the end of the file, and keep what is there.
    append: Option<bool>,
}

/// A model that gives a relative path, or the host's, would not otherwise learn that it missed.
fn scratch_note(tools: &Tools, path: &VirtualPath) -> Option<String> {
    let capabilities = tools.backend.capabilities();
    capabilities.mount_of(path).filter(|mount| mount.is_scratch)?;
    let lasting: Vec<_> = capabilities
        .mounts()
        .iter()
        .filter(|it| !it.is_scratch)
        .map(|it| it.path.dir_prefix())
        .collect();
    (!lasting.is_empty()).then(|| {
        format!(" That is scratch space. To keep a file, put it in {}.", lasting.join(" or "))
    })
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let path = tools.new_file_path(&arguments.file_path).await?;
    let append = arguments.append.unwrap_or_default();
    let options = WriteOptions::new().append(append).context(tools.context());
    let size = counted(tools.backend.write(&path, &arguments.content, options).await?.size, "byte");
    let note = scratch_note(tools, &path).unwrap_or_default();
    Ok(Reply::text(match append {
        true => format!("Appended to {path}, which now has {size}.{note}"),
        false => format!("Wrote {size} to {path}.{note}"),
    }))
}
