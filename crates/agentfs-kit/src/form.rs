//! How a text file is stored, for a write that minds it (rule W6).

use std::borrow::Cow;

use agentfs_core::TextForm;
use encoding_rs::UTF_8;

use crate::{Settings, charset::Charset};

/// The form of a whole file, or `None` if it is binary.
pub fn text_form(bytes: &[u8], settings: &Settings) -> Option<TextForm> {
    let charset = Charset::detect(bytes, settings)?;
    Some(form(charset, &charset.decode(bytes)))
}

/// The form of a UTF-8 file from a few bytes at each end, if those hold a whole line end.
pub fn text_form_from_ends(first: &[u8], last: &[u8]) -> Option<TextForm> {
    let bom = if first.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let has_line_end = last.get(1..)?.contains(&b'\n');
    has_line_end.then(|| form(Charset { encoding: UTF_8, bom }, &String::from_utf8_lossy(last)))
}

fn form(charset: Charset, text: &str) -> TextForm {
    let mut form = TextForm::default();
    form.encoding = charset.encoding.name();
    form.has_bom = charset.bom > 0;
    form.line_end = match text.rfind('\n') {
        Some(lf) if text[..lf].ends_with('\r') => Some("\r\n"),
        Some(_) => Some("\n"),
        None => text.contains('\r').then_some("\r"),
    };
    form.has_open_line = !text.is_empty() && form.line_end.is_none_or(|end| !text.ends_with(end));
    form
}

/// `text` with the line ends of a file in this form.
pub fn in_line_ends<'a>(text: &'a str, form: Option<&TextForm>) -> Cow<'a, str> {
    match form.and_then(|form| form.line_end) {
        None => Cow::Borrowed(text),
        Some(line_end) => Cow::Owned(text.replace("\r\n", "\n").replace('\n', line_end)),
    }
}
