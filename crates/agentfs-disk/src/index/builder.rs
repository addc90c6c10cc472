//! The thread that adds to the index. It never holds the lock while it reads a file.

use std::{
    collections::{BTreeSet, HashSet},
    fs::File,
    io::Read,
    os::fd::OwnedFd,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

use agentfs_core::VirtualPath;
use agentfs_kit::Sketch;
use rustix::fs::{FileType, Stat};

use super::{
    Backlog, LiveIndex, Upkeep,
    known::{self, Known, Look, Stamp},
    watcher,
};
use crate::dir;

/// The kernel's queue holds 16,384 events by default, so it is emptied between searches too.
const PAUSE: Duration = Duration::from_millis(250);
/// After a search, each file's stamp is looked at if that has not been done for this long. It finds
/// most writes that have no event, such as one by a new hard link to a file that has no watch.
const SWEEP_TIME: Duration = Duration::from_secs(30);
/// A file's times move in steps, so a recent stamp could outlast another write.
const SETTLING_SECONDS: i64 = 2;
const MAX_FILE_BYTES: i64 = 32 << 20;
const BATCH_FILES: usize = 32;

impl LiveIndex {
    /// Takes what a search found the index to be unsure of, among `names_met` names.
    pub(super) fn ask_for(self: &Arc<Self>, unsure: Backlog, names_met: usize) {
        let Some(mut state) = self.lock() else { return };
        if state.is_none() && names_met >= self.limits.min_files {
            *state = self.begin();
        }
        let Some(state) = state.as_mut() else { return };

        state.has_been_searched = true;
        for (dir, mut names) in unsure {
            state.queue.entry(dir).or_default().append(&mut names);
        }
        state.builder.unpark();
    }

    fn begin(self: &Arc<Self>) -> Option<Upkeep> {
        let known = Known::new(self.limits.max_bytes)?;
        let index = Arc::downgrade(self);
        let builder =
            thread::Builder::new().name("agentfs-index".into()).spawn(move || work(&index));
        let builder = builder.ok()?.thread().clone();
        let last_sweep = Instant::now();
        Some(Upkeep { known, queue: Backlog::new(), has_been_searched: false, last_sweep, builder })
    }

    fn next_job(&self) -> Option<Job> {
        self.with(|state| {
            state.known.catch_up(&self.root);
            if let Some((dir, names)) = state.queue.pop_first() {
                return Some(Job::Learn(dir, names));
            }
            let is_due = state.last_sweep.elapsed() >= SWEEP_TIME;
            let has_been_searched = std::mem::take(&mut state.has_been_searched);
            if !has_been_searched || !is_due {
                return None;
            }
            state.last_sweep = Instant::now();
            Some(Job::Sweep(state.known.dirs.keys().cloned().collect()))
        })?
    }

    /// Lists a directory into the index, and looks at those of its files that are due. A failure
    /// gives `None` and is not told, since a search scans what is not indexed, and tells of what it
    /// cannot read.
    fn look_at(
        &self,
        path: &VirtualPath,
        is_due: impl Fn(&str, &known::File) -> bool,
    ) -> Option<()> {
        // A network file system may hang, so it is ruled out before the lock is taken.
        watcher::open_local(&self.root, path)?;
        let (handle, files) = self.with(|Upkeep { known, .. }| {
            known.catch_up(&self.root);
            let handle = known.list(&self.root, path)?;
            let due = known.dirs.get(path)?.files.iter().filter(|(name, file)| is_due(name, file));
            let due = due.map(|(name, file)| (name.clone(), file.stamp.map(|it| (file.inode, it))));
            Some((handle, Vec::from_iter(due)))
        })??;
        let mut reader = Sketcher {
            index: self,
            path,
            dir: &handle,
            buffer: Vec::new(),
            linked: HashSet::new(),
        };
        for batch in files.chunks(BATCH_FILES) {
            let looks = batch.iter().map(|(name, seen)| reader.look(name, *seen));
            let looks = Vec::from_iter(looks);
            self.with(|state| {
                for ((name, _), look) in batch.iter().zip(looks) {
                    state.known.learn(path, name, look);
                }
            })?;
        }
        self.with(|Upkeep { known, .. }| {
            known.doubt_linked(&reader.linked);
            known.dirs.get_mut(path).map(|dir| dir.count_files())
        })?
    }
}

enum Job {
    Learn(VirtualPath, BTreeSet<Box<str>>),
    Sweep(Vec<VirtualPath>),
}

/// It ends when the disk has been dropped.
fn work(weak: &Weak<LiveIndex>) {
    while let Some(index) = weak.upgrade() {
        match index.next_job() {
            Some(Job::Learn(dir, names)) => {
                index.look_at(&dir, |name, file| !file.is_current && names.contains(name));
            }
            Some(Job::Sweep(dirs)) => {
                for dir in dirs {
                    index.look_at(&dir, |_, file| file.is_current);
                }
            }
            None => {
                drop(index);
                thread::park_timeout(PAUSE);
            }
        }
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between systems")]
fn stamp_of(stat: &Stat) -> Stamp {
    (stat.st_size as i64, stat.st_ctime as i64, stat.st_ctime_nsec as i64)
}

struct Sketcher<'a> {
    index: &'a LiveIndex,
    path: &'a VirtualPath,
    dir: &'a OwnedFd,
    buffer: Vec<u8>,
    /// The inodes that it has found to have several names.
    linked: HashSet<u64>,
}

impl Sketcher<'_> {
    fn look(&mut self, name: &str, seen: Option<(u64, Stamp)>) -> Look {
        let now = || {
            dir::stat(self.dir, VirtualPath::unescape_os(name))
                .ok()
                .flatten()
                .map(|it| (it.st_ino, stamp_of(&it)))
        };
        if seen.is_some() && seen == now() {
            return Look::Unchanged;
        }
        self.read(name).unwrap_or(Look::Read { inode: 0, stamp: None, sketches: None })
    }

    fn read(&mut self, name: &str) -> Option<Look> {
        let file = dir::open_file(self.dir, VirtualPath::unescape_os(name)).ok()?;
        // First, so that no link falls between the watch and the count of its names.
        self.index.with(|state| state.known.watch_links(&file, self.path, name))?;
        let stat =
            rustix::fs::fstat(&file).ok().filter(|it| dir::kind(it) == FileType::RegularFile)?;
        let stamp @ (size, changed, _) = stamp_of(&stat);
        let now = i64::try_from(UNIX_EPOCH.elapsed().ok()?.as_secs()).ok()?;
        let stamp = (now.saturating_sub(changed) > SETTLING_SECONDS).then_some(stamp);
        // A file with another name, or one that is mounted here, can change with no event here.
        let sketches = if stat.st_nlink > 1 {
            self.linked.insert(stat.st_ino);
            None
        } else if watcher::is_mounted(&file) {
            None
        } else {
            self.sketch(&file, size)
        };
        Some(Look::Read { inode: stat.st_ino, stamp, sketches })
    }

    fn sketch(&mut self, file: &File, size: i64) -> Option<Vec<Sketch>> {
        self.buffer.clear();
        self.buffer.reserve(Sketch::HEAD_BYTES);
        let head = file.take(Sketch::HEAD_BYTES as u64).read_to_end(&mut self.buffer).ok()?;
        if head == Sketch::HEAD_BYTES && !Sketch::is_binary(&self.buffer) {
            if size > MAX_FILE_BYTES {
                return None;
            }
            // If it is growing, an event is on its way.
            file.take(size.unsigned_abs()).read_to_end(&mut self.buffer).ok()?;
        }
        Sketch::of_parts(&self.buffer)
    }
}
