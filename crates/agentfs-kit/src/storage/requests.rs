//! What the adapter and a store say to each other.

use std::{
    ops::Range,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use agentfs_core::{Bytes, Capabilities, Entry, Precondition, Skipped, Version, VirtualPath};

use crate::{Signature, Traffic};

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
    /// [`tally`](crate::Storage::tally) leaves out what is in a directory named
    /// [`RECORDS`](crate::RECORDS). Otherwise it is used only where a namespace has no such files.
    pub tally_skips_records: bool,
    /// The most files in one `get_many` or `put_many`, which must fit in one timeout. The default
    /// is 512.
    pub batch_files: usize,
    /// The most entries in one `delete_many`. The default is 64. A store that deletes any number
    /// atomically should say `usize::MAX`.
    pub batch_deletes: usize,
    /// The queues and the budget that its calls go through. The default is shared with nothing, so
    /// a store that makes many handles should give each a [scope](Traffic::scope) of one.
    pub traffic: Traffic,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            capabilities: Capabilities::standard(),
            sorted: false,
            signatures: false,
            tally_skips_records: false,
            batch_files: 512,
            batch_deletes: 64,
            traffic: Traffic::new(),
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

    /// Sets [`tally_skips_records`](field@Self::tally_skips_records).
    #[must_use]
    pub fn tally_skips_records(self, tally_skips_records: bool) -> Self {
        Self { tally_skips_records, ..self }
    }

    /// Sets [`batch_files`](field@Self::batch_files).
    #[must_use]
    pub fn batch_files(self, batch_files: usize) -> Self {
        Self { batch_files, ..self }
    }

    /// Sets [`batch_deletes`](field@Self::batch_deletes).
    #[must_use]
    pub fn batch_deletes(self, batch_deletes: usize) -> Self {
        Self { batch_deletes, ..self }
    }

    /// Sets [`traffic`](field@Self::traffic).
    #[must_use]
    pub fn traffic(self, traffic: Traffic) -> Self {
        Self { traffic, ..self }
    }
}

/// A request for one file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Get {
    /// The file.
    pub path: VirtualPath,
    /// The bytes of a file that has more than this may be left out, all of them.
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
        let version = Self::fresh_version();
        let time = Self::now();
        Self { path, bytes, precondition, version, time, signature: None }
    }

    pub(crate) fn fresh_version() -> Version {
        Version::new(uuid::Uuid::new_v4().simple().to_string())
    }

    pub(crate) fn now() -> SystemTime {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        UNIX_EPOCH + Duration::new(now.as_secs(), now.subsec_micros() * 1000)
    }

    /// The file as this write leaves it, without a creation time.
    pub fn entry(&self) -> Entry {
        Entry::file(self.path.clone(), self.bytes.len() as u64, self.version.clone())
            .modified(self.time)
    }
}

/// What an append must know of a file, short of its content.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Ends {
    /// The file.
    pub entry: Entry,
    /// Its first [`BYTES`](Self::BYTES) bytes. They may be left out if the last change to the file
    /// was a [`Storage::append`](crate::Storage::append), for which they have been looked at.
    pub first: Vec<u8>,
    /// Its last [`BYTES`](Self::BYTES) bytes.
    pub last: Vec<u8>,
    /// Its signature, if it has one of the present [scheme](Signature::SCHEME).
    pub signature: Option<Vec<u8>>,
}

impl Ends {
    /// How many bytes are wanted from each end.
    pub const BYTES: usize = 8;

    /// Puts the four together.
    pub fn new(entry: Entry, first: Vec<u8>, last: Vec<u8>, signature: Option<Vec<u8>>) -> Self {
        Self { entry, first, last, signature }
    }
}

/// What a store knows of a write whose reply was lost.
#[derive(Debug, Clone, PartialEq, Eq)]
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
    /// A hint to `list`: the directory is to be deleted, so list whatever else would keep it there.
    /// Give stored directories as directories, and links and the like as files.
    pub everything: bool,
    /// A hint to `children`: [`Page::beneath`] is worth a little effort.
    pub wants_beneath: bool,
}

impl Scan {
    /// A request for the first page.
    pub fn new(dir: VirtualPath, limit: usize) -> Self {
        Self { dir, after: None, limit, containing: None, everything: false, wants_beneath: false }
    }

    /// For a store ordered by path, whose page token is the last path listed: the paths to come.
    pub fn range(&self) -> Range<String> {
        let prefix = self.dir.dir_prefix();
        let end = successor(&prefix);
        let start = self.after.as_deref().map_or(prefix, successor);
        start.min(end.clone())..end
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
        // `0` is the character after `/`.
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
    /// Any files inside the subdirectories that `children` came across. Each saves a request when
    /// permissions must know whether a directory holds anything that may be seen.
    pub beneath: Vec<VirtualPath>,
}

impl Page {
    /// A page with nothing skipped.
    pub fn new(entries: Vec<Entry>, next: Option<String>) -> Self {
        Self { entries, next, ..Self::default() }
    }

    /// Adds the child of the scanned directory that is, or holds, `file`.
    pub fn push_child(&mut self, scan: &Scan, file: Entry) {
        let path = file.path.clone();
        let child = scan.child(file);
        if self.entries.last() == Some(&child) {
            return;
        }
        if child.is_dir && scan.wants_beneath {
            self.beneath.push(path);
        }
        self.entries.push(child);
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
