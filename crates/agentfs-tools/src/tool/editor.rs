//! The commands that Anthropic's memory tool and text editor share (rule M15).

use agentfs_core::{
    BackendExt, DownloadOptions, Error, ErrorKind, Precondition, ReadOptions, Replacement, Result,
    Upload, UploadOptions, VirtualPath,
};
use agentfs_kit::{Settings, Splice, unblock};

use super::edit_file;
use crate::{
    Reply, Tools,
    arguments::{check_no_nul, invalid},
    budget::counted,
    page::Paging,
};

/// The vendor's models expect two levels of a directory.
const VIEW_DEPTH: usize = 2;
/// How often an insert starts again because another writer came between.
const ATTEMPTS: usize = 8;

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
    let (offset, line) =
        (format!("offset {}", options.offset), format!("line {}", options.offset + 1));
    match tools.page(path, options, Paging::ViewRange).await {
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            Err(invalid(error.message().replacen(&offset, &line, 1)).at(path))
        }
        Err(error) if error.kind() == ErrorKind::IsADirectory => {
            tools.tree(path, VIEW_DEPTH).await.map(Reply::text)
        }
        page => page,
    }
}

/// With no `new`, the old text is deleted.
pub(super) async fn str_replace(
    tools: &Tools,
    path: &VirtualPath,
    old: Option<String>,
    new: Option<String>,
) -> Result<Reply> {
    let replacement = Replacement::new(needed(old, "old_str")?, new.unwrap_or_default());
    edit_file::edit(tools, path, vec![replacement]).await.map_err(|error| {
        // These tools have no such argument.
        match error.message().split_once(", or set replace_all") {
            Some((rest, _)) => Error::new(error.kind(), rest.to_owned()).at(path),
            None => error,
        }
    })
}

pub(super) async fn insert(
    tools: &Tools,
    path: &VirtualPath,
    after_line: Option<u64>,
    text: Option<String>,
) -> Result<Reply> {
    let after_line = needed(after_line, "insert_line")?;
    let text = needed(text, "insert_text")?.replace("\r\n", "\n");
    check_no_nul(&text).map_err(|error| error.at(path))?;
    let context = tools.context();
    for _ in 0..ATTEMPTS {
        let file = tools
            .backend
            .download_one(path, DownloadOptions::new().context(context.clone()))
            .await?;
        let settings = Settings::new().for_file(&*tools.backend, &file, &context).await;
        let (version, lines) = (file.entry.version.clone(), text.clone());
        let bytes = unblock(move || {
            let choose = |shown: &str| Ok(vec![insertion(shown, after_line, &lines)?]);
            agentfs_kit::splice(&file.entry.path, &file.bytes, &settings, choose)
        });
        let upload = Upload::new(path.clone(), bytes.await?)
            .precondition(Precondition::unchanged(version.clone()));
        match tools.backend.upload_one(upload, UploadOptions::new().context(context.clone())).await
        {
            Err(error) if error.kind() == ErrorKind::PreconditionFailed => continue,
            written => tools.saw_change(path, version.as_ref(), &written?.version),
        }
        let count = counted(text.lines().count().max(1) as u64, "line");
        return Ok(Reply::text(format!("Inserted {count} after line {after_line} of {path}.")));
    }
    Err(Error::new(ErrorKind::Unavailable, "keeps being changed by another writer. Try again")
        .at(path))
}

/// The text becomes whole lines, whether or not it or the file ends in a line end.
fn insertion(shown: &str, after_line: u64, text: &str) -> Result<Splice> {
    let (mut position, mut lines) = (0, shown.split_inclusive('\n'));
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
