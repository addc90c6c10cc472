//! XLSX.

use super::{Sheet, numbers::Numbers, truth};
use crate::{
    extract::{drawing::paragraphs, package::Package, text::Text, xml::Element},
    view::{Extracted, Unreadable},
};

pub(in crate::extract) fn read(package: &Package, main: &str, text: &mut Text) -> Extracted<()> {
    let workbook = package.tree(main)?;
    let relations = package.relations(main)?;
    let mut cells = Cells::default();
    if let Some("1" | "true") = workbook.child("workbookPr").and_then(|it| it.attribute("date1904"))
    {
        cells.numbers.count_days_from_1904();
    }
    if let Some(part) = relations.of_kind("styles").next() {
        cells.take_styles(&package.tree(part)?);
    }
    if let Some(part) = relations.of_kind("sharedStrings").next() {
        let mut bytes = 0;
        package.stream(part, &["si"], |item| {
            if item.name == "si" {
                let string = rich_text(&item);
                bytes += string.len() + 1;
                cells.strings.push(string);
            }
            text.budget.check_text(bytes)
        })?;
    }

    let mut sheet = Sheet::new(text);
    for entry in workbook.find(&["sheet"]) {
        let is_hidden = entry.attribute("state").is_some_and(|state| state != "visible");
        sheet.start(entry.attribute("name").unwrap_or_default(), is_hidden)?;
        // A module of macros is listed with no part.
        if entry.relation() != Some("") {
            let part = relations.target(entry.relation())?;
            cells.read(package, part, &mut sheet)?;
            read_attachments(package, part, &mut sheet)?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Cells {
    strings: Vec<String>,
    numbers: Numbers,
}

impl Cells {
    fn take_styles(&mut self, styles: &Element) {
        let list = |name| styles.child(name).into_iter().flat_map(Element::children);
        let code =
            |it: &Element| Some((it.number("numFmtId")?, it.attribute("formatCode")?.to_owned()));
        self.numbers.codes = list("numFmts").filter_map(code).collect();
        self.numbers.styles =
            list("cellXfs").map(|it| it.number("numFmtId").unwrap_or(0)).collect();
    }

    /// A row or a cell that gives no address is the one after the last.
    fn read(&mut self, package: &Package, part: &str, sheet: &mut Sheet) -> Extracted<()> {
        let mut row_number = 0_u32;
        let mut next_column = 0;
        package.stream(part, &["c"], |element| {
            if element.name == "row" {
                row_number = element.number("r").unwrap_or(row_number.saturating_add(1));
                next_column = 0;
            } else if element.name == "c" {
                let column = element.attribute("r").and_then(column_of).unwrap_or(next_column);
                next_column = column.saturating_add(1);
                sheet.cell(row_number.saturating_sub(1), column, &self.shown(&element)?)?;
            }
            Ok(())
        })?;
        sheet.end_row()
    }

    fn shown(&mut self, cell: &Element) -> Extracted<String> {
        let value = cell.child("v").map(Element::text).unwrap_or_default();
        Ok(match cell.attribute("t").unwrap_or("n") {
            "inlineStr" => cell.child("is").map(rich_text).unwrap_or_default(),
            "str" => unescape(&value),
            // A library has written it, and no spreadsheet program has worked it out yet.
            _ if value.is_empty() => {
                cell.child("f").map(|it| format!("={}", it.text())).unwrap_or_default()
            }
            "s" => {
                let string =
                    value.trim().parse().ok().and_then(|index: usize| self.strings.get(index));
                string.ok_or(Unreadable::Broken)?.clone()
            }
            "b" => truth(value == "1" || value == "true"),
            "n" => match value.trim().parse() {
                Ok(number) => self.numbers.show(number, cell.number("s").unwrap_or(0)),
                Err(_) => value,
            },
            _ => value,
        })
    }
}

fn read_attachments(package: &Package, part: &str, sheet: &mut Sheet) -> Extracted<()> {
    let relations = package.relations(part)?;
    for part in relations.of_kind("comments") {
        for comment in package.tree(part)?.find(&["comment"]) {
            sheet.note(comment.attribute("ref").unwrap_or_default(), &rich_text(comment))?;
        }
    }
    // Text boxes.
    for part in relations.of_kind("drawing") {
        sheet.text.prose(&paragraphs(&package.tree(part)?))?;
    }
    Ok(())
}

/// The column, counted from 0, of an address such as `AB7`.
fn column_of(address: &str) -> Option<u32> {
    let letters = address.bytes().take_while(u8::is_ascii_alphabetic).take(4);
    letters
        .fold(0, |sum, it| sum * 26 + u32::from(it.to_ascii_uppercase() - b'A') + 1)
        .checked_sub(1)
}

/// `rPh` is a reading that is set above a word.
fn rich_text(item: &Element) -> String {
    let runs = item.find(&["t", "rPh"]).into_iter().filter(|run| run.name == "t");
    unescape(&runs.map(Element::text).collect::<String>())
}

/// What XML cannot hold is spelled as `_x000D_`.
fn unescape(mut rest: &str) -> String {
    let mut plain = String::new();
    while let Some((before, after)) = rest.split_once("_x") {
        plain += before;
        let escape = after.split_at_checked(4).and_then(|(digits, tail)| {
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, tail.strip_prefix('_')?))
        });
        match escape {
            Some((character, tail)) => {
                plain.push(character);
                rest = tail;
            }
            None => {
                plain += "_x";
                rest = after;
            }
        }
    }
    plain + rest
}
