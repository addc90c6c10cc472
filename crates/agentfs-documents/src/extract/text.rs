//! Building a view, in characters that a search can be typed in.

use std::fmt::Display;

use unicode_normalization::char::decompose_compatible;

use crate::{
    limits::Budget,
    view::{Extracted, MARKER_END, MARKER_START, marker_in},
};

/// Each result of a search repeats its marker.
const MAX_MARKER_BYTES: usize = 200;

pub(super) struct Text<'a> {
    pub(super) budget: &'a Budget,
    text: String,
}

impl<'a> Text<'a> {
    pub(super) fn new(budget: &'a Budget) -> Self {
        Self { budget, text: String::new() }
    }

    pub(super) fn marker(&mut self, place: impl Display) -> Extracted<()> {
        let place = one_line(&searchable(&place.to_string()));
        let place = &place[..place.floor_char_boundary(MAX_MARKER_BYTES)];
        self.push(&format!("{MARKER_START}{place}{MARKER_END}"))
    }

    /// Adds the lines of `text` that are not blank.
    pub(super) fn prose(&mut self, text: &str) -> Extracted<()> {
        let text = searchable(text);
        let mut lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty());
        lines.try_for_each(|line| self.line(line))
    }

    /// Adds text that an edit may quote, so it stays as it is.
    pub(super) fn verbatim(&mut self, text: &str) -> Extracted<()> {
        let is_unprintable = |it: char| it.is_control() && it != '\t';
        text.lines().try_for_each(|line| self.line(&line.replace(is_unprintable, "\u{fffd}")))
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    /// A view always starts with a marker.
    pub(super) fn finish(mut self) -> Extracted<String> {
        if self.text.is_empty() {
            self.marker("Empty")?;
        }
        Ok(self.text)
    }

    fn line(&mut self, line: &str) -> Extracted<()> {
        // Content must not pass for a marker.
        if marker_in(line).is_some() { self.push(&format!("{line} ")) } else { self.push(line) }
    }

    fn push(&mut self, line: &str) -> Extracted<()> {
        self.budget.check_text(self.text.len() + line.len())?;
        self.text.push_str(line);
        self.text.push('\n');
        self.budget.check_time()
    }
}

pub(super) fn one_line(text: &str) -> String {
    Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty())).join(" ")
}

/// Raised after a digit, this needs a `^` before it, or the two would read as one number.
pub(super) fn is_in_exponent(character: char) -> bool {
    character.is_ascii_digit() || matches!(character, '-' | '−')
}

pub(super) fn table_row(cells: impl Iterator<Item = String>) -> String {
    cells.fold("|".to_owned(), |row, cell| row + " " + &one_line(&cell) + " |")
}

/// Undoes what typesetting has done to the characters.
fn searchable(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' | '\n' | '\t' => plain.push(character),
            '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}' => plain.push('\n'),
            '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' => plain.push(' '),
            '\u{2010}' | '\u{2011}' => plain.push('-'),
            // A soft hyphen, and spaces with no width.
            '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{feff}' => {}
            // Ligatures, Arabic letters' shapes, and the twins that fonts use for Chinese characters.
            '\u{f900}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}' | '\u{2e80}'..='\u{2fdf}' => {
                decompose_compatible(character, |part| plain.push(part));
            }
            _ if character.is_control() => {}
            _ => plain.push(character),
        }
    }
    plain
}
