//! Where extracted text is kept (rule I4). The layout is in `docs/formats.md`.
//!
//! An entry is only ever looked for under the path and the version that the caller has just been
//! shown. So it is never stale, and tells nothing of a file that the caller cannot read. A cache that
//! fails only costs time.

use std::{
    collections::{HashMap, HashSet},
    slice,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use agentfs_core::{
    Backend, DeleteOptions, DownloadOptions, Entry, ErrorKind, GlobOptions, GrepMode, GrepOptions,
    LsOptions, Result, Upload, UploadOptions, Version, VirtualPath,
};
use parking_lot::Mutex;

use crate::{
    limits::Limits,
    view::{Extracted, Kind, Unreadable, View},
};

/// The top directory. Another format has another, so releases can share a cache.
const FORMAT: &str = "/1";
/// Raise it when a change gives some document another text.
const EXTRACTOR: u64 = 1;
/// So that an entry's path fits in an object's key.
const MAX_DEPTH: usize = 32;
/// A document may have been slow only because the machine was busy.
const RETRY_SLOW_AFTER: Duration = Duration::from_secs(60 * 60);
/// An entry whose document was not found is removed only once it is this old.
const SWEEP_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// The most entries that one search removes.
const MAX_SWEPT: usize = 100;
const EMPTY_SEARCHES_TO_A_SWEEP: usize = 20;

/// What an entry's name ends with, so that a listing tells all but the text.
const ENDINGS: [(&str, Extracted<Kind>); 11] = [
    ("whole", Ok(Kind::Whole)),
    ("partial", Ok(Kind::Partial)),
    ("plain", Ok(Kind::Plain)),
    ("scanned", Err(Unreadable::Scanned)),
    ("encrypted", Err(Unreadable::Encrypted)),
    ("broken", Err(Unreadable::Broken)),
    ("format", Err(Unreadable::OtherFormat)),
    ("expands", Err(Unreadable::ExpandsTooFar)),
    ("complex", Err(Unreadable::TooComplex)),
    ("long", Err(Unreadable::TooMuchText)),
    ("slow", Err(Unreadable::TooSlow)),
];

/// Names one version of one document, as one extractor reads it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(crate) u128);

/// What the cache has of a document.
#[derive(Debug, Clone)]
pub(crate) struct CacheEntry {
    file: Entry,
    pub(crate) kind: Extracted<Kind>,
    /// Whether its text matches, if a search has been made that can tell.
    pub(crate) matches: Option<bool>,
}

#[derive(Debug)]
pub(crate) struct Cache {
    store: Arc<dyn Backend>,
    limits: Limits,
    /// The entries of the last listing. See [`Cache::search`].
    seen: Mutex<HashMap<Key, Option<Version>>>,
    empty_searches: AtomicUsize,
}

impl Cache {
    pub(crate) fn new(store: Arc<dyn Backend>, limits: Limits) -> Self {
        Self { store, limits, seen: Mutex::default(), empty_searches: AtomicUsize::new(0) }
    }

    pub(crate) fn key(&self, document: &Entry) -> Option<Key> {
        let Limits { timeout, max_expanded_bytes, max_text_bytes, .. } = self.limits;
        let mut hasher = blake3::Hasher::new();
        for number in
            [EXTRACTOR, timeout.as_secs(), max_expanded_bytes, max_text_bytes, document.size]
        {
            hasher.update(&number.to_le_bytes());
        }
        hasher.update(document.path.as_str().as_bytes()).update(b"\0");
        hasher.update(document.version.as_ref()?.as_str().as_bytes());
        Some(Key(u128::from_be_bytes(*hasher.finalize().as_bytes().first_chunk()?)))
    }

    pub(crate) async fn get(&self, document: &Entry) -> Option<Extracted<View>> {
        let key = self.key(document)?;
        let listing = logged(self.store.ls(&dir_of(&document.path)?, LsOptions::new()).await)?;
        let (_, entry) =
            listing.entries.into_iter().filter_map(parse_entry).find(|it| it.0 == key)?;
        self.open(&entry).await
    }

    pub(crate) async fn open(&self, entry: &CacheEntry) -> Option<Extracted<View>> {
        let kind = match entry.kind {
            Ok(kind) => kind,
            Err(why) => return Some(Err(why)),
        };
        let path = slice::from_ref(&entry.file.path);
        let file = logged(self.store.download(path, DownloadOptions::new()).await.pop()?)?;
        Some(Ok(View { text: String::from_utf8(file.bytes.into()).ok()?, kind }))
    }

    /// It takes the place of the document's other versions.
    pub(crate) async fn put(&self, document: &Entry, view: &Extracted<View>) -> Option<()> {
        let kind = view.as_ref().map(|view| view.kind).map_err(|why| *why);
        let (ending, _) = ENDINGS.iter().find(|(_, it)| *it == kind)?;
        let name = format!("{:032x}.{ending}", self.key(document)?.0);
        let path = dir_of(&document.path)?.join(&name).ok()?;
        let text = view.as_ref().map(|view| view.text.clone()).unwrap_or_default();
        self.forget(&document.path).await;
        let upload = self.store.upload(vec![Upload::new(path, text)], UploadOptions::new());
        logged(upload.await.pop()?).map(drop)
    }

    /// Drops the text of the document at `path`, or of all those beneath it.
    pub(crate) async fn forget(&self, path: &VirtualPath) {
        if let Some(dir) = dir_of(path) {
            logged(self.store.delete(&dir, DeleteOptions::new()).await);
        }
    }

    /// What it has at or beneath `root`, and which of that matches.
    ///
    /// The search passes over an entry that is missing as it does one with no match, and others add
    /// and remove entries meanwhile. So "no match" is believed only of an entry that was listed both
    /// before and after. The listing from the last search usually serves as the one before.
    pub(crate) async fn search(
        &self,
        root: &VirtualPath,
        wanted: &[Option<Key>],
        options: &GrepOptions,
    ) -> HashMap<Key, CacheEntry> {
        let Some(dir) = dir_of(root) else { return HashMap::new() };
        let mut before = std::mem::take(&mut *self.seen.lock());
        if !wanted.iter().flatten().all(|key| before.contains_key(key)) {
            before = versions(&self.list(&dir, options).await);
        }
        let matching = self.matching(&dir, options).await;
        let mut after = self.list(&dir, options).await;
        for (key, entry) in &mut after {
            if before.get(key) == Some(&entry.file.version) {
                entry.matches = matching.as_ref().map(|paths| paths.contains(&entry.file.path));
            }
        }
        *self.seen.lock() = versions(&after);
        after
    }

    /// Removes some of these entries, whose documents were not found. They may only be hidden from
    /// this search, so the new ones stay.
    pub(crate) async fn sweep(&self, orphans: HashMap<Key, CacheEntry>) {
        let old = orphans.into_values().filter(|entry| is_older(&entry.file, SWEEP_AFTER));
        for entry in Vec::from_iter(old.take(MAX_SWEPT)) {
            logged(self.store.delete(&entry.file.path, DeleteOptions::new()).await);
        }
    }

    /// Sweeps a directory that has no document left. Most never had one, so it seldom looks.
    pub(crate) async fn sweep_now_and_then(&self, root: &VirtualPath, search: &GrepOptions) {
        let earlier_searches = self.empty_searches.fetch_add(1, Ordering::Relaxed);
        if earlier_searches.is_multiple_of(EMPTY_SEARCHES_TO_A_SWEEP)
            && let Some(dir) = dir_of(root)
        {
            self.sweep(self.list(&dir, search).await).await;
        }
    }

    async fn list(&self, dir: &VirtualPath, search: &GrepOptions) -> HashMap<Key, CacheEntry> {
        let mut options = GlobOptions::all();
        options.deadline = search.deadline;
        let found = logged(self.store.glob(dir, options).await).unwrap_or_default();
        found.files.into_iter().filter_map(parse_entry).collect()
    }

    /// `None` if that cannot be told of every entry.
    async fn matching(
        &self,
        dir: &VirtualPath,
        search: &GrepOptions,
    ) -> Option<HashSet<VirtualPath>> {
        let mut options = GrepOptions::new(&search.pattern)
            .regex(search.regex)
            .ignore_case(search.ignore_case)
            .mode(GrepMode::Files)
            .include_ignored(true);
        options.deadline = search.deadline;
        let found = logged(self.store.grep(dir, options).await)?;
        (!found.gaps.is_partial()).then(|| found.files.into_iter().map(|file| file.path).collect())
    }
}

/// The cache mirrors the tree, so that a search or a delete of a directory has one place to go to.
/// Hashes keep the names private, and short.
fn dir_of(path: &VirtualPath) -> Option<VirtualPath> {
    let mut dir = FORMAT.to_owned();
    for name in path.as_str().splitn(MAX_DEPTH, '/').filter(|name| !name.is_empty()) {
        dir.push('/');
        dir.push_str(&blake3::hash(name.as_bytes()).to_hex()[..16]);
    }
    VirtualPath::parse(&dir).ok()
}

/// What the name of a file in the cache says. A failure for being too slow counts only for a while.
fn parse_entry(file: Entry) -> Option<(Key, CacheEntry)> {
    let (key, ending) = file.path.name().split_once('.')?;
    let key = Key(u128::from_str_radix(key, 16).ok()?);
    let (_, kind) = *ENDINGS.iter().find(|(it, _)| *it == ending)?;
    let has_expired = kind == Err(Unreadable::TooSlow) && is_older(&file, RETRY_SLOW_AFTER);
    (!has_expired).then_some((key, CacheEntry { file, kind, matches: None }))
}

fn versions(entries: &HashMap<Key, CacheEntry>) -> HashMap<Key, Option<Version>> {
    entries.iter().map(|(key, entry)| (*key, entry.file.version.clone())).collect()
}

fn is_older(file: &Entry, age: Duration) -> bool {
    file.modified.and_then(|time| time.elapsed().ok()).is_some_and(|elapsed| elapsed > age)
}

/// Takes a failure of the cache for a miss, and logs it unless it is only a missing entry.
fn logged<T>(answer: Result<T>) -> Option<T> {
    match answer {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::warn!(
                "the cache of documents failed, so they are read afresh: {}",
                error.message()
            );
            None
        }
        answer => answer.ok(),
    }
}
