//! ODS, which stores each cell's text as it is shown.

use super::{Sheet, address};
use crate::{
    extract::{
        package::Package,
        text::Text,
        xml::{Element, Node},
    },
    view::{Extracted, Unreadable},
};

const MAX_SPACES: usize = 16;

pub(in crate::extract) fn read(package: &Package, text: &mut Text) -> Extracted<()> {
    let manifest = package.tree("META-INF/manifest.xml")?;
    if !manifest.find(&["encryption-data"]).is_empty() {
        return Err(Unreadable::Encrypted);
    }
    let is_spreadsheet = |entry: &Element| {
        entry.attribute("full-path") == Some("/")
            && entry.attribute("media-type").is_some_and(|it| it.contains("spreadsheet"))
    };
    if !manifest.children().any(is_spreadsheet) {
        return Err(Unreadable::OtherFormat);
    }
    let mut sheet = Sheet::new(text);
    let mut next_row = 0;
    package.stream("content.xml", &["table-row"], |element| match &element.name[..] {
        "table" => {
            next_row = 0;
            sheet.start(element.attribute("name").unwrap_or_default(), false)
        }
        "table-row" => {
            let first = next_row;
            next_row = end_of(first, &element, "number-rows-repeated");
            read_rows(&element, first..next_row, &mut sheet)
        }
        _ => Ok(()),
    })?;
    sheet.end_row()
}

/// One element stands for a run of rows or cells that are alike, such as a million empty ones.
fn end_of(first: u32, element: &Element, count: &str) -> u32 {
    first.saturating_add(element.number(count).unwrap_or(1))
}

fn read_rows(row: &Element, rows: std::ops::Range<u32>, sheet: &mut Sheet) -> Extracted<()> {
    let mut cells = Vec::new();
    let mut notes = Vec::new();
    let mut next_column = 0;
    for cell in row.children() {
        let first = next_column;
        next_column = end_of(first, cell, "number-columns-repeated");
        let shown = paragraphs(cell);
        if !shown.trim().is_empty() && first < next_column {
            cells.push((first..next_column, shown));
        }
        if let Some(note) = cell.child("annotation") {
            notes.push((address(rows.start, first), paragraphs(note)));
        }
    }
    if !cells.is_empty() {
        for row in rows {
            for (columns, shown) in &cells {
                for column in columns.clone() {
                    sheet.cell(row, column, shown)?;
                }
            }
        }
    }
    notes.iter().try_for_each(|(address, words)| sheet.note(address, words))
}

fn paragraphs(parent: &Element) -> String {
    Vec::from_iter(parent.children().filter(|it| it.name == "p").map(words)).join("\n")
}

fn words(element: &Element) -> String {
    let piece = |node: &Node| match node {
        Node::Text(text) => text.clone(),
        Node::Element(child) => match &child.name[..] {
            "s" => " ".repeat(child.number("c").unwrap_or(1).min(MAX_SPACES)),
            "tab" | "line-break" => " ".to_owned(),
            _ => words(child),
        },
    };
    element.nodes.iter().map(piece).collect()
}
