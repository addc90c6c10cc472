use agentfs_core::{BackendExt, Result, Upload, UploadOptions, VirtualPath, WriteOptions};
use agentfs_kit::TextForm;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Reply, Tools, arguments::invalid, budget::counted, tool_name::Tool};

pub(super) fn description(tools: &Tools) -> String {
    let instead =
        if tools.offers(Tool::EditFile) { " To change part of a file, use edit_file." } else { "" };
    format!(
        "Create a text file, or replace all of one that exists, which keeps its encoding and line \
         ends. Missing directories are made for you.{instead}"
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Absolute path of the file.
    file_path: String,
    /// The text.
    content: String,
    /// Add the text to the end of the file, and keep what is there.
    append: Option<bool>,
    /// Store the text just as it is, in UTF-8, to change a file's encoding or line ends.
    exact: Option<bool>,
    /// The old file's encoding, if the one that was guessed is wrong.
    encoding: Option<String>,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let Arguments { file_path, content, append: is_append, exact, encoding } = arguments;
    let tools = &tools.in_encoding(encoding.as_deref())?;
    let path = tools.new_file_path(&file_path).await?;
    match (is_append.unwrap_or_default(), exact.unwrap_or_default()) {
        (true, true) => Err(invalid("give append or exact, not both")),
        (true, false) => append(tools, &path, &content).await,
        (false, true) => replace_exactly(tools, &path, content).await,
        (false, false) => replace(tools, &path, &content).await,
    }
}

async fn append(tools: &Tools, path: &VirtualPath, text: &str) -> Result<Reply> {
    let before = tools.version_if_seen(path).await?;
    let options = WriteOptions::new().append(true).context(tools.context());
    let written = tools.backend.write(path, text, options).await?;
    tools.saw_change(path, before.as_ref(), &written.version);
    let mut reply = format!("Appended to {path}, which now has {}.", counted(written.size, "byte"));
    let starts_a_line = text.is_empty() || text.starts_with(['\n', '\r']);
    let form = TextForm::of(&written.extensions);
    reply += &guess_note(&form, text);
    if form.has_open_line && !starts_a_line {
        reply += " Its last line had no line end, so your text joined that line.";
    }
    Ok(Reply::text(tools.unless_scratch(path, reply)))
}

pub(super) async fn replace(tools: &Tools, path: &VirtualPath, text: &str) -> Result<Reply> {
    let options = WriteOptions::new().context(tools.context());
    let write = |precondition| tools.backend.write(path, text, options.precondition(precondition));
    let written = tools.unless_stale(path, write).await?;
    tools.saw(path, Some(&written.version));

    let guess = written.extensions.get().map(|form| guess_note(form, text)).unwrap_or_default();
    let kept =
        written.extensions.get().and_then(|form| what_was_kept(form, text)).unwrap_or_default();
    let reply = format!("Wrote {} to {path}.{kept}{guess}", counted(written.size, "byte"));
    Ok(Reply::text(tools.unless_scratch(path, reply)))
}

async fn replace_exactly(tools: &Tools, path: &VirtualPath, text: String) -> Result<Reply> {
    let file = Upload::new(path.clone(), text);
    let options = UploadOptions::new().context(tools.context());
    let write = |precondition| tools.backend.upload_one(file.precondition(precondition), options);
    let written = tools.unless_stale(path, write).await?;
    tools.saw(path, Some(&written.version));
    let reply = format!("Wrote {} to {path}.", counted(written.size, "byte"));
    Ok(Reply::text(tools.unless_scratch(path, reply)))
}

/// ASCII is the same in any encoding that could be guessed.
fn guess_note(form: &TextForm, text: &str) -> String {
    if !form.encoding_is_guess || text.is_ascii() {
        return String::new();
    }
    format!(" Your text is stored as {}, which is a guess at the file's encoding.", form.encoding)
}

/// How the file's bytes differ from `text`, if they do.
fn what_was_kept(form: &TextForm, text: &str) -> Option<String> {
    let line_ends = match form.line_end {
        _ if !text.contains('\n') || text.contains("\r\n") => None,
        Some("\r\n") => Some("CRLF line ends".to_owned()),
        Some("\r") => Some("CR line ends".to_owned()),
        _ => None,
    };
    let encoding = (form.encoding != "UTF-8").then(|| format!("encoding {}", form.encoding));
    let bom = form.has_bom.then(|| "BOM".to_owned());
    let kept = Vec::from_iter([encoding, bom, line_ends].into_iter().flatten());
    (!kept.is_empty())
        .then(|| format!(" It keeps its {}. Set exact to drop that.", kept.join(" and ")))
}
