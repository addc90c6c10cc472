//! Changes to a text file that leave every other byte alone (rules E1 to E3).

use std::{borrow::Cow, ops::Range};

use agentfs_core::{Error, ErrorKind, Replacement, Result, VirtualPath};
use encoding_rs::UTF_8;
use memchr::memmem::Finder;

use crate::{
    ErrorExt, Settings,
    charset::{Charset, with_lf},
    near_miss::{explain_miss, lines_with},
    offsets::{ByteOffsets, LineEnds},
};

/// Each replacement is a pass over the file, so their number is bounded.
const MAX_REPLACEMENTS: usize = 256;
const TO_CHANGE_FORM: &str = ". If the file is in another encoding, set encoding. To make it UTF-8, write all of it with exact set";

/// Applies `replacements` in order, and gives the new bytes and how many places changed.
pub fn edit(
    path: &VirtualPath,
    bytes: &[u8],
    replacements: &[Replacement],
    settings: &Settings,
) -> Result<(Vec<u8>, u64)> {
    if !(1..=MAX_REPLACEMENTS).contains(&replacements.len()) {
        let message = format!("an edit takes from 1 to {MAX_REPLACEMENTS} replacements");
        return Err(Error::new(ErrorKind::InvalidInput, message).at(path));
    }
    let file = TextFile::detect(path, bytes, settings)?;
    let mut bytes = Cow::Borrowed(bytes);
    let mut total = 0;
    for (replacement, number) in replacements.iter().zip(1..) {
        let (changed, count) = file
            .replace(&bytes, replacement)
            .map_err(|error| name_replacement(error, number, replacements.len()).at(path))?;
        bytes = Cow::Owned(changed);
        total += count;
    }
    file.check_encoding_still_detected(&bytes)?;
    Ok((bytes.into_owned(), total))
}

/// Says in `error` which replacement failed, if there were several. `number` counts from 1.
fn name_replacement(error: Error, number: usize, all: usize) -> Error {
    if all == 1 {
        return error;
    }
    let why = error.message();
    let on = if number > 1 { ", on the text as the earlier ones left it" } else { "" };
    let message = format!("replacement {number} of {all} failed{on}, so none was made. {why}");
    Error::new(error.kind(), message)
}

/// A span of a file's text as `read` shows it, and what takes its place.
pub type Splice = (Range<usize>, String);

/// Changes the spans that `choose` picks from the file's text, and no other byte.
///
/// The spans must be in order, and must not overlap.
pub fn splice(
    path: &VirtualPath,
    bytes: &[u8],
    settings: &Settings,
    choose: impl FnOnce(&str) -> Result<Vec<Splice>>,
) -> Result<Vec<u8>> {
    let file = TextFile::detect(path, bytes, settings)?;
    let decoded = file.charset.decode(bytes);
    let shown = with_lf(Cow::Borrowed(&decoded));
    let splices = choose(&shown).map_err(|error| error.at(path))?;
    let is_ordered = splices.is_sorted_by(|a, b| a.0.end <= b.0.start);
    if !is_ordered || splices.iter().any(|(span, _)| shown.get(span.clone()).is_none()) {
        let message = "the changes overlap, or are outside the text";
        return Err(Error::new(ErrorKind::InvalidInput, message).at(path));
    }
    let splices = splices.iter().map(|(span, text)| (span.clone(), &text[..]));
    let changed = file.splice(bytes, &decoded, splices)?;
    file.check_encoding_still_detected(&changed)?;
    Ok(changed)
}

pub(crate) struct TextFile<'a> {
    path: &'a VirtualPath,
    pub(crate) charset: Charset,
    settings: &'a Settings,
}

impl<'a> TextFile<'a> {
    pub(crate) fn detect(
        path: &'a VirtualPath,
        bytes: &[u8],
        settings: &'a Settings,
    ) -> Result<Self> {
        match Charset::detect(bytes, settings) {
            Some(charset) => Ok(Self { path, charset, settings }),
            None => Err(Error::new(ErrorKind::NotText, "is a binary file, not text").at(path)),
        }
    }

    /// `bytes`, which are this file's or only its BOM, with `text` after them in its encoding.
    pub(crate) fn append(&self, bytes: &[u8], text: &str) -> Result<Vec<u8>> {
        let added = self.encode(text)?;
        self.settings.check_size(self.path, (bytes.len() + added.len()) as u64)?;
        let joined = [bytes, &added].concat();
        if self.charset.encoding != UTF_8 {
            self.verify(&joined, &(self.charset.decode(bytes).into_owned() + text))?;
        }
        self.check_encoding_still_detected(&joined)?;
        Ok(joined)
    }

    fn replace(&self, bytes: &[u8], replacement: &Replacement) -> Result<(Vec<u8>, u64)> {
        let decoded = self.charset.decode(bytes);
        let shown = with_lf(Cow::Borrowed(&decoded));
        let (old, new) = as_shown(&shown, replacement)?;
        let finder = Finder::new(old.as_bytes());
        let count = count_matches(&shown, &old, &finder, replacement.replace_all)?;

        // What both strings share stays as it is, with its own line ends and stray bytes.
        let (prefix, suffix) = shared_ends(&old, &new);
        let inserted = &new[prefix..new.len() - suffix];
        let span = |found| found + prefix..found + old.len() - suffix;
        let splices = finder.find_iter(shown.as_bytes()).map(|found| (span(found), inserted));
        Ok((self.splice(bytes, &decoded, splices)?, count))
    }

    /// The spans are of the text with LF line ends.
    fn splice<'t>(
        &self,
        bytes: &[u8],
        decoded: &str,
        splices: impl Iterator<Item = (Range<usize>, &'t str)>,
    ) -> Result<Vec<u8>> {
        // Unless the file is valid UTF-8, the text that it should end up with is built alongside,
        // and the new bytes are checked against that.
        let is_plain = self.charset.encoding == UTF_8 && bytes.ends_with(decoded.as_bytes());
        let mut expected = (!is_plain).then(String::new);
        let mut line_ends = LineEnds::new(decoded);
        let mut offsets = ByteOffsets::new(self.charset, bytes, decoded);
        let mut output = Vec::with_capacity(bytes.len());
        let mut bytes_done = 0;
        let mut decoded_done = 0;

        for (span, inserted) in splices {
            let start = line_ends.position(span.start);
            let end = line_ends.position(span.end);
            let text = if inserted.contains('\n') {
                Cow::Owned(inserted.replace('\n', line_ends.in_use_at(start)))
            } else {
                Cow::Borrowed(inserted)
            };
            output.extend_from_slice(&bytes[bytes_done..offsets.position(start)]);
            output.extend_from_slice(&self.encode(&text)?);
            bytes_done = offsets.position(end);
            self.settings.check_size(self.path, output.len() as u64)?;
            if let Some(expected) = &mut expected {
                expected.extend([&decoded[decoded_done..start], &text]);
            }
            decoded_done = end;
        }
        output.extend_from_slice(&bytes[bytes_done..]);
        self.settings.check_size(self.path, output.len() as u64)?;
        if let Some(expected) = expected {
            self.verify(&output, &(expected + &decoded[decoded_done..]))?;
        }
        Ok(output)
    }

    fn encode<'t>(&self, text: &'t str) -> Result<Cow<'t, [u8]>> {
        self.charset.encode(text).map_err(|c| {
            let encoding = self.charset.encoding.name();
            let is = if self.charset.is_guess { "seems to be" } else { "is" };
            let message =
                format!("{is} in {encoding}, which cannot hold {c:?}. Leave that character out");
            Error::new(ErrorKind::InvalidInput, message)
                .suggesting_option(TO_CHANGE_FORM)
                .at(self.path)
        })
    }

    /// A few characters of legacy text can pass for UTF-8, and the reverse. A change that tipped a
    /// file over would garble it for the next read, and the next change would mix two encodings.
    fn check_encoding_still_detected(&self, bytes: &[u8]) -> Result<()> {
        let before = self.charset.encoding;
        let is_utf8 = |encoding| encoding == UTF_8;
        match Charset::detect(bytes, self.settings).map(|charset| charset.encoding) {
            Some(after) if is_utf8(after) != is_utf8(before) && !bytes.is_ascii() => {
                let message = format!(
                    "is in {}, and after this change would be mistaken for {}",
                    before.name(),
                    after.name()
                );
                let error = Error::new(ErrorKind::InvalidInput, message);
                Err(error.suggesting_option(TO_CHANGE_FORM).at(self.path))
            }
            _ => Ok(()),
        }
    }

    /// Guards against a stray byte joining the new ones into some other character.
    fn verify(&self, bytes: &[u8], expected: &str) -> Result<()> {
        if self.charset.decode(bytes) == expected {
            return Ok(());
        }
        let message = "has a broken character next to this change, which would garble it. \
                       Replace that character (shown as \u{fffd}) too";
        Err(Error::new(ErrorKind::InvalidInput, message).at(self.path))
    }
}

/// The two strings with LF line ends, since that is how the file is shown.
fn as_shown(shown: &str, replacement: &Replacement) -> Result<(String, String)> {
    let Replacement { old, new, .. } = replacement;
    if old.is_empty() {
        let why = "the string to replace is empty. Give some of the file's text";
        return Err(Error::new(ErrorKind::InvalidInput, why));
    }
    // A stray CR before a CRLF does show as CRLF.
    if old.contains("\r\n") && shown.contains(old.as_str()) {
        return Ok((old.clone(), new.clone()));
    }
    let old_shown = old.replace("\r\n", "\n");
    let new_shown = new.replace("\r\n", "\n");
    if old != new && old_shown == new_shown {
        let error = Error::new(ErrorKind::InvalidInput, "an edit keeps line ends as they are");
        return Err(
            error.suggesting_option(". To change them, write the whole file with exact set")
        );
    }
    Ok((old_shown, new_shown))
}

/// How many places will be replaced.
fn count_matches(shown: &str, old: &str, finder: &Finder<'_>, replace_all: bool) -> Result<u64> {
    let count = if replace_all {
        finder.find_iter(shown.as_bytes()).count() as u64
    } else {
        count_overlapping(shown.as_bytes(), finder)
    };
    if count == 0 {
        let why = explain_miss(shown, old);
        let why = why.as_deref().unwrap_or("It must match the file exactly, spaces included");
        return Err(Error::new(ErrorKind::NoMatch, format!("String not found. {why}")));
    }
    if count > 1 && !replace_all {
        let message = format!(
            "String appears {count} times, on {}. Add the lines around it to pick one",
            lines_with(shown, old)
        );
        let error = Error::new(ErrorKind::AmbiguousMatch, message);
        return Err(error.suggesting_option(", or set replace_all to change them all"));
    }
    Ok(count)
}

/// Counts overlapping matches too, in linear time.
fn count_overlapping(text: &[u8], finder: &Finder<'_>) -> u64 {
    let needle = finder.needle();
    let mut count = 0;
    let mut next = finder.find(text);
    // Once two matches overlap, their distance is a period of the needle: the match after needs
    // only that many more bytes compared.
    let mut period: Option<usize> = None;
    while let Some(at) = next {
        count += 1;
        let end = at + needle.len();
        next = match period {
            Some(step) if text[end..].starts_with(&needle[needle.len() - step..]) => {
                Some(at + step)
            }
            _ => finder.find(&text[at + 1..]).map(|distance| at + 1 + distance),
        };
        // No period that is at most half the needle can hide a nearer match.
        if period.is_none()
            && let Some(next) = next
            && (next - at) * 2 <= needle.len()
        {
            period = Some(next - at);
        }
    }
    count
}

/// The lengths of the common prefix and, in what is left, of the common suffix.
fn shared_ends(old: &str, new: &str) -> (usize, usize) {
    fn shared(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
        a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    }
    let prefix = shared(old.chars(), new.chars());
    (prefix, shared(old[prefix..].chars().rev(), new[prefix..].chars().rev()))
}
