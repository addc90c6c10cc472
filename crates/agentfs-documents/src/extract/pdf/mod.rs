//! PDF. `hayro` says which glyphs are drawn where, and the words and lines are worked out here.

mod annotations;
mod collections;
mod glyphs;
mod lines;
mod paragraphs;
mod streams;

use std::sync::Arc;

use agentfs_core::Bytes;
use hayro_interpret::{
    InterpreterCache,
    hayro_syntax::{LoadPdfError, Pdf},
};

use super::text::Text;
use crate::view::{Extracted, Kind, Unreadable};
use collections::Collections;

pub(super) fn read(bytes: &Bytes, text: &mut Text) -> Extracted<Kind> {
    streams::count_tables(bytes, text.budget)?;
    let pdf = Pdf::new(Arc::new(bytes.clone())).map_err(|error| match error {
        LoadPdfError::Decryption(_) => Unreadable::Encrypted,
        LoadPdfError::Invalid => Unreadable::Broken,
    })?;
    let soundness = streams::count_the_rest(&pdf, text.budget)?;

    // The parser makes what it can of a file that is cut off, and does not say so.
    let is_cut_off = memchr::memmem::rfind(bytes, b"%%EOF").is_none();
    let mut has_text = false;
    let mut has_gaps = is_cut_off;
    let fonts = InterpreterCache::new();
    let collections = Collections::new(&pdf);
    let pages = pdf.pages();
    for ((page, is_sound), number) in pages.iter().zip(soundness).zip(1..) {
        text.marker(format_args!("Page {number} of {}", pages.len()))?;
        let drawn = glyphs::read(page, &fonts, &collections, text.budget)?;
        let bytes_before = text.bytes();
        text.prose(&paragraphs::join(&drawn.lines))?;
        annotations::read(page, text)?;
        has_text |= text.bytes() > bytes_before;
        let gap = if is_sound { drawn.gap } else { Some(glyphs::DAMAGED) };
        if let Some(gap) = gap {
            has_gaps = true;
            text.prose(gap)?;
        }
    }
    match (has_text, has_gaps) {
        (false, _) if is_cut_off || pages.is_empty() => Err(Unreadable::Broken),
        (false, _) => Err(Unreadable::Scanned),
        (true, true) => Ok(Kind::Partial),
        (true, false) => Ok(Kind::Whole),
    }
}
