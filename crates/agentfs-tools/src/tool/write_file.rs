use agentfs_core::{Result, TextForm, VirtualPath, WriteOptions};
use agentfs_kit::{Settings, text_form};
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

/// A warning that `path` will not last, if some other mount would. A model that gave a relative
/// path, or the host's, would not otherwise learn that its file went to the wrong place.
pub(crate) fn scratch_note(tools: &Tools, path: &VirtualPath) -> Option<String> {
    let capabilities = tools.backend.capabilities();
    if !capabilities.mount_of(path)?.is_scratch {
        return None;
    }
    let lasting: Vec<_> = capabilities
        .mounts()
        .iter()
        .filter(|it| !it.is_scratch && !it.is_read_only)
        .map(|it| it.path.dir_prefix())
        .collect();
    if lasting.is_empty() {
        return None;
    }
    Some(format!(" That is scratch space. To keep a file, put it in {}.", lasting.join(" or ")))
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let path = tools.new_file_path(&arguments.file_path).await?;
    if arguments.append.unwrap_or_default() {
        append(tools, &path, &arguments.content).await
    } else {
        replace(tools, &path, &arguments.content).await
    }
}

async fn append(tools: &Tools, path: &VirtualPath, text: &str) -> Result<Reply> {
    let before = tools.version_if_seen(path).await?;
    let options = WriteOptions::new().append(true).mind_form(true).context(tools.context());
    let written = tools.backend.write(path, text, options).await?;
    tools.saw_change(path, before.as_ref(), &written.version);

    let mut reply = format!("Appended to {path}, which now has {}.", counted(written.size, "byte"));
    let starts_a_line = text.is_empty() || text.starts_with(['\n', '\r']);
    if written.old_form.is_some_and(|form| form.has_open_line) && !starts_a_line {
        reply += " Its last line had no line end, so your text joined that line.";
    }
    Ok(Reply::text(reply + &scratch_note(tools, path).unwrap_or_default()))
}

pub(super) async fn replace(tools: &Tools, path: &VirtualPath, text: &str) -> Result<Reply> {
    let options = WriteOptions::new().mind_form(true).context(tools.context());
    let write = |precondition| tools.backend.write(path, text, options.precondition(precondition));
    let written = tools.unless_stale(path, write).await?;
    tools.saw(path, Some(&written.version));

    let mut reply = format!("Wrote {} to {path}.", counted(written.size, "byte"));
    if let Some(old) = &written.old_form {
        reply += &what_changed(old, text);
    }
    Ok(Reply::text(reply + &scratch_note(tools, path).unwrap_or_default()))
}

/// What a rewrite did to the file that a read would not show.
fn what_changed(old: &TextForm, text: &str) -> String {
    let new = text_form(text.as_bytes(), &Settings::new()).unwrap_or_default();
    let name = |line_end| match line_end {
        "\r\n" => "CRLF",
        "\r" => "CR",
        _ => "LF",
    };
    let mut notes = String::new();
    if let Some((old, new)) = old.line_end.zip(new.line_end).filter(|(old, new)| old != new) {
        notes += &format!(" Its line ends were {}, and are now {}.", name(old), name(new));
    }
    if old.encoding != "UTF-8" {
        notes += &format!(" It was in {}, and is now in UTF-8.", old.encoding);
    } else if old.has_bom && !new.has_bom {
        notes += " It had a BOM, and now has none.";
    }
    notes
}
