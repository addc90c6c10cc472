use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, ErrorKind, Result};

/// An absolute, normalised path in a backend (rules P1 and P2).
///
/// Paths compare by their bytes, and are cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VirtualPath(Arc<str>);

impl VirtualPath {
    /// The most bytes in one segment, which is what common disks allow.
    pub const MAX_SEGMENT_BYTES: usize = 255;
    /// The most bytes in a path. It leaves room for a prefix in a 1,024-byte object key.
    pub const MAX_BYTES: usize = 800;

    /// The path `/`.
    pub fn root() -> Self {
        Self("/".into())
    }

    /// Parses a path as a person or a model writes it.
    ///
    /// A missing leading `/` is added and `\` is read as `/`. Empty segments, `.` and a trailing
    /// `/` are dropped. Nothing is trimmed or Unicode-normalised.
    pub fn parse(text: &str) -> Result<Self> {
        Self::normalize(text).map_err(|why| Error::invalid_path(text, why))
    }

    /// Accepts only text that is already a normalised path, such as a key read from a store.
    ///
    /// [`parse`](Self::parse) would turn the key `/a\b` into the name of a different file.
    pub fn parse_exact(text: &str) -> Result<Self> {
        match Self::parse(text)? {
            path if path == text => Ok(path),
            _ => {
                Err(Error::invalid_path(text, "the name has a backslash, or an empty or '.' part"))
            }
        }
    }

    fn normalize(text: &str) -> Result<Self, &'static str> {
        const HOME: &str = "Path traversal not allowed: '~' is not expanded. Give a path from /";
        if text.starts_with('~') {
            return Err(HOME);
        }
        if matches!(text.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic()) {
            return Err("drive letters are not supported. Give a path from /");
        }
        let mut path = String::with_capacity(text.len().min(Self::MAX_BYTES) + 1);
        for segment in text.split(['/', '\\']) {
            match segment {
                "" | "." => continue,
                ".." => return Err("Path traversal not allowed: write the path without '..'"),
                "~" if path.is_empty() => return Err(HOME),
                _ if segment.len() > Self::MAX_SEGMENT_BYTES => {
                    return Err("a name is longer than 255 bytes");
                }
                _ if segment.contains(char::is_control) => {
                    return Err("a name has a control character");
                }
                _ => path.extend(["/", segment]),
            }
            if path.len() > Self::MAX_BYTES {
                return Err("the path is longer than 800 bytes");
            }
        }
        Ok(if path.is_empty() { Self::root() } else { Self(path.into()) })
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
        Self::parse(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> VirtualPath {
        VirtualPath::parse(text).unwrap()
    }

    #[test]
    fn p1_parsing_normalises_separators_and_nothing_else() {
        for (text, parsed) in [
            ("", "/"),
            (".", "/"),
            ("a/b", "/a/b"),
            (r"\a\.\b\", "/a/b"),
            ("//a///b/", "/a/b"),
            ("/ a /B ", "/ a /B "),
            ("/cafe\u{301}", "/cafe\u{301}"),
        ] {
            assert_eq!(path(text), parsed);
        }
    }

    #[test]
    fn p2_traversal_is_refused() {
        for text in ["..", "/a/../b", r"a\..\b", "~", "~root/x", "/~/x", "./~/x"] {
            let error = VirtualPath::parse(text).unwrap_err();
            assert!(error.to_string().contains("Path traversal not allowed"), "{text}: {error}");
        }
    }

    #[test]
    fn p2_limits_are_exact() {
        let name = "n".repeat(255);
        let longest = format!("/{name}/{name}/{name}/{}", "n".repeat(31));
        assert_eq!(path(&longest).as_str().len(), 800);
        for text in [&format!("{longest}n"), &format!("{name}n"), "C:/x", "/a\0", "/a\nb"] {
            assert_eq!(VirtualPath::parse(text).unwrap_err().kind(), ErrorKind::InvalidPath);
        }
    }

    #[test]
    fn p2_odd_names_are_ordinary() {
        for text in ["/[...slug]", "/a..b", "/~$x.docx", "/a/~", "/...", "/C:"] {
            assert_eq!(path(text), text);
        }
    }

    #[test]
    fn p4_an_invalid_path_is_quoted_briefly() {
        let error = VirtualPath::parse(&"\u{1b}".repeat(1 << 20)).unwrap_err().to_string();
        assert!(error.len() < 2000 && !error.contains('\u{1b}'));
    }

    #[test]
    fn prefixes_are_whole_segments() {
        assert_eq!(path("/a/b/c").relative_to(&path("/a")), Some("b/c"));
        assert_eq!(path("/a").relative_to(&path("/")), Some("a"));
        assert_eq!(path("/a").relative_to(&path("/a")), Some(""));
        assert_eq!(path("/ab").relative_to(&path("/a")), None);
        assert_eq!(path("/a/b/c").ancestors().collect::<Vec<_>>(), ["/a/b", "/a"]);
    }

    #[test]
    fn join_refuses_a_name_that_would_mean_another_file() {
        assert!(path("/a").join(r"b\c").is_err());
    }
}
