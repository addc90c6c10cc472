//! Jupyter notebooks, in format 4.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::text::Text;
use crate::{
    limits::{Budget, Limits},
    view::{Extracted, Unreadable, broken},
};

/// The types of output that are shown as they are, the best first.
const TEXT_TYPES: [&str; 4] = ["text/markdown", "text/plain", "text/latex", "application/json"];

/// Each cell is parsed when its turn comes, so that memory does not grow with their number.
#[derive(Deserialize)]
struct Notebook<'a> {
    #[serde(borrow)]
    cells: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Cell<'a> {
    cell_type: String,
    #[serde(default)]
    source: Lines,
    #[serde(default, borrow)]
    outputs: Vec<&'a RawValue>,
    #[serde(default)]
    attachments: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Output<'a> {
    text: Lines,
    #[serde(borrow)]
    data: BTreeMap<String, &'a RawValue>,
    ename: String,
    evalue: String,
    traceback: Vec<String>,
}

/// Text that is stored as one string, or as a list of its lines.
#[derive(Default)]
pub(crate) struct Lines(String);

impl Lines {
    pub(crate) fn joined(self) -> String {
        self.0
    }
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string, or a list of them")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut lines: A) -> Result<Self, A::Error> {
        while let Some(line) = lines.next_element::<String>()? {
            self.0 += &line;
        }
        Ok(self)
    }
}

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}

pub(super) fn is_notebook(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Shape {
        #[serde(rename = "cells")]
        _cells: Vec<IgnoredAny>,
    }
    let json = without_bom(bytes).trim_ascii_start();
    json.starts_with(b"{") && serde_json::from_slice::<Shape>(json).is_ok()
}

/// Whether each of its cells can be read too.
pub(crate) fn is_valid(bytes: &[u8]) -> bool {
    read(bytes, &mut Text::new(&Budget::new(Limits::default()))) != Err(Unreadable::Broken)
}

pub(super) fn read(bytes: &[u8], text: &mut Text) -> Extracted<()> {
    let Notebook { cells } = serde_json::from_slice(without_bom(bytes)).map_err(broken)?;
    for (cell, number) in cells.iter().zip(1..) {
        let cell: Cell = serde_json::from_str(cell.get()).map_err(broken)?;
        let place = format!("Cell {number} of {}", cells.len());
        text.marker(format_args!("{place}, {}", cell.cell_type))?;
        text.verbatim(&cell.source.0)?;
        for name in cell.attachments.unwrap_or_default().keys() {
            text.prose(&format!("[Attached image: {name}]"))?;
        }
        if !cell.outputs.is_empty() {
            text.marker(format_args!("{place}, output"))?;
        }
        for output in cell.outputs {
            read_output(serde_json::from_str(output.get()).map_err(broken)?, text)?;
        }
    }
    Ok(())
}

fn read_output(output: Output, text: &mut Text) -> Extracted<()> {
    text.verbatim(&as_a_terminal_shows(&output.text.0))?;
    if output.traceback.is_empty() && !output.ename.is_empty() {
        text.verbatim(&format!("{}: {}", output.ename, output.evalue))?;
    }
    text.verbatim(&as_a_terminal_shows(&output.traceback.join("\n")))?;
    let as_text = |mime_type| {
        let json = output.data.get(mime_type)?.get();
        Some(serde_json::from_str(json).map_or_else(|_| json.to_owned(), Lines::joined))
    };
    if let Some(shown) = TEXT_TYPES.into_iter().filter_map(as_text).find(|it| !is_placeholder(it)) {
        text.verbatim(&as_a_terminal_shows(&shown))?;
    } else if let Some(html) = as_text("text/html") {
        text.prose(&without_tags(&html))?;
    }
    for (mime_type, json) in output.data.iter().filter(|(it, _)| it.starts_with("image/")) {
        text.prose(&format!(
            "[Image: {mime_type}, {} KB in the file]",
            json.get().len().div_ceil(1000)
        ))?;
    }
    Ok(())
}

/// Such as `<IPython.core.display.HTML object>`, which stands for an output of another type.
fn is_placeholder(text: &str) -> bool {
    text.starts_with('<')
        && (text.ends_with(" object>") || text.contains(" at 0x"))
        && !text.contains('\n')
}

/// Roughly the words that a browser would show, with one line for each row or paragraph.
fn without_tags(html: &str) -> String {
    let mut pieces = html.split('<');
    let mut words = pieces.next().unwrap_or_default().to_owned();
    // The end of the script or the style that it is in.
    let mut skip_to = None;
    for piece in pieces {
        let (tag, after) = piece.split_once('>').unwrap_or((piece, ""));
        match tag.split_whitespace().next().unwrap_or_default() {
            name if skip_to.is_some() => skip_to = skip_to.filter(|end| *end != name),
            "script" => skip_to = Some("/script"),
            "style" => skip_to = Some("/style"),
            "/tr" | "/p" | "/div" | "/li" | "br" | "br/" => words.push('\n'),
            "/td" | "/th" => words += " | ",
            _ => {}
        }
        if skip_to.is_none() && (after == " " || !after.trim().is_empty()) {
            words += &after.replace('\n', " ");
        }
    }
    words.replace("&nbsp;", " ").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// Without colours, and with only the last state of a progress bar.
fn as_a_terminal_shows(output: &str) -> String {
    let mut pieces = output.split("\u{1b}[");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        plain += piece.split_once(|it: char| it.is_ascii_alphabetic()).map_or(piece, |it| it.1);
    }
    let last_states =
        plain.lines().map(|line| line.rsplit('\r').find(|it| !it.is_empty()).unwrap_or_default());
    last_states.flat_map(|line| [line, "\n"]).collect()
}
