//! An index in memory that is never stale (rule S5).
//!
//! A search still walks the disk, under its own filter and ignore rules. The index only tells it
//! which names it may pass over, and says nothing of a name that it is not sure of. The kernel
//! queues an event before a write returns, and each search first takes all that are queued.
//!
//! It lists only the directories that searches enter, and reads only the files that they open. What is
//! ignored or denied is never touched: closing a database would release this process's locks on it.
//!
//! | Module | Job |
//! |---|---|
//! | `guide` | answers one search |
//! | `builder` | lists directories and reads files, on a thread of its own |
//! | `known` | what is known, and how events take from it |
//! | `sketches` | finds the files that may hold some trigrams |
//! | `watcher`, `event` | the kernel's side |

mod builder;
mod event;
mod guide;
mod known;
mod sketches;
#[cfg_attr(not(target_os = "linux"), path = "no_watcher.rs")]
mod watcher;

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard},
    thread::Thread,
    time::Instant,
};

use agentfs_core::{GrepResult, Result, VirtualPath};
use agentfs_kit::ignores::{GitIndex, Rules};

use crate::parsed::ParseCache;
pub(crate) use guide::{Guide, Wanted};
use known::Known;

/// When a [`Disk`](crate::Disk)'s index is built, and how large it may grow.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct IndexLimits {
    min_files: usize,
    max_bytes: usize,
}

impl Default for IndexLimits {
    fn default() -> Self {
        Self { min_files: 2000, max_bytes: 320 << 20 }
    }
}

impl IndexLimits {
    /// From 2,000 files, and up to 320 MiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many names one search must meet for the index to be begun.
    pub fn min_files(self, min_files: usize) -> Self {
        Self { min_files, ..self }
    }

    /// Sets the most memory that it takes. What does not fit is scanned.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }
}

pub(crate) struct LiveIndex {
    root: Arc<OwnedFd>,
    limits: IndexLimits,
    /// A child that is forked has no builder, and would take the parent's events from it.
    process: u32,
    /// It is `None` until the index is begun.
    state: Mutex<Option<Upkeep>>,
    /// By their text, and weighed by it. A compiled rule is some hundred times as large.
    pub(crate) ignore_rules: ParseCache<Rules>,
    pub(crate) git_indexes: ParseCache<GitIndex>,
}

/// Directories to list, each with the files to read in it. Each comes before those beneath it.
type Backlog = BTreeMap<VirtualPath, BTreeSet<Box<str>>>;

struct Upkeep {
    known: Known,
    queue: Backlog,

    /// Whether there has been a search since the builder last had nothing to do.
    has_been_searched: bool,
    last_sweep: Instant,
    builder: Thread,
}

impl LiveIndex {
    pub(crate) fn new(root: Arc<OwnedFd>, limits: IndexLimits) -> Self {
        let ignore_rules = ParseCache::new(64 << 10);
        let git_indexes = ParseCache::new(32 << 20);
        let process = std::process::id();
        let state = Mutex::new(None);
        Self { root, limits, process, state, ignore_rules, git_indexes }
    }

    /// Runs a `grep`, and runs it again if a file that it ruled out turns out to have a new hard link.
    /// After `cp -al` and a write to the copy, the match in the copy is the only sign of that.
    pub(crate) fn search(&self, grep: impl Fn() -> Result<GrepResult>) -> Result<GrepResult> {
        let Some(doubts) = self.with(|state| state.known.doubts) else { return grep() };
        let found = grep()?;
        let paths = found.files.iter().map(|file| &file.path);
        let new = self.with(|state| Vec::from_iter(paths.filter(|it| !state.known.has_sketch(it))));
        let new = new.into_iter().flatten();
        let linked = new.filter_map(|path| known::inode_if_linked(&self.root, path)).collect();
        let doubts_now = self.with(|state| {
            state.known.doubt_linked(&linked);
            state.known.doubts
        });
        if doubts_now == Some(doubts) || found.gaps.timed_out { Ok(found) } else { grep() }
    }

    /// Gives `None` if the index cannot be trusted, as after a panic. Searches then scan.
    fn lock(&self) -> Option<MutexGuard<'_, Option<Upkeep>>> {
        if self.process != std::process::id() {
            return None;
        }
        self.state.lock().ok()
    }

    /// Gives `None` if there is no index.
    fn with<T>(&self, work: impl FnOnce(&mut Upkeep) -> T) -> Option<T> {
        self.lock()?.as_mut().map(work)
    }
}

agentfs_kit::debug_only!(LiveIndex { limits });
