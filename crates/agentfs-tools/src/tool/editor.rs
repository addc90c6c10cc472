//! The commands that Anthropic's memory tool and text editor share (rule M15).

use std::sync::Arc;

use agentfs_core::{Capability, Error, ErrorKind, ReadOptions, Replacement, Result, VirtualPath};
use agentfs_kit::{
    ErrorExt, PastTheEnd, Settings, Splice,
    documents::is_notebook,
    rewrite::{self, Change},
};

use super::edit_file;
use crate::{
    Reply, Tools,
    arguments::{check_no_nul, invalid},
    budget::counted,
    page::Paging,
};

/// The vendor's models expect two levels of a directory.
const VIEW_DEPTH: usize = 2;

/// An argument that the schema leaves optional, and this command needs.
pub(super) fn needed<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format!("this command needs the argument {name}")))
}

pub(super) async fn view(
    tools: &Tools,
    path: &VirtualPath,
    range: Option<Vec<i64>>,
) -> Result<Reply> {
    let options = match range.unwrap_or_default()[..] {
        [] => ReadOptions::new().limit(u64::MAX),
        [first, last] if last == -1 || last >= first.max(1) => {
            let offset = first.max(1).unsigned_abs() - 1;
            let limit = if last == -1 { u64::MAX } else { last.unsigned_abs() - offset };
            ReadOptions::new().offset(offset).limit(limit)
        }
        _ => {
            return Err(invalid(
                "view_range must be [first, last], counted from 1. A last of -1 is the end",
            ));
        }
    };
    let first_line = options.offset + 1;
    let error = match tools.page(path, options, Paging::ViewRange).await {
        Ok(page) => return Ok(page),
        Err(error) => error,
    };
    if error.kind() == ErrorKind::IsADirectory {
        return tools.tree(path, VIEW_DEPTH).await.map(Reply::text);
    }
    // The backend speaks of an offset from 0, and these tools count lines from 1.
    if let Some(&PastTheEnd { lines }) = error.extensions.get() {
        let why = format!("line {first_line} is past the end: it has {}", counted(lines, "line"));
        return Err(invalid(why).at(path));
    }
    Err(error)
}

/// With no `new`, the old text is deleted.
pub(super) async fn str_replace(
    tools: &Tools,
    path: &VirtualPath,
    old: Option<String>,
    new: Option<String>,
) -> Result<Reply> {
    let replacement = Replacement::new(needed(old, "old_str")?, new.unwrap_or_default());
    // These tools have no `replace_all`.
    edit_file::edit(tools, path, vec![replacement]).await.map_err(Error::without_suggested_option)
}

pub(super) async fn insert(
    tools: &Tools,
    path: &VirtualPath,
    after_line: Option<u64>,
    text: Option<String>,
) -> Result<Reply> {
    if tools.backend.capabilities().has(Capability::Documents) && is_notebook(path) {
        let why = "is a notebook, whose lines as shown are not the file's. Use str_replace";
        return Err(invalid(why).at(path));
    }
    let after_line = needed(after_line, "insert_line")?;
    let text = needed(text, "insert_text")?.replace("\r\n", "\n");
    check_no_nul(&text).map_err(|error| error.at(path))?;
    let count = counted(text.lines().count().max(1) as u64, "line");
    let target = path.clone();
    let insert: Change<_> = Arc::new(move |file, settings| {
        let file = file.ok_or_else(|| Error::not_found(&target))?;
        let choose = |shown: &str| Ok(vec![insertion(shown, after_line, &text)?]);
        let bytes = agentfs_kit::splice(&target, &file.bytes, settings, choose)?;
        Ok((bytes, file.entry.version))
    });
    let settings = Settings::of_mount(&tools.backend.capabilities(), path);
    let (written, old_version) =
        rewrite::through(&*tools.backend, path, insert, settings, &tools.context()).await?;
    tools.saw_change(path, old_version.as_ref(), &written.version);
    let done = format!("Inserted {count} after line {after_line} of {path}.");
    Ok(Reply::text(tools.unless_scratch(path, done)))
}

/// The text becomes whole lines, whether or not it or the file ends in a line end.
fn insertion(shown: &str, after_line: u64, text: &str) -> Result<Splice> {
    let mut position = 0;
    let mut lines = shown.split_inclusive('\n');
    for total in 0..after_line {
        let Some(line) = lines.next() else {
            return Err(invalid(format!(
                "has {}, so insert_line is from 0 to {total}",
                counted(total, "line")
            )));
        };
        position += line.len();
    }
    let follows_open_line = position > 0 && !shown[..position].ends_with('\n');
    let before = if follows_open_line { "\n" } else { "" };
    let after = if text.ends_with('\n') || follows_open_line { "" } else { "\n" };
    Ok((position..position, [before, text, after].concat()))
}
