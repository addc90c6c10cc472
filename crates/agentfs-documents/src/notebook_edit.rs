//! Editing a notebook's cells by the text that its view shows (rule I7).

use agentfs_core::{
    EditOptions, Edited, Error, ErrorKind, Replacement, Result, VirtualPath, WriteOptions,
};
use agentfs_kit::{
    ErrorExt, Settings,
    rewrite::{as_it_was_read, none_if_race_lost, retry_lost_races},
    unblock,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    extract::{
        Format,
        notebook::{self, Lines},
    },
    overwrite::would_be_no_notebook,
    views::Views,
};

/// Stands between the cells while they are edited as one text. Both are noncharacters.
const BETWEEN: &str = "\u{fdd0}\u{fdd1}";

#[derive(Deserialize)]
struct Notebook<'a> {
    #[serde(borrow)]
    cells: Vec<Cell<'a>>,
}

#[derive(Deserialize)]
struct Cell<'a> {
    #[serde(borrow)]
    source: &'a RawValue,
}

pub(crate) async fn edit(
    views: &Views,
    path: &VirtualPath,
    options: EditOptions,
) -> Result<Edited> {
    let settings = Settings::of_mount(&views.files.capabilities(), path);
    let attempt = || async {
        let old = views.download(path, options.context.clone()).await?;
        options.precondition.check(path, old.entry.version.as_ref())?;
        let unchanged = as_it_was_read(Some(&old));
        let at = path.clone();
        let replacements = options.replacements.clone();
        let edit = move || edited(&at, &old.bytes, &replacements, &settings);
        let Some((json, count)) = unblock(edit).await? else {
            return views.files.edit(path, options.clone()).await.map(Some);
        };
        let write = WriteOptions::new().precondition(unchanged).context(options.context.clone());
        let written = views.files.write(path, &json, write).await;
        none_if_race_lost(written.map(|written| Edited::new(written, count)))
    };
    retry_lost_races(path, settings.timeout, attempt).await
}

/// The new JSON and the count of replacements, or `None` if it is no notebook.
fn edited(
    path: &VirtualPath,
    bytes: &[u8],
    replacements: &[Replacement],
    settings: &Settings,
) -> Result<Option<(String, u64)>> {
    if Format::of(bytes) != Some(Format::Notebook) {
        return Ok(None);
    }
    if let Some(edited) = in_cells(path, bytes, replacements, settings) {
        return edited.map(Some);
    }
    // Only what is plainly a piece of the JSON is looked for there. Otherwise a second try at
    // renaming `data` would find `metadata`, and the outputs.
    if !replacements.iter().all(|it| it.old.contains('"') && !it.replace_all) {
        return Err(in_no_cell(path));
    }
    let (json, count) = match agentfs_kit::edit(path, bytes, replacements, settings) {
        Err(error) if error.kind() == ErrorKind::NoMatch => return Err(in_no_cell(path)),
        edited => edited?,
    };
    match str::from_utf8(&json) {
        Ok(text) if notebook::is_valid(&json) => Ok(Some((text.to_owned(), count))),
        _ => Err(would_be_no_notebook(path)),
    }
}

/// Only the changed cells' sources differ. `None` if no cell has the first text to be replaced.
fn in_cells(
    path: &VirtualPath,
    bytes: &[u8],
    replacements: &[Replacement],
    settings: &Settings,
) -> Option<Result<(String, u64)>> {
    let json = str::from_utf8(bytes).ok()?;
    let notebook: Notebook = serde_json::from_str(json.trim_start_matches('\u{feff}')).ok()?;
    let spellings: Vec<_> = notebook.cells.iter().map(|cell| cell.source.get()).collect();
    let sources = spellings.iter().map(|it| serde_json::from_str(it).map(Lines::joined).ok());
    let sources: Vec<String> = sources.collect::<Option<_>>()?;
    // The view ends each cell's last line, so an edit may quote that end.
    let lacks_end = |source: &str| !source.is_empty() && !source.ends_with('\n');
    let shown = sources.iter().map(|it| if lacks_end(it) { format!("{it}\n") } else { it.clone() });
    let all = Vec::from_iter(shown).join(BETWEEN);
    let first = replacements.first().filter(|first| !first.old.is_empty())?;
    if !all.replace("\r\n", "\n").contains(&first.old) {
        return None;
    }

    let edit = || {
        let (edited, count) = agentfs_kit::edit(path, all.as_bytes(), replacements, settings)
            .map_err(|error| without_line_numbers(error, path))?;
        let edited = String::from_utf8_lossy(&edited);
        if edited.split(BETWEEN).count() != sources.len() {
            let why = "an edit cannot add a cell or join two. Edit the raw JSON for that";
            return Err(Error::new(ErrorKind::InvalidInput, why).at(path));
        }
        let mut new_json = String::new();
        let mut copied = 0;
        for ((spelling, old), new) in spellings.iter().zip(&sources).zip(edited.split(BETWEEN)) {
            let new = if lacks_end(old) { new.strip_suffix('\n').unwrap_or(new) } else { new };
            if old != new {
                // `spelling` is a slice of `json`, so their addresses give its position.
                let start = spelling.as_ptr().addr() - json.as_ptr().addr();
                new_json += &json[copied..start];
                new_json += &spell_like(spelling, new);
                copied = start + spelling.len();
            }
        }
        Ok((new_json + &json[copied..], count))
    };
    Some(edit())
}

fn in_no_cell(path: &VirtualPath) -> Error {
    let why = "String not found in the source of any one cell. To add or fill a cell, or to change \
               anything else, read the notebook with raw, and quote one piece of its JSON";
    Error::new(ErrorKind::NoMatch, why).at(path)
}

/// Rewords an error of the kit's, whose line numbers would be those of the joined cells. Nobody has
/// seen that text.
fn without_line_numbers(error: Error, path: &VirtualPath) -> Error {
    match error.kind() {
        ErrorKind::AmbiguousMatch => {
            let why = "a text to replace is in the cells more than once. Give more of it";
            Error::new(error.kind(), why).suggesting_option(", or set replace_all").at(path)
        }
        ErrorKind::NoMatch => in_no_cell(path),
        _ => error,
    }
}

/// `source` as JSON in the form of `old`: one string, or a list of lines with the same indentation.
fn spell_like(old: &str, source: &str) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let Some(inside) = old.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
        return quoted(source);
    };
    if source.is_empty() {
        return "[]".to_owned();
    }
    let before = &inside[..inside.len() - inside.trim_start().len()];
    let after = &inside[inside.trim_end().len()..];
    let lines: Vec<_> = source.split_inclusive('\n').map(quoted).collect();
    format!("[{before}{}{after}]", lines.join(&format!(",{before}")))
}
