//! DOCX.

use std::collections::HashMap;

use super::{
    drawing,
    lists::Lists,
    package::Package,
    text::{Text, is_in_exponent, one_line, table_row},
    xml::Element,
};
use crate::{
    limits::Budget,
    view::{BODY, Extracted},
};

const BLOCKS: &[&str] = &["p", "tbl", "altChunk"];
/// Each kind of note: its part, its marker, its element, and what its label starts with.
const NOTES: [(&str, &str, &str, &str); 3] = [
    ("footnotes", "Footnotes", "footnote", ""),
    ("endnotes", "Endnotes", "endnote", "end"),
    ("comments", "Comments", "comment", "comment"),
];
/// Styles may be based on each other in a circle.
const MAX_BASES: usize = 16;

pub(super) fn read(package: &Package, main: &str, text: &mut Text) -> Extracted<()> {
    let relations = package.relations(main)?;
    let part = |kind| relations.of_kind(kind).next().map(|it| package.tree(it)).transpose();
    let styles = part("styles")?.unwrap_or_default();
    let mut reader = Reader {
        styles: styles.children().filter_map(|it| Some((it.attribute("styleId")?, it))).collect(),
        budget: text.budget,
        lists: Lists::new(&part("numbering")?.unwrap_or_default()),
    };

    text.marker(BODY)?;
    package.stream(main, BLOCKS, |block| text.prose(&reader.block(&block)))?;
    for (kind, marker, name, label) in NOTES {
        let mut lines = Vec::new();
        // Those with a type are the rules that are drawn above the notes.
        for note in part(kind)?.unwrap_or_default().find(&[name]) {
            if note.attribute("type").is_none_or(|it| it == "normal") {
                let id = note.attribute("id").unwrap_or_default();
                let author =
                    note.attribute("author").map(|it| format!("({it}) ")).unwrap_or_default();
                lines
                    .push(format!("[^{label}{id}]: {author}{}", one_line(&reader.blocks_in(note))));
            }
        }
        section(marker, &lines, text)?;
    }
    let mut margins = Vec::new();
    for part in relations.of_kind("header").chain(relations.of_kind("footer")) {
        margins.push(reader.blocks_in(&package.tree(part)?));
    }
    margins.dedup();
    section("Headers and footers", &margins, text)?;
    let charts = drawing::charts_and_diagrams(package, &relations)?;
    section("Charts and diagrams", &charts, text)
}

fn section(marker: &str, lines: &[String], text: &mut Text) -> Extracted<()> {
    if lines.iter().any(|line| !line.trim().is_empty()) {
        text.marker(marker)?;
    }
    lines.iter().try_for_each(|line| text.prose(line))
}

struct Reader<'a> {
    styles: HashMap<&'a str, &'a Element>,
    lists: Lists,
    budget: &'a Budget,
}

impl<'a> Reader<'a> {
    fn blocks_in(&mut self, parent: &Element) -> String {
        Vec::from_iter(parent.find(BLOCKS).into_iter().map(|block| self.block(block))).join("\n")
    }

    fn block(&mut self, block: &Element) -> String {
        match &block.name[..] {
            // The document is refused as soon as this table has been left.
            _ if self.budget.check_time().is_err() => String::new(),
            "p" => self.paragraph(block),
            "altChunk" => "[A file that is embedded here is not read.]".to_owned(),
            "tbl" => {
                Vec::from_iter(block.find(&["tr"]).into_iter().map(|row| self.row(row))).join("\n")
            }
            _ => String::new(),
        }
    }

    fn row(&mut self, row: &Element) -> String {
        if row.child("trPr/del").is_some() {
            return String::new();
        }
        let mut cells = Vec::new();
        for cell in row.find(&["tc"]) {
            let words = self.blocks_in(cell);
            // A table within it must not seem to be more columns.
            cells.push(if cell.child("tbl").is_some() { words.replace('|', ";") } else { words });
            // Empty cells keep those after a merged one in their columns.
            let span = cell.value("tcPr/gridSpan").and_then(|it| it.parse().ok()).unwrap_or(1);
            cells.extend((1..span.min(64_u32)).map(|_| String::new()));
        }
        table_row(cells.into_iter())
    }

    fn paragraph(&mut self, paragraph: &Element) -> String {
        let styles = self.styles_of(paragraph);
        let property =
            |path| paragraph.value(path).or_else(|| styles.iter().find_map(|it| it.value(path)));
        let depth = property("pPr/numPr/ilvl").and_then(|it| it.parse().ok()).unwrap_or(0);
        let label = property("pPr/numPr/numId").and_then(|list| self.lists.next_label(list, depth));
        let outline = property("pPr/outlineLvl").and_then(|it| it.parse::<usize>().ok());
        let level = match outline {
            Some(level) => (level < 9).then(|| level + 1),
            None => styles.iter().find_map(|style| heading_level(style.value("name")?)),
        };

        let mut words = String::new();
        self.runs(paragraph, &mut words);
        let label = label.map(|label| label + " ").unwrap_or_default();
        match level {
            _ if words.trim().is_empty() => String::new(),
            Some(level) => format!("{} {label}{}", "#".repeat(level), one_line(&words)),
            // It must not pass for a heading.
            None if label.is_empty() && words.starts_with('#') => format!(" {words}"),
            None if label.is_empty() => words,
            None => format!("{}{label}{words}", "  ".repeat(depth)),
        }
    }

    /// Its style, and then those on which that is based.
    fn styles_of(&self, paragraph: &Element) -> Vec<&'a Element> {
        let style = |id: Option<&str>| self.styles.get(id?).copied();
        let first = style(paragraph.value("pPr/pStyle"));
        std::iter::successors(first, |it| style(it.value("basedOn"))).take(MAX_BASES).collect()
    }

    fn runs(&mut self, parent: &Element, words: &mut String) {
        for element in parent.children() {
            let id = element.attribute("id").unwrap_or_default();
            match &element.name[..] {
                "t" => *words += &element.text(),
                "tab" | "ptab" => words.push('\t'),
                "br" | "cr" => words.push('\n'),
                "noBreakHyphen" => words.push('-'),
                "sym" => words.push(symbol(element)),
                // Otherwise ten to the sixth would be 106, and a half 12.
                "sup" | "den" if element.child("r").is_some() => {
                    words.push(if element.name == "den" { '/' } else { '^' });
                    self.runs(element, words);
                }
                "rPr" if element.value("vertAlign") == Some("superscript") => {
                    let is_a_number =
                        parent.child("t").is_some_and(|it| it.text().starts_with(is_in_exponent));
                    if is_a_number && words.ends_with(char::is_numeric) {
                        words.push('^');
                    }
                }
                "footnoteReference" => *words += &format!("[^{id}]"),
                "endnoteReference" => *words += &format!("[^end{id}]"),
                "commentReference" => *words += &format!("[^comment{id}]"),
                "inline" | "anchor" if !element.find(&["pic"]).is_empty() => {
                    *words += &drawing::image_note(element.child("docPr"));
                    self.runs(element, words);
                }
                "txbxContent" => *words += &format!("\n{}\n", self.blocks_in(element)),
                // Properties, tracked deletions, and readings that are set above a word.
                "pPr" | "rPr" | "del" | "moveFrom" | "rt" => {}
                _ => self.runs(element, words),
            }
        }
    }
}

/// A character that is given by its place in a font. Only the font Symbol's letters are known.
fn symbol(element: &Element) -> char {
    if element.attribute("font") != Some("Symbol") {
        return char::REPLACEMENT_CHARACTER;
    }
    let code = element
        .attribute("char")
        .and_then(|it| u32::from_str_radix(it, 16).ok())
        .map(|it| it as u8);
    let known = match code {
        Some(code @ b'a'..=b'z') => "αβχδεφγηιϕκλμνοπθρστυϖωξψζ".chars().nth((code - b'a').into()),
        Some(code @ b'A'..=b'Z') => "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ".chars().nth((code - b'A').into()),
        Some(code @ 0xb0..=0xb4) => "°±″≥×".chars().nth((code - 0xb0).into()),
        Some(0xa3) => Some('≤'),
        _ => None,
    };
    known.unwrap_or(char::REPLACEMENT_CHARACTER)
}

/// A built-in style has its English name in every language.
fn heading_level(style_name: &str) -> Option<usize> {
    match &style_name.to_ascii_lowercase()[..] {
        "title" => Some(1),
        name => name.strip_prefix("heading ")?.parse().ok().filter(|level| (1..=9).contains(level)),
    }
}
