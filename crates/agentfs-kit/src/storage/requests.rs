//! What the adapter and a store say to each other.

use std::{
    ops::Range,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use agentfs_core::{Bytes, Capabilities, Entry, Precondition, Skipped, Version, VirtualPath};

use crate::Signature;

/// What a [`Storage`](crate::Storage) does beyond the minimum.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Features {
    /// What the backend declares. The default is [`Capabilities::standard`].
    ///
    /// With [`AtomicTree`](agentfs_core::Capability::AtomicTree), `put` itself must refuse to
    /// create a file over a directory or beneath a file. Without it, the adapter checks first.
    pub capabilities: Capabilities,
    /// Listings come in the byte order of their paths, so a capped search can stop early.
    pub sorted: bool,
    /// The store keeps [`Put::signature`].
    pub signatures: bool,
    /// The most files in one `get_many` or `put_many`, which must fit in one timeout. The default
    /// is 512.
    pub batch_files: usize,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            capabilities: Capabilities::standard(),
            sorted: false,
            signatures: false,
            batch_files: 512,
        }
    }
}

impl Features {
    /// The minimum.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`capabilities`](field@Self::capabilities).
    #[must_use]
    pub fn capabilities(self, capabilities: Capabilities) -> Self {
        Self { capabilities, ..self }
    }

    /// Sets [`sorted`](field@Self::sorted).
    #[must_use]
    pub fn sorted(self, sorted: bool) -> Self {
        Self { sorted, ..self }
    }

    /// Sets [`signatures`](field@Self::signatures).
    #[must_use]
    pub fn signatures(self, signatures: bool) -> Self {
        Self { signatures, ..self }
    }

    /// Sets [`batch_files`](field@Self::batch_files).
    #[must_use]
    pub fn batch_files(self, batch_files: usize) -> Self {
        Self { batch_files, ..self }
    }
}

/// A request for one file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Get {
    /// The file.
    pub path: VirtualPath,
    /// A file of more bytes than this will be refused for its size, so its bytes may be left out.
    pub max_bytes: u64,
    /// The file as a listing has just shown it. A cached copy of that version may answer.
    pub listed: Option<Entry>,
}

impl Get {
    /// A request for the file as it is now.
    pub fn new(path: VirtualPath, max_bytes: u64) -> Self {
        Self { path, max_bytes, listed: None }
    }
}

/// A request to store one file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Put {
    /// The file.
    pub path: VirtualPath,
    /// Its new bytes.
    pub bytes: Bytes,
    /// What must be true of it first. See [`Precondition::check`].
    pub precondition: Precondition,
    /// A random version that no other write has.
    pub version: Version,
    /// The time of the write, in whole microseconds.
    pub time: SystemTime,
    /// The signature of the bytes, if the store keeps signatures and the file has one.
    pub signature: Option<Signature>,
}

impl Put {
    /// A write with a fresh version, the time now, and no signature.
    pub fn new(path: VirtualPath, bytes: Bytes, precondition: Precondition) -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            path,
            bytes,
            precondition,
            version: Version::new(uuid::Uuid::new_v4().simple().to_string()),
            time: UNIX_EPOCH + Duration::new(now.as_secs(), now.subsec_micros() * 1000),
            signature: None,
        }
    }

    /// The file as this write leaves it, without a creation time.
    pub fn entry(&self) -> Entry {
        Entry::file(self.path.clone(), self.bytes.len() as u64, self.version.clone())
            .modified(self.time)
    }
}

/// What a store knows of a write whose reply was lost.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It applied, and gave the file this version.
    Applied(Version),
    /// It surely has not applied, though it may still be on its way.
    NotApplied,
    /// It may have applied, and been overwritten since.
    Unknown,
}

/// A request for one page of a listing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scan {
    /// The directory. Every path beneath it starts with its [`VirtualPath::dir_prefix`].
    pub dir: VirtualPath,
    /// The [`Page::next`] of the page before.
    pub after: Option<String>,
    /// About how many entries are wanted. A page may have more or fewer.
    pub limit: usize,
    /// A hint: a file whose path lacks this text may be left out.
    pub containing: Option<String>,
}

impl Scan {
    /// A request for the first page.
    pub fn new(dir: VirtualPath, limit: usize) -> Self {
        Self { dir, after: None, limit, containing: None }
    }

    /// For a store ordered by path, whose page token is the last path listed: the paths to come.
    pub fn range(&self) -> Range<String> {
        let prefix = self.dir.dir_prefix();
        let end = successor(&prefix);
        self.after.as_deref().map_or(prefix, successor).min(end.clone())..end
    }

    /// As [`range`](Self::range), for [`Storage::children`](crate::Storage::children).
    pub fn children_range(&self) -> Range<String> {
        let prefix = self.dir.dir_prefix();
        // No name has a NUL, and some stores cannot be asked about one.
        let after = self.after.as_deref().and_then(|after| after.split('\0').next());
        let start = match after.filter(|after| !after.is_empty()) {
            Some(after) => successor(&[&prefix, after].concat()),
            None => prefix.clone(),
        };
        let end = successor(&prefix);
        start.min(end.clone())..end
    }

    /// The child of the scanned directory that is, or holds, `file`.
    pub fn child(&self, file: Entry) -> Entry {
        let top = file.path.ancestors().take_while(|dir| *dir != self.dir).last();
        top.map_or(file, Entry::dir)
    }
}

/// The first key after a file, or after all that is beneath a prefix that ends in `/`.
fn successor(key: &str) -> String {
    match key.strip_suffix('/') {
        Some(dir) => [dir, "0"].concat(),
        None => [key, "\u{1}"].concat(),
    }
}

/// One page of a listing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Page {
    /// What was found.
    pub entries: Vec<Entry>,
    /// Keys that are not valid paths, which another program must have written.
    pub skipped: Vec<Skipped>,
    /// The store's own token for the next page, if there may be one.
    pub next: Option<String>,
}

impl Page {
    /// A page with nothing skipped.
    pub fn new(entries: Vec<Entry>, next: Option<String>) -> Self {
        Self { entries, skipped: Vec::new(), next }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.skipped.is_empty()
    }
}

/// One step of a recursive delete.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Swept {
    /// How many files it deleted.
    pub files: u64,
    /// Whether it reached the end.
    pub done: bool,
}

impl Swept {
    /// A step that deleted this many files.
    pub fn new(files: u64, done: bool) -> Self {
        Self { files, done }
    }
}
