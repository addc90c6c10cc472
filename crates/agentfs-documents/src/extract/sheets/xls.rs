//! XLS, as Excel 97 and later write it. Microsoft's [MS-XLS] has the records.
//!
//! `calamine` reads these too, but does not give a cell's number format.

use std::io::Read;

use super::{Sheet, numbers::Numbers, truth};
use crate::{
    extract::text::Text,
    view::{Extracted, Unreadable, broken},
};

const FORMULA: u16 = 0x06;
const END: u16 = 0x0a;
const DATES_FROM_1904: u16 = 0x22;
const PASSWORD: u16 = 0x2f;
const CONTINUE: u16 = 0x3c;
const SHEET: u16 = 0x85;
const SHORT_NUMBERS: u16 = 0xbd;
const STYLE: u16 = 0xe0;
const STRINGS: u16 = 0xfc;
const SHARED_STRING: u16 = 0xfd;
const NUMBER: u16 = 0x203;
const LABEL: u16 = 0x204;
const TRUTH_OR_ERROR: u16 = 0x205;
const FORMULA_STRING: u16 = 0x207;
const SHORT_NUMBER: u16 = 0x27e;
const FORMAT: u16 = 0x41e;
const BEGIN: u16 = 0x809;
const EXCEL_97: u16 = 0x600;

pub(in crate::extract) fn read(mut source: impl Read, text: &mut Text) -> Extracted<()> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map_err(broken)?;
    let mut book = Book::default();
    let mut sheets = Vec::new();
    let mut rest = &bytes[..];
    loop {
        text.budget.check_time()?;
        let (kind, mut record) = Record::next(&mut rest)?;
        match kind {
            BEGIN if record.u16()? != EXCEL_97 => return Err(Unreadable::OtherFormat),
            PASSWORD => return Err(Unreadable::Encrypted),
            DATES_FROM_1904 if record.u16()? == 1 => book.numbers.count_days_from_1904(),
            FORMAT => {
                let id = u32::from(record.u16()?);
                book.numbers.codes.insert(id, record.string()?);
            }
            STYLE => book.numbers.styles.push(record.skip(2)?.u16()?.into()),
            SHEET => {
                let start = record.u32()?;
                let [visibility, _, length] = record.bytes()?;
                sheets.push((start as usize, visibility != 0, record.characters(length.into())?));
            }
            STRINGS => {
                // Some programs give too high a count.
                let count = record.skip(4)?.u32()? as usize;
                while book.strings.len() < count && !record.is_empty() {
                    book.strings.push(record.string()?);
                }
            }
            END => break,
            _ => {}
        }
    }
    let mut sheet = Sheet::new(text);
    for (start, is_hidden, name) in sheets {
        sheet.start(&name, is_hidden)?;
        book.read_cells(bytes.get(start..).ok_or(Unreadable::Broken)?, &mut sheet)?;
    }
    sheet.end_row()
}

#[derive(Default)]
struct Book {
    strings: Vec<String>,
    numbers: Numbers,
}

impl Book {
    fn read_cells(&mut self, mut rest: &[u8], sheet: &mut Sheet) -> Extracted<()> {
        // A chart has its records between a `BEGIN` and an `END` of its own.
        let mut depth = 0;
        let mut last_cell = (0, 0);
        loop {
            sheet.text.budget.check_time()?;
            let (kind, mut record) = Record::next(&mut rest)?;
            match kind {
                BEGIN => depth += 1,
                END if depth <= 1 => return Ok(()),
                END => depth -= 1,
                _ if depth > 1 => {}
                FORMULA_STRING => sheet.cell(last_cell.0, last_cell.1, &record.string()?)?,
                SHORT_NUMBERS => {
                    let row = record.u16()?.into();
                    let first = u32::from(record.u16()?);
                    for column in first..first + record.piece.len() as u32 / 6 {
                        sheet.cell(row, column, &self.shown(SHORT_NUMBER, &mut record)?)?;
                    }
                }
                SHARED_STRING | LABEL | NUMBER | SHORT_NUMBER | TRUTH_OR_ERROR | FORMULA => {
                    last_cell = (record.u16()?.into(), record.u16()?.into());
                    sheet.cell(last_cell.0, last_cell.1, &self.shown(kind, &mut record)?)?;
                }
                _ => {}
            }
        }
    }

    fn shown(&mut self, kind: u16, record: &mut Record) -> Extracted<String> {
        let style = record.u16()?.into();
        Ok(match kind {
            SHARED_STRING => {
                self.strings.get(record.u32()? as usize).ok_or(Unreadable::Broken)?.clone()
            }
            LABEL => record.string()?,
            SHORT_NUMBER => self.numbers.show(short_number(record.u32()?), style),
            TRUTH_OR_ERROR => match record.bytes()? {
                [value, 0] => truth(value != 0),
                [code, _] => error(code),
            },
            // A formula's result has eight bytes. If the last two are 0xff, it is no number, and
            // the first says what it is instead.
            _ => match record.bytes()? {
                [1, _, value, _, _, _, 0xff, 0xff] => truth(value != 0),
                [2, _, code, _, _, _, 0xff, 0xff] => error(code),
                [.., 0xff, 0xff] => String::new(),
                number => self.numbers.show(f64::from_le_bytes(number), style),
            },
        })
    }
}

/// Its two lowest bits say whether the rest is a whole number, and whether it is in hundredths.
fn short_number(bits: u32) -> f64 {
    let value = match bits & 2 {
        0 => f64::from_bits(u64::from(bits & !3) << 32),
        _ => f64::from(bits.cast_signed() >> 2),
    };
    if bits & 1 == 0 { value } else { value / 100.0 }
}

fn error(code: u8) -> String {
    let name = match code {
        0x00 => "#NULL!",
        0x07 => "#DIV/0!",
        0x0f => "#VALUE!",
        0x17 => "#REF!",
        0x1d => "#NAME?",
        0x24 => "#NUM!",
        _ => "#N/A",
    };
    name.to_owned()
}

/// What is left of a record, which may go on in the records after it.
struct Record<'a> {
    piece: &'a [u8],
    after: &'a [u8],
}

impl<'a> Record<'a> {
    fn next(rest: &mut &'a [u8]) -> Extracted<(u16, Self)> {
        let (&[a, b, c, d], body) = rest.split_first_chunk().ok_or(Unreadable::Broken)?;
        let length = u16::from_le_bytes([c, d]).into();
        let (piece, after) = body.split_at_checked(length).ok_or(Unreadable::Broken)?;
        *rest = after;
        Ok((u16::from_le_bytes([a, b]), Self { piece, after }))
    }

    fn is_empty(&self) -> bool {
        self.piece.is_empty() && !self.after.starts_with(&CONTINUE.to_le_bytes())
    }

    fn u8(&mut self) -> Extracted<u8> {
        loop {
            if let Some(byte) = self.piece.split_off_first() {
                return Ok(*byte);
            }
            match Self::next(&mut self.after)? {
                (CONTINUE, next) => *self = next,
                _ => return Err(Unreadable::Broken),
            }
        }
    }

    fn bytes<const N: usize>(&mut self) -> Extracted<[u8; N]> {
        let mut bytes = [0; N];
        for byte in &mut bytes {
            *byte = self.u8()?;
        }
        Ok(bytes)
    }

    fn u16(&mut self) -> Extracted<u16> {
        self.bytes().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Extracted<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn skip(&mut self, bytes: u64) -> Extracted<&mut Self> {
        for _ in 0..bytes {
            self.u8()?;
        }
        Ok(self)
    }

    fn string(&mut self) -> Extracted<String> {
        let length = self.u16()?;
        self.characters(length)
    }

    fn characters(&mut self, length: u16) -> Extracted<String> {
        const IS_WIDE: u8 = 1;
        const HAS_READING: u8 = 4;
        const HAS_RUNS: u8 = 8;
        let mut flags = self.u8()?;
        let runs = if flags & HAS_RUNS != 0 { self.u16()? } else { 0 };
        let reading_bytes = if flags & HAS_READING != 0 { self.u32()? } else { 0 };
        let mut units = Vec::new();
        for _ in 0..length {
            // Where a string goes on in the next record, its width is given again.
            if self.piece.is_empty() {
                flags = self.u8()?;
            }
            units.push(if flags & IS_WIDE != 0 { self.u16()? } else { self.u8()?.into() });
        }
        self.skip(u64::from(runs) * 4 + u64::from(reading_bytes))?;
        Ok(String::from_utf16_lossy(&units))
    }
}
