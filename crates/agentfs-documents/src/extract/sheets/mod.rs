//! Spreadsheets. A row is one line: `Row 7: North | 1,200.50 |  | 2026-03-01`.

pub(super) mod numbers;
pub(super) mod ods;
pub(super) mod xls;
pub(super) mod xlsx;

use super::text::{Text, one_line};
use crate::view::Extracted;

/// After more empty cells than this, a cell's column is named instead.
const MAX_GAP: u32 = 8;

/// Takes the cells of one sheet, row by row. Rows and columns count from 0.
struct Sheet<'a, 'b> {
    text: &'a mut Text<'b>,
    line: String,
    row: u32,
    column: u32,
}

impl<'a, 'b> Sheet<'a, 'b> {
    fn new(text: &'a mut Text<'b>) -> Self {
        Self { text, line: String::new(), row: 0, column: 0 }
    }

    fn start(&mut self, name: &str, is_hidden: bool) -> Extracted<()> {
        self.end_row()?;
        self.text
            .marker(format_args!("Sheet \"{name}\"{}", if is_hidden { ", hidden" } else { "" }))
    }

    fn cell(&mut self, row: u32, column: u32, shown: &str) -> Extracted<()> {
        let shown = one_line(shown);
        if shown.is_empty() {
            return Ok(());
        }
        if row != self.row || column <= self.column {
            self.end_row()?;
        }
        let is_first = self.line.is_empty();
        if is_first {
            self.line = format!("Row {}: ", u64::from(row) + 1);
            self.row = row;
            self.column = 0;
        }
        let steps = column - self.column;
        if steps <= MAX_GAP {
            self.line += &" | ".repeat(steps as usize);
        } else {
            let separator = if is_first { "" } else { " | " };
            self.line += &format!("{separator}[{}] ", address(row, column));
        }
        self.line += &shown;
        self.column = column;
        self.text.budget.check_text(self.line.len())
    }

    fn note(&mut self, address: &str, words: &str) -> Extracted<()> {
        self.end_row()?;
        self.text.prose(&format!("Note on {address}: {}", one_line(words)))
    }

    fn end_row(&mut self) -> Extracted<()> {
        self.text.prose(&std::mem::take(&mut self.line))
    }
}

/// Such as `AB7`.
fn address(row: u32, column: u32) -> String {
    let mut address = (u64::from(row) + 1).to_string();
    let mut rest = Some(column);
    while let Some(column) = rest {
        address.insert(0, char::from(b'A' + (column % 26) as u8));
        rest = (column / 26).checked_sub(1);
    }
    address
}

fn truth(value: bool) -> String {
    if value { "TRUE" } else { "FALSE" }.to_owned()
}
