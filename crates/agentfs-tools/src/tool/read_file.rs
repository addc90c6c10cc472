use agentfs_core::{Capability, Error, ErrorKind, ReadOptions, Result, VirtualPath};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Reply, Tools, arguments::invalid, page::Paging};

pub(super) fn description(tools: &Tools) -> String {
    let others = if tools.backend.capabilities().has(Capability::Documents) {
        "PDF, Word, Excel and PowerPoint files and notebooks come back as their text, with a \
         marker for each page, sheet, slide or cell. edit_file takes a notebook cell's text as \
         it is shown. Images come back as themselves."
    } else {
        "Images and PDFs come back as themselves."
    };
    format!(
        "Read a file. Text comes back as numbered lines, {} at a time unless you set limit; the \
         number and the two spaces after it are not part of the file. When there is more, the last \
         line of the reply says how to read on. {others}",
        tools.options.page_lines
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Absolute path of the file.
    file_path: String,
    /// How many lines to skip. To start at line 41, give 40.
    offset: Option<i64>,
    /// The most lines to show.
    limit: Option<u64>,
    /// How many characters to skip in the first line shown, to reach into a very long line.
    char_offset: Option<u64>,
    /// Show this many lines from the end of the file, instead of using offset and limit.
    tail: Option<u64>,
    /// Give the file as it is stored: a PDF with its pictures, a notebook's JSON, an image at full size.
    raw: Option<bool>,
    /// The encoding of a file that is not UTF-8, such as windows-1252, if the guess is wrong.
    encoding: Option<String>,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let tools = &tools.in_encoding(arguments.encoding.as_deref())?;
    let path = tools.path(&arguments.file_path)?;
    let mut options = ReadOptions::new()
        .offset(arguments.offset.unwrap_or_default().try_into().unwrap_or_default())
        .limit(arguments.limit.filter(|limit| *limit > 0).unwrap_or(tools.options.page_lines))
        .char_offset(arguments.char_offset.unwrap_or_default())
        .raw(arguments.raw.unwrap_or_default());
    let tail = match arguments.offset {
        // A negative offset counts from the end.
        Some(offset) if offset < 0 && tools.options.read_tail => Some(offset.unsigned_abs()),
        _ => arguments.tail,
    };
    if let Some(tail @ 1..) = tail {
        if options.offset > 0 {
            return Err(invalid("give tail or offset, not both"));
        }
        let total = count_lines(tools, &path, options.raw).await?;
        options = options.offset(total.saturating_sub(tail)).limit(tail);
    }
    tools.page(&path, options, Paging::Offset).await
}

/// A binary file has none.
async fn count_lines(tools: &Tools, path: &VirtualPath, raw: bool) -> Result<u64> {
    let options =
        ReadOptions::new().limit(0).raw(raw).max_binary_bytes(tools.options.max_media_bytes);
    match tools.backend.read(path, options.context(tools.reading(path))).await?.text() {
        Some(window) if window.total_is_partial => {
            let message = "is too large for its lines to be counted to the end";
            Err(Error::new(ErrorKind::TooLarge, message).at(path))
        }
        window => Ok(window.map_or(0, |window| window.total_lines)),
    }
}
