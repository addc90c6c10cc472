use agentfs_core::{ErrorKind, Result, TransferOptions, VirtualPath};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    delete,
    editor::{self, needed},
    transfer, write_file,
};
use crate::{Reply, Tools, arguments::invalid};

const TOP: &str = "/memories";

pub(super) fn description(_: &Tools) -> String {
    "Keep notes that outlast this conversation, as files under /memories. View that directory \
     before you start a task, and write down what you would want to know next time. The commands \
     are view, create, str_replace, insert, delete and rename."
        .to_owned()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// What to do.
    command: Command,
    /// For all but rename: the file or directory, starting with /memories.
    path: Option<String>,
    /// For view: the first and the last line to show, counted from 1. A last of -1 is the end.
    view_range: Option<Vec<i64>>,
    /// For create: the text of the whole file.
    file_text: Option<String>,
    /// For str_replace: the text to replace. It must occur exactly once.
    old_str: Option<String>,
    /// For str_replace: the text to put in its place.
    new_str: Option<String>,
    /// For insert: the line after which the text goes. 0 is the top of the file.
    insert_line: Option<u64>,
    /// For insert: the lines to add.
    insert_text: Option<String>,
    /// For rename: the file or directory.
    old_path: Option<String>,
    /// For rename: its new path, where nothing may be yet.
    new_path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Command {
    View,
    Create,
    StrReplace,
    Insert,
    Delete,
    Rename,
}

/// Parses a path that is `/memories` or is under it.
pub(super) fn path(text: &str) -> Result<VirtualPath> {
    let path = VirtualPath::parse(text)?;
    if !path.starts_with(&TOP.parse()?) {
        return Err(invalid(format!("is not under {TOP}, where all memory is kept")).at(&path));
    }
    Ok(path)
}

/// Parses the path of something to change, which the directory itself is not.
fn path_inside(text: Option<String>, name: &str) -> Result<VirtualPath> {
    let parsed = path(&needed(text, name)?)?;
    if parsed == TOP {
        return Err(invalid("is the memory itself. Name something inside it").at(&parsed));
    }
    Ok(parsed)
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let Arguments { path: text, file_text, old_str, new_str, insert_line, insert_text, .. } =
        arguments;
    match arguments.command {
        Command::View => {
            view(tools, &path(text.as_deref().unwrap_or(TOP))?, arguments.view_range).await
        }
        Command::Create => {
            path_inside(text.clone(), "path")?;
            let path = tools.new_file_path(&format!("/{}", text.unwrap_or_default())).await?;
            let reply = write_file::replace(tools, &path, &needed(file_text, "file_text")?).await?;
            if tools.backend.capabilities().mounts().iter().all(|mount| mount.is_scratch) {
                return Ok(Reply::text(
                    reply.to_text() + " It is kept only until this program stops.",
                ));
            }
            Ok(reply)
        }
        Command::StrReplace => {
            editor::str_replace(tools, &path_inside(text, "path")?, old_str, new_str).await
        }
        Command::Insert => {
            editor::insert(tools, &path_inside(text, "path")?, insert_line, insert_text.or(new_str))
                .await
        }
        Command::Delete => delete::delete(tools, &path_inside(text, "path")?).await,
        Command::Rename => {
            let from = path_inside(arguments.old_path.or(text), "old_path")?;
            let to = path_inside(arguments.new_path, "new_path")?;
            transfer::transfer(tools, &from, &to, TransferOptions::moving()).await
        }
    }
}

/// On most backends the directory is there only once something is in it.
async fn view(tools: &Tools, path: &VirtualPath, range: Option<Vec<i64>>) -> Result<Reply> {
    let empty = || Reply::text(format!("{TOP}/ is empty."));
    match editor::view(tools, path, range).await {
        Err(error) if *path == TOP && error.kind() == ErrorKind::NotFound => Ok(empty()),
        Ok(tree) if *path == TOP && tree.to_text() == path.dir_prefix() => Ok(empty()),
        reply => reply,
    }
}
