use std::{fmt, sync::Arc, time::SystemTime};

use derive_setters::Setters;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{CallContext, Skipped, VirtualPath};

/// Names one state of one file. It is opaque: compare it, or pass it back in a precondition.
///
/// It does not repeat for different content, even after the file is deleted and created again.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Version(Arc<str>);

impl Version {
    /// Wraps a backend's own token.
    pub fn new(token: impl Into<Arc<str>>) -> Self {
        Self(token.into())
    }

    /// The token.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}

/// A file or a directory.
///
/// Most backends do not store directories, so a directory has no size, time or version on any.
#[derive(Debug, Clone, PartialEq, Eq, Setters)]
#[setters(strip_option, generate = false)]
#[non_exhaustive]
pub struct Entry {
    /// The whole path.
    pub path: VirtualPath,
    /// Whether it is a directory.
    pub is_dir: bool,
    /// The size in bytes.
    pub size: u64,
    /// When the file last changed.
    #[setters(generate)]
    pub modified: Option<SystemTime>,
    /// When the file was first written.
    #[setters(generate)]
    pub created: Option<SystemTime>,
    /// The file's version.
    pub version: Option<Version>,
}

impl Entry {
    /// A file.
    pub fn file(path: VirtualPath, size: u64, version: Version) -> Self {
        Self { is_dir: false, size, version: Some(version), ..Self::dir(path) }
    }

    /// A directory.
    pub fn dir(path: VirtualPath) -> Self {
        Self { path, is_dir: true, size: 0, modified: None, created: None, version: None }
    }

    /// The name, with `/` after a directory's. Listings are in the byte order of this.
    pub fn listed_name(&self) -> String {
        [self.path.name(), if self.is_dir { "/" } else { "" }].concat()
    }
}

/// Shows the path, with `/` after a directory's.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_dir { f.pad(&self.path.dir_prefix()) } else { f.pad(self.path.as_str()) }
    }
}

/// Options of [`Backend::stat`](crate::Backend::stat).
#[derive(Debug, Clone, Default, Setters)]
#[non_exhaustive]
pub struct StatOptions {
    /// What travels with the call.
    pub context: CallContext,
}

/// Options of [`Backend::ls`](crate::Backend::ls).
#[derive(Debug, Clone, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct LsOptions {
    /// Start after this [listed name](Entry::listed_name): the [`Listing::next`] of the last page.
    #[setters(into)]
    pub after: Option<String>,
    /// The most entries to return; 0 counts as 1. The default is all of them.
    pub limit: Option<usize>,
    /// What travels with the call.
    pub context: CallContext,
}

/// One page of a directory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// The direct children, in order.
    pub entries: Vec<Entry>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
    /// Children that cannot be shown, such as a name that is not UTF-8.
    pub skipped: Vec<Skipped>,
    /// The names of subdirectories that are known to hold a file which the call's filter admits.
    ///
    /// It is only a hint, given where it comes cheaply. Permissions need not look inside these.
    pub occupied: Vec<String>,
}

constructor!(StatOptions, LsOptions, Listing);
