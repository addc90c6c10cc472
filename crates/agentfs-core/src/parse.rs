//! Making a path from text (rules P1 and P2).

use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use crate::{Error, ErrorKind, Result, VirtualPath, escape::unescaped};

impl VirtualPath {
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
        parsed.map_err(|why| invalid(text, why))
    }

    /// Accepts only text that is already a normalised path, such as a key read from a store.
    ///
    /// [`parse`](Self::parse) would turn the key `/a\b` into the name of a different file, and would take a
    /// directory named `~` for a mistake.
    pub fn parse_exact(text: &str) -> Result<Self> {
        if is_plainly_exact(text.as_bytes()) {
            return Ok(Self(text.into()));
        }
        match Self::normalize(text).map_err(|why| invalid(text, why))? {
            path if path == text => Ok(path),
            _ => Err(invalid(text, "the name has a backslash, or an empty or '.' part")),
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

    /// Appends a normalised relative path, such as a name read from a directory.
    pub fn join(&self, relative: &str) -> Result<Self> {
        match relative {
            "" => Ok(self.clone()),
            _ if self.is_root() => Self::parse_exact(&["/", relative].concat()),
            _ => Self::parse_exact(&[self.as_str(), "/", relative].concat()),
        }
    }

    /// Moves this path from under `from` to under `to`.
    ///
    /// Fails if it is not under `from`, or if the result is not a valid path.
    pub fn rebase(&self, from: &Self, to: &Self) -> Result<Self> {
        match self.relative_to(from) {
            Some(_) if from == to => Ok(self.clone()),
            Some("") => Ok(to.clone()),
            // Its names are valid already, so only its length could fail.
            Some(relative) if to.0.len() + relative.len() < Self::MAX_BYTES => {
                let dir = if to.is_root() { "" } else { to.as_str() };
                Ok(Self([dir, "/", relative].concat().into()))
            }
            Some(relative) => to.join(relative),
            None => Err(Error::new(ErrorKind::InvalidPath, format!("not under {from}")).at(self)),
        }
    }
}

/// Nearly every path is short and in ASCII, and a program's every call makes several.
fn is_plainly_exact(text: &[u8]) -> bool {
    let [b'/', names @ ..] = text else { return false };
    text.len() <= VirtualPath::MAX_SEGMENT_BYTES
        && names.iter().all(|byte| matches!(byte, b' '..=b'~') && *byte != b'\\')
        && names.split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."))
}

fn invalid(text: &str, why: &str) -> Error {
    let shown: String = text.chars().take(200).collect();
    let more = if shown.len() < text.len() { "…" } else { "" };
    Error::new(ErrorKind::InvalidPath, format!("invalid path {shown:?}{more}: {why}"))
}

impl FromStr for VirtualPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl<'de> Deserialize<'de> for VirtualPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse_exact(&text).or_else(|_| Self::parse(&text)).map_err(de::Error::custom)
    }
}
