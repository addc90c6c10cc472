//! From a file's bytes to its text (rules I1 and I2). Everything here blocks.

mod drawing;
mod lists;
pub(crate) mod notebook;
mod package;
mod pdf;
mod sheets;
mod slides;
mod text;
mod word;
mod xml;

use std::io::Cursor;

use agentfs_core::Bytes;

use crate::{
    limits::Budget,
    view::{Extracted, Kind, Unreadable, View, broken},
};
use package::Package;
use text::Text;

/// What a file's bytes show it to be. A name only makes it a candidate, since names are often wrong.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Pdf,
    /// A zip of XML parts.
    Package,
    /// The container of Office before 2007, and of encrypted files since.
    Compound,
    Notebook,
}

impl Format {
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let start = &bytes[..bytes.len().min(1024)];
        if start.starts_with(b"PK\x03\x04") {
            Some(Self::Package)
        } else if start.starts_with(b"\xd0\xcf\x11\xe0") {
            Some(Self::Compound)
        } else if notebook::is_notebook(bytes) {
            Some(Self::Notebook)
        } else {
            // Readers allow some bytes before the header, but a text may also just speak of it.
            let at = memchr::memmem::find(start, b"%PDF-")?;
            (at == 0 || memchr::memmem::find(bytes, b"endobj").is_some()).then_some(Self::Pdf)
        }
    }
}

pub(crate) fn view(bytes: &Bytes, budget: &Budget) -> Extracted<View> {
    let mut text = Text::new(budget);
    let mut kind = Kind::Whole;
    match Format::of(bytes) {
        Some(Format::Pdf) => kind = pdf::read(bytes, &mut text)?,
        Some(Format::Package) => read_package(&Package::open(bytes, budget)?, &mut text)?,
        Some(Format::Compound) => read_compound(bytes, &mut text)?,
        Some(Format::Notebook) => notebook::read(bytes, &mut text)?,
        None => return as_plain_text(bytes),
    }
    budget.check_time()?;
    Ok(View { text: text.finish()?, kind })
}

fn read_package(package: &Package, text: &mut Text) -> Extracted<()> {
    if package.has("META-INF/manifest.xml") {
        return sheets::ods::read(package, text);
    }
    let relations = package.relations("")?;
    let main = relations.of_kind("officeDocument").next().ok_or(Unreadable::Broken)?;
    match main.split('/').next() {
        _ if main.ends_with(".bin") => Err(Unreadable::OtherFormat),
        Some("word") => word::read(package, main, text),
        Some("xl") => sheets::xlsx::read(package, main, text),
        Some("ppt") => slides::read(package, main, text),
        _ => Err(Unreadable::OtherFormat),
    }
}

fn read_compound(bytes: &[u8], text: &mut Text) -> Extracted<()> {
    let mut file = cfb::CompoundFile::open(Cursor::new(bytes)).map_err(broken)?;
    if file.exists("EncryptedPackage") {
        return Err(Unreadable::Encrypted);
    }
    let workbook = file.open_stream("Workbook").map_err(|_| Unreadable::OtherFormat)?;
    // Nothing in it is compressed, so a stream that is longer than the file goes in a circle.
    sheets::xls::read(std::io::Read::take(workbook, bytes.len() as u64), text)
}

/// Such as an export in HTML that is named `.xls`, or a notebook whose JSON needs mending.
///
/// The view has no text. The file's own backend reads and searches it, since that knows its encoding.
fn as_plain_text(bytes: &[u8]) -> Extracted<View> {
    if !agentfs_kit::is_text(bytes) {
        return Err(Unreadable::Broken);
    }
    Ok(View { text: String::new(), kind: Kind::Plain })
}
