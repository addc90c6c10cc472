use agentfs_core::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    editor::{self, needed},
    write_file,
};
use crate::{Reply, Tools};

pub(super) fn description(_: &Tools) -> String {
    "Look at and change text files. view shows a file as numbered lines, or a directory as a tree. \
     create writes a whole file. str_replace swaps one piece of text that occurs exactly once. \
     insert adds lines after a given line."
        .to_owned()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// What to do.
    command: Command,
    /// Absolute path of the file, or for view, of a directory.
    path: String,
    /// For view: the first and the last line to show, counted from 1. A last of -1 is the end.
    view_range: Option<Vec<i64>>,
    /// For create: the text of the whole file.
    file_text: Option<String>,
    /// For str_replace: the text to replace, with its indentation and without line numbers.
    old_str: Option<String>,
    /// For str_replace: the text to put in its place.
    new_str: Option<String>,
    /// For insert: the line after which the text goes. 0 is the top of the file.
    insert_line: Option<u64>,
    /// For insert: the lines to add.
    insert_text: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Command {
    View,
    Create,
    StrReplace,
    Insert,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let Arguments { view_range, file_text, old_str, new_str, insert_line, insert_text, .. } =
        arguments;
    let path = tools.path(&arguments.path)?;
    match arguments.command {
        Command::View => editor::view(tools, &path, view_range).await,
        Command::Create => {
            let path = tools.new_file_path(&arguments.path).await?;
            write_file::replace(tools, &path, &needed(file_text, "file_text")?).await
        }
        Command::StrReplace => editor::str_replace(tools, &path, old_str, new_str).await,
        Command::Insert => editor::insert(tools, &path, insert_line, insert_text.or(new_str)).await,
    }
}
