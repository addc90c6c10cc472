use std::{borrow::Borrow, fmt, sync::Arc};

use serde::{Serialize, Serializer};

/// An absolute, normalised path in a backend (rules P1, P2 and P6).
///
/// Paths compare by their bytes, and are cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VirtualPath(pub(crate) Arc<str>);

impl VirtualPath {
    /// The most bytes in one segment, which is what common disks allow.
    pub const MAX_SEGMENT_BYTES: usize = 255;
    /// The most bytes in a path. It leaves room for a prefix in a 1,024-byte object key.
    pub const MAX_BYTES: usize = 800;

    /// The path `/`.
    pub fn root() -> Self {
        Self("/".into())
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
