#[cfg(unix)]
use std::os::unix::ffi::OsStringExt;
use std::{
    borrow::{Borrow, Cow},
    ffi::OsStr,
    fmt,
    ops::RangeInclusive,
    str::FromStr,
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, ErrorKind, Result};

/// An absolute, normalised path in a backend (rules P1, P2 and P6).
///
/// Paths compare by their bytes, and are cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VirtualPath(Arc<str>);

impl VirtualPath {
    /// The most bytes in one segment, which is what common disks allow.
    pub const MAX_SEGMENT_BYTES: usize = 255;
    /// The most bytes in a path. It leaves room for a prefix in a 1,024-byte object key.
    pub const MAX_BYTES: usize = 800;
    /// The characters that stand for the bytes 0 to 255 in an [escaped](Self::escape) name. They are
    /// for private use, and far from those that icon fonts, Cygwin and WSL have taken.
    pub const STAND_INS: RangeInclusive<char> = '\u{10fe00}'..='\u{10feff}';

    /// The path `/`.
    pub fn root() -> Self {
        Self("/".into())
    }

    /// Parses a path as a person or a model writes it.
    ///
    /// A missing leading `/` is added and `\` is read as `/`. Empty segments, `.` and a trailing
    /// `/` are dropped. Nothing is trimmed or Unicode-normalised.
    pub fn parse(text: &str) -> Result<Self> {
        let first = text.split(['/', '\\']).find(|segment| !matches!(*segment, "" | "."));
        let parsed = if text.starts_with('~') || first == Some("~") {
            Err("Path traversal not allowed: '~' is not expanded. Give a path from /")
        } else {
            Self::normalize(text)
        };
        parsed.map_err(|why| Error::invalid_path(text, why))
    }

    /// Accepts only text that is already a normalised path, such as a key read from a store.
    ///
    /// [`parse`](Self::parse) would turn the key `/a\b` into the name of a different file, and would take a
    /// directory named `~` for a mistake.
    pub fn parse_exact(text: &str) -> Result<Self> {
        match Self::normalize(text).map_err(|why| Error::invalid_path(text, why))? {
            path if path == text => Ok(path),
            _ => {
                Err(Error::invalid_path(text, "the name has a backslash, or an empty or '.' part"))
            }
        }
    }

    fn normalize(text: &str) -> Result<Self, &'static str> {
        if matches!(text.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic()) {
            return Err("drive letters are not supported. Give a path from /");
        }
        let mut path = String::with_capacity(text.len().min(Self::MAX_BYTES) + 1);
        let mut bytes = 0;
        for segment in text.split(['/', '\\']) {
            let length = unescaped(segment).map_or(segment.len(), |name| name.len());
            match segment {
                "" | "." => continue,
                ".." => return Err("Path traversal not allowed: write the path without '..'"),
                _ if length > Self::MAX_SEGMENT_BYTES => {
                    return Err("a name is longer than 255 bytes");
                }
                _ if segment.contains(char::is_control) => {
                    return Err("a name has a control character");
                }
                _ => path.extend(["/", segment]),
            }
            bytes += 1 + length;
            if bytes > Self::MAX_BYTES {
                return Err("the path is longer than 800 bytes");
            }
        }
        Ok(if path.is_empty() { Self::root() } else { Self(path.into()) })
    }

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
        if !text.contains(is_stand_in) {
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

    /// The path as text. Only the root ends in `/`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `/`.
    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// The last segment, which is empty for the root.
    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(_, name)| name)
    }

    /// The segments, from the top.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    /// The directory that holds this path, or `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        match self.0.rsplit_once('/')? {
            (_, "") => None,
            ("", _) => Some(Self::root()),
            (parent, _) => Some(Self(parent.into())),
        }
    }

    /// The directories above this path, nearest first, without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent).filter(|path| !path.is_root())
    }

    /// The path with a trailing `/`: what every path beneath it starts with.
    pub fn dir_prefix(&self) -> String {
        if self.is_root() { "/".to_owned() } else { [self.as_str(), "/"].concat() }
    }

    /// Appends a normalised relative path, such as a name read from a directory.
    pub fn join(&self, relative: &str) -> Result<Self> {
        match relative {
            "" => Ok(self.clone()),
            _ if self.is_root() => Self::parse_exact(&["/", relative].concat()),
            _ => Self::parse_exact(&[self.as_str(), "/", relative].concat()),
        }
    }

    /// The part of this path below `base`, on whole segments. It is empty for `base` itself.
    pub fn relative_to(&self, base: &Self) -> Option<&str> {
        match self.0.strip_prefix(base.as_str())? {
            rest if rest.is_empty() || base.is_root() => Some(rest),
            rest => rest.strip_prefix('/'),
        }
    }

    /// Whether this path is `base` or lies beneath it.
    pub fn starts_with(&self, base: &Self) -> bool {
        self.relative_to(base).is_some()
    }

    /// Moves this path from under `from` to under `to`.
    ///
    /// Fails if it is not under `from`, or if the result is not a valid path.
    pub fn rebase(&self, from: &Self, to: &Self) -> Result<Self> {
        match self.relative_to(from) {
            Some(_) if from == to => Ok(self.clone()),
            Some(relative) => to.join(relative),
            None => Err(Error::new(ErrorKind::InvalidPath, format!("not under {from}")).at(self)),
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
fn unescaped(segment: &str) -> Option<Vec<u8>> {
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

impl FromStr for VirtualPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for VirtualPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for VirtualPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl AsRef<str> for VirtualPath {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for VirtualPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for VirtualPath {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl Serialize for VirtualPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for VirtualPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse_exact(&text).or_else(|_| Self::parse(&text)).map_err(de::Error::custom)
    }
}
