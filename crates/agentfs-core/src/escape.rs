//! Spelling any name that a disk allows as a part of a path (rule P6).

#[cfg(unix)]
use std::os::unix::ffi::OsStringExt;
use std::{borrow::Cow, ffi::OsStr, ops::RangeInclusive};

use crate::VirtualPath;

impl VirtualPath {
    /// The characters that stand for the bytes 0 to 255 in an [escaped](Self::escape) name. They are
    /// for private use, and far from those that icon fonts, Cygwin and WSL have taken.
    pub const STAND_INS: RangeInclusive<char> = '\u{10fe00}'..='\u{10feff}';

    /// Spells a disk's name, or several with `/` between them, as a path does. A byte that no path
    /// can have becomes one of the [`STAND_INS`](Self::STAND_INS).
    ///
    /// Names and spellings are one to one, so a rule about a path cannot be got round by another.
    pub fn escape(names: &[u8]) -> Cow<'_, str> {
        match str::from_utf8(names) {
            Ok(text) if !text.contains(needs_escape) => text.into(),
            _ => Vec::from_iter(names.split(|byte| *byte == b'/').map(escaped)).join("/").into(),
        }
    }

    /// The disk's names for some segments of a path. It undoes [`escape`](Self::escape).
    pub fn unescape(text: &str) -> Cow<'_, [u8]> {
        if text.is_ascii() || !text.contains(is_stand_in) {
            return text.as_bytes().into();
        }
        let name = |segment: &str| unescaped(segment).unwrap_or_else(|| segment.into());
        Vec::from_iter(text.split('/').map(name)).join(&b'/').into()
    }

    /// As [`escape`](Self::escape), for what the system gives.
    pub fn escape_os(names: &(impl AsRef<OsStr> + ?Sized)) -> Cow<'_, str> {
        Self::escape(names.as_ref().as_encoded_bytes())
    }

    /// As [`unescape`](Self::unescape), for what the system takes.
    pub fn unescape_os(text: &str) -> Cow<'_, OsStr> {
        match Self::unescape(text) {
            #[cfg(unix)]
            Cow::Owned(names) => Cow::Owned(OsStringExt::from_vec(names)),
            _ => OsStr::new(text).into(),
        }
    }
}

fn is_stand_in(c: char) -> bool {
    VirtualPath::STAND_INS.contains(&c)
}

fn is_forbidden(c: char) -> bool {
    c == '\\' || c.is_control()
}

fn needs_escape(c: char) -> bool {
    is_forbidden(c) || is_stand_in(c)
}

/// The spelling of one name. A name with stand-ins of its own is left as it is, unless it is the
/// spelling of another.
fn escaped(name: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(name)
        && !text.contains(is_forbidden)
        && unescaped(text).is_none()
    {
        return text.to_owned();
    }
    let stand_in =
        |byte: u8| char::from_u32(u32::from(*VirtualPath::STAND_INS.start()) + u32::from(byte));
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for c in chunk.valid().chars() {
            if needs_escape(c) {
                text.extend(c.encode_utf8(&mut [0; 4]).bytes().filter_map(stand_in));
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(stand_in));
    }
    text
}

/// The name that is [`escaped`] to `segment`, unless that is `segment` itself. Each call between
/// the two is about a shorter name, so they end.
pub(crate) fn unescaped(segment: &str) -> Option<Vec<u8>> {
    if segment.is_ascii() || !segment.contains(is_stand_in) {
        return None;
    }
    let mut name = Vec::new();
    for c in segment.chars() {
        if is_stand_in(c) {
            name.push(c as u8);
        } else {
            name.extend(c.encode_utf8(&mut [0; 4]).bytes());
        }
    }
    (!name.contains(&0) && escaped(&name) == segment).then_some(name)
}
