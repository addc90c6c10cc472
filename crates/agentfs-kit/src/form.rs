//! Writing text in the form that its file has: the encoding, the BOM and the line ends (rule W6).

use std::borrow::Cow;

use agentfs_core::{Extensions, Result, VirtualPath, WriteOptions, Written};
use encoding_rs::UTF_8;

use crate::{CallContextExt, Settings, charset::Charset, edit::TextFile};

const BOM: &str = "\u{feff}";

/// How a text file is stored, beyond the characters that a read shows.
///
/// It is an extension of the window that a read gives, and of what a write answers. There it is the
/// form that the file had before, which the new text has too.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TextForm {
    /// Its encoding, by its WHATWG name.
    pub encoding: &'static str,
    /// The encoding was guessed from the bytes, so characters outside ASCII may be wrong.
    pub encoding_is_guess: bool,
    /// It starts with a byte order mark.
    pub has_bom: bool,
    /// The line end that new text gets: `\n`, `\r\n` or `\r`. A read tells only of a first line that
    /// ends in `\r\n`.
    pub line_end: Option<&'static str>,
    /// Its last line has no line end. Only a write tells this.
    pub has_open_line: bool,
}

impl TextForm {
    /// The form that a read or a write has told of, or the default if it has not.
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get().copied().unwrap_or_default()
    }
}

/// `written`, telling of the form that its file had.
pub fn with_old_form(mut written: Written, form: Option<TextForm>) -> Written {
    written.extensions.set(form);
    written
}

/// The bytes that a write leaves in a file that has `old`, and the form that the file had.
///
/// A binary file is replaced by the text as it is given, and cannot be appended to.
pub fn write(
    path: &VirtualPath,
    old: &[u8],
    text: &str,
    options: &WriteOptions,
    settings: &Settings,
) -> Result<(Vec<u8>, Option<TextForm>)> {
    let settings = &settings.reading(options.context.encoding());
    let file = match TextFile::detect(path, old, settings) {
        Err(_) if !options.append => return Ok((text.into(), None)),
        file => file?,
    };
    let old_text = file.charset.decode(old);
    let (bytes, line_end) = if options.append {
        let line_end = last_line_end(&old_text);
        (file.append(old, &in_line_ends(text, line_end))?, line_end)
    } else {
        let line_end = usual_line_end(&old_text);
        // No read shows a CRLF, so whoever writes one means it.
        let text = in_line_ends(text, line_end.filter(|_| !text.contains("\r\n")));
        let text = if file.charset.bom > 0 { text.trim_start_matches(BOM) } else { &text };
        (file.append(&old[..file.charset.bom], text)?, line_end)
    };
    Ok((bytes, Some(form(file.charset, &old_text, line_end))))
}

/// Whether a read would show these bytes as text.
pub fn is_text(bytes: &[u8]) -> bool {
    Charset::detect(bytes, &Settings::new()).is_some()
}

/// What to put on the end of a UTF-8 file, and that file's form, from a few bytes at each of its
/// ends. Gives `None` if the text needs a line end, and those bytes do not show the file's.
pub fn append_by_ends<'a>(
    first: &[u8],
    last: &[u8],
    text: &'a str,
) -> Option<(Cow<'a, str>, TextForm)> {
    let bom = if first.starts_with(BOM.as_bytes()) { BOM.len() } else { 0 };
    // An LF at the very start may be half of a CRLF.
    let has_line_end = last.get(1..)?.contains(&b'\n');
    if !has_line_end && text.contains('\n') {
        return None;
    }
    let last = String::from_utf8_lossy(last);
    let line_end = last_line_end(&last).filter(|_| has_line_end);
    let charset = Charset { encoding: UTF_8, bom, is_guess: false };
    Some((in_line_ends(text, line_end), form(charset, &last, line_end)))
}

pub(crate) fn form(charset: Charset, text: &str, line_end: Option<&'static str>) -> TextForm {
    let has_open_line =
        !text.is_empty() && last_line_end(text).is_none_or(|it| !text.ends_with(it));
    TextForm {
        encoding: charset.encoding.name(),
        encoding_is_guess: charset.is_guess,
        has_bom: charset.bom > 0,
        line_end,
        has_open_line,
    }
}

fn last_line_end(text: &str) -> Option<&'static str> {
    match text.rfind('\n') {
        Some(lf) if text[..lf].ends_with('\r') => Some("\r\n"),
        Some(_) => Some("\n"),
        None => text.contains('\r').then_some("\r"),
    }
}

/// That of most lines, so that one stray line does not decide for a whole file.
fn usual_line_end(text: &str) -> Option<&'static str> {
    let bytes = text.as_bytes();
    let crlf = memchr::memmem::find_iter(bytes, "\r\n").count();
    match memchr::memchr_iter(b'\n', bytes).count() {
        // A progress bar has CRs too, but does not end in one.
        0 => text.ends_with('\r').then_some("\r"),
        all if crlf * 2 > all => Some("\r\n"),
        _ => Some("\n"),
    }
}

fn in_line_ends<'a>(text: &'a str, line_end: Option<&str>) -> Cow<'a, str> {
    match line_end {
        Some(end) if end != "\n" || text.contains('\r') => {
            Cow::Owned(text.replace("\r\n", "\n").replace('\n', end))
        }
        _ => Cow::Borrowed(text),
    }
}
