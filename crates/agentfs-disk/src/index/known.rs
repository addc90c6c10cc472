//! What the index knows. The builder adds to it, and an event only ever takes away: the index
//! forgets the name, whatever happened to it, and notes that its directory has news.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    os::fd::OwnedFd,
};

use agentfs_core::VirtualPath;
use agentfs_kit::Sketch;
use rustix::fs::FileType;

use super::{
    event::WatchId,
    sketches::{Sketches, Slots},
    watcher::Watcher,
};
use crate::dir;

/// About what a file and a directory take besides their names, in the tables and the allocator.
const FILE_BYTES: usize = 200;
const DIR_BYTES: usize = 512;

/// A file's size and change time. While they and its inode stay, so does its content.
pub(super) type Stamp = (i64, i64, i64);

#[derive(Default)]
pub(super) struct File {
    /// With none, it is always searched.
    pub(super) slots: Option<Slots>,
    /// Whether every change since it was read would have been heard of.
    pub(super) is_current: bool,
    pub(super) inode: u64,
    pub(super) stamp: Option<Stamp>,
}

#[derive(Default)]
pub(super) struct Dir {
    watch: Option<WatchId>,
    /// Since when, by [`Known::clock`], every change in it is heard of.
    pub(super) trusted_since: Option<u64>,
    pub(super) files: HashMap<Box<str>, File>,
    /// Its files' names, each with a `/` after it, which one pass can search.
    pub(super) names: String,
    /// The ends of those names, from the last dot, once each.
    pub(super) extensions: Vec<Box<str>>,
    /// Its subdirectories that are not trusted, and the empty name if a search must come.
    unknown: HashSet<Box<str>>,
    /// There has been an event since it was listed.
    pub(super) has_news: bool,
    pub(super) has_unread_files: bool,
    pub(super) has_files_without_sketch: bool,
    /// The memory that it took when it was listed.
    bytes: usize,
}

impl Dir {
    /// Whether it may hold names that the index lacks.
    pub(super) fn is_incomplete(&self) -> bool {
        self.has_news || !self.unknown.is_empty()
    }

    pub(super) fn count_files(&mut self) {
        self.has_unread_files = self.files.values().any(|file| !file.is_current);
        self.has_files_without_sketch = self.files.values().any(|file| file.slots.is_none());
    }
}

pub(super) struct Known {
    /// It is `None` if the system has no more to give.
    watcher: Option<Watcher>,
    watched: HashMap<WatchId, VirtualPath>,
    pub(super) dirs: BTreeMap<VirtualPath, Dir>,
    pub(super) sketches: Sketches,
    /// It goes up each time that a directory becomes trusted.
    pub(super) clock: u64,
    /// How many files it has taken to be current, and then found to have another name.
    pub(super) doubts: u64,

    bytes_of_dirs: usize,
    max_bytes: usize,
}

impl Known {
    pub(super) fn new(max_bytes: usize) -> Option<Self> {
        Some(Self {
            watcher: Some(Watcher::new()?),
            watched: HashMap::new(),
            dirs: BTreeMap::new(),
            sketches: Sketches::default(),
            clock: 0,
            doubts: 0,
            bytes_of_dirs: 0,
            max_bytes,
        })
    }

    /// For new directories and sketches. The last sixteenth is for known directories to grow in.
    fn room(&self) -> usize {
        let most = self.max_bytes - self.max_bytes / 16;
        most.saturating_sub(self.bytes_of_dirs + self.sketches.bytes)
    }

    pub(super) fn has_sketch(&self, path: &VirtualPath) -> bool {
        let dir = path.parent().and_then(|parent| self.dirs.get(&parent));
        dir.and_then(|dir| dir.files.get(path.name()))
            .is_some_and(|file| file.is_current && file.slots.is_some())
    }

    pub(super) fn is_trusted(&self, path: &VirtualPath) -> bool {
        self.dirs.get(path).is_some_and(|dir| dir.trusted_since.is_some())
    }

    /// Takes account of every change that has been made so far.
    pub(super) fn catch_up(&mut self, root: &OwnedFd) {
        let Some(events) = self.watcher.as_mut().and_then(Watcher::take_events) else {
            return self.start_again();
        };
        let mut linked = HashSet::new();
        for event in events {
            let Some(path) = self.watched.get(&event.watch).cloned() else { continue };
            let Some(name) = event.name else {
                // Its mode may have changed, or it has gone. One that is still there keeps its sketches.
                self.distrust(&path);
                continue;
            };
            if let Some(dir) = self.dirs.get_mut(&path) {
                dir.has_news = true;
                self.sketches.remove(dir.files.remove(&name).and_then(|file| file.slots));
            }
            let Ok(child) = path.join(&name) else { continue };
            if !event.is_of_attributes {
                self.forget_tree(&child);
            }
            if event.is_new_name {
                linked.extend(inode_if_linked(root, &child));
            }
        }
        self.doubt_linked(&linked);
    }

    pub(super) fn watch_links(&mut self, file: &std::fs::File, dir: &VirtualPath, name: &str) {
        let of_dir = self.dirs.get(dir).and_then(|dir| dir.watch);
        if let Some((watcher, of_dir)) = self.watcher.as_mut().zip(of_dir) {
            watcher.watch_links(file, of_dir, name);
        }
    }

    /// These files have gained another name. A write by that one is no event under the first.
    pub(super) fn doubt_linked(&mut self, inodes: &HashSet<u64>) {
        if inodes.is_empty() {
            return;
        }
        for dir in self.dirs.values_mut() {
            let sketched = dir.files.values_mut().filter(|file| file.slots.is_some());
            for file in sketched.filter(|file| inodes.contains(&file.inode)) {
                self.doubts += u64::from(file.is_current);
                file.is_current = false;
                file.stamp = None;
                dir.has_unread_files = true;
            }
        }
    }

    /// Nothing is trusted until it has been looked at again, but only what has changed is read again.
    fn start_again(&mut self) {
        // The old watches must go first, or there may be no room for the new.
        self.watcher = None;
        self.watcher = Watcher::new();
        self.watched.clear();
        for dir in self.dirs.values_mut() {
            dir.watch = None;
            dir.trusted_since = None;
        }
    }

    fn distrust(&mut self, path: &VirtualPath) {
        if let Some(dir) = self.dirs.get_mut(path) {
            dir.trusted_since = None;
        }
        if let Some(parent) = path.parent().and_then(|parent| self.dirs.get_mut(&parent)) {
            parent.has_news = true;
        }
    }

    fn dirs_beneath(&self, path: &VirtualPath) -> Vec<VirtualPath> {
        let prefix = path.dir_prefix();
        let from = (std::ops::Bound::Included(&prefix[..]), std::ops::Bound::Unbounded);
        let later = self.dirs.range::<str, _>(from).map(|(path, _)| path);
        later.take_while(|other| other.as_str().starts_with(&prefix)).cloned().collect()
    }

    fn forget_tree(&mut self, top: &VirtualPath) {
        if !self.dirs.contains_key(top) {
            return;
        }
        self.distrust(top);
        for path in self.dirs_beneath(top).iter().chain([top]) {
            let Some(dir) = self.dirs.remove(path) else { continue };
            self.bytes_of_dirs -= dir.bytes;
            for file in dir.files.into_values() {
                self.sketches.remove(file.slots);
            }
            if let Some((watcher, id)) = self.watcher.as_ref().zip(dir.watch) {
                self.watched.remove(&id);
                watcher.unwatch(id);
            }
        }
    }

    /// Watches a directory and then lists it, so that no change falls between the two. Gives its
    /// handle, or `None` if it cannot be trusted. Its parent must hear of it being replaced.
    pub(super) fn list(&mut self, root: &OwnedFd, path: &VirtualPath) -> Option<OwnedFd> {
        if path.parent().is_some_and(|parent| !self.is_trusted(&parent)) {
            return None;
        }
        if let Some(handle) = self.watch(root, path)
            && self.fill(&handle, path).is_some()
        {
            if let Some(parent) = path.parent().and_then(|parent| self.dirs.get_mut(&parent)) {
                parent.unknown.remove(path.name());
            }
            return Some(handle);
        }
        self.forget_tree(path);
        None
    }

    fn watch(&mut self, root: &OwnedFd, path: &VirtualPath) -> Option<OwnedFd> {
        let watcher = self.watcher.as_ref()?;
        let old = self.dirs.get(path).and_then(|it| it.watch);
        let lacks_watch = old.is_none() && self.watched.len() >= watcher.max_watches;
        if lacks_watch || (!self.dirs.contains_key(path) && self.room() == 0) {
            return None;
        }
        let (handle, id) = watcher.watch(root, path)?;
        // One directory may be at two paths, by a mount or by a move that is yet to be heard of.
        if self.watched.get(&id).is_some_and(|other| other != path) {
            return None;
        }
        if old.is_some_and(|old| old != id) {
            self.forget_tree(path);
        }
        self.watched.insert(id, path.clone());
        self.dirs.entry(path.clone()).or_default().watch = Some(id);
        Some(handle)
    }

    /// Records what a watched directory holds, and trusts it. Gives `None` if it cannot be listed,
    /// if it ignores case, or if the index would be too large.
    fn fill(&mut self, handle: &OwnedFd, path: &VirtualPath) -> Option<()> {
        let mut files = Vec::new();
        let mut subdirs = HashSet::new();
        let mut unknown = HashSet::new();
        for (name, kind) in dir::children(handle).ok()? {
            let name = dir::into_segment(name).into_boxed_str();
            match (path.join(&name), kind) {
                (Ok(_), FileType::RegularFile) => files.push(name),
                (Ok(child), FileType::Directory) => {
                    if !self.is_trusted(&child) {
                        unknown.insert(name);
                    }
                    subdirs.insert(child);
                }
                // A search must come here to tell of a link, or of a path that is too long. No
                // subdirectory has the empty name, so this entry is never removed.
                (Err(_), FileType::RegularFile | FileType::Directory) | (_, FileType::Symlink) => {
                    unknown.insert("".into());
                }
                _ => {}
            }
        }
        if ignores_case(handle, &files) {
            return None;
        }
        let was_trusted = self.is_trusted(path);
        if !was_trusted {
            // Nobody may have been listening when these went.
            let mut gone = self.dirs_beneath(path);
            gone.retain(|old| old.parent().as_ref() == Some(path) && !subdirs.contains(old));
            for old in &gone {
                self.forget_tree(old);
            }
        }

        let dir = self.dirs.get_mut(path)?;
        let mut old = std::mem::replace(&mut dir.files, HashMap::with_capacity(files.len()));
        dir.names = String::from_iter(files.iter().flat_map(|name| [name, "/"]));
        let ends = files.iter().filter_map(|name| name.get(name.rfind('.')?..));
        dir.extensions = HashSet::<_>::from_iter(ends).into_iter().map(Box::from).collect();
        for name in files {
            let mut file = old.remove(&name).unwrap_or_default();
            file.is_current &= was_trusted;
            dir.files.insert(name, file);
        }
        for file in old.into_values() {
            self.sketches.remove(file.slots);
        }
        self.clock += 1;
        dir.trusted_since.get_or_insert(self.clock);
        dir.unknown = unknown;
        dir.has_news = false;
        dir.count_files();

        self.bytes_of_dirs -= dir.bytes;
        dir.bytes = DIR_BYTES
            + 2 * dir.names.len()
            + (dir.files.len() + dir.unknown.len() + dir.extensions.len()) * FILE_BYTES;
        self.bytes_of_dirs += dir.bytes;
        (self.bytes_of_dirs + self.sketches.bytes <= self.max_bytes).then_some(())
    }

    /// Gives a file what has been read of it, unless an event has made the index forget it since.
    pub(super) fn learn(&mut self, path: &VirtualPath, name: &str, look: Look) {
        let room = self.room();
        let Some(file) = self.dirs.get_mut(path).and_then(|dir| dir.files.get_mut(name)) else {
            return;
        };
        let Look::Read { inode, stamp, sketches } = look else {
            // A stamp is taken away when the file gains a name.
            file.is_current = file.stamp.is_some();
            return;
        };
        self.sketches.remove(file.slots.take());
        let slots = sketches.and_then(|sketches| self.sketches.add(&sketches, path, room));
        let lacks_sketch = slots.is_none();
        *file = File { slots, is_current: true, inode, stamp };
        if let Some(dir) = self.dirs.get_mut(path) {
            dir.has_files_without_sketch |= lacks_sketch;
        }
    }
}

/// A file's inode, if it has several names.
pub(super) fn inode_if_linked(root: &OwnedFd, path: &VirtualPath) -> Option<u64> {
    let stat = dir::stat(root, VirtualPath::unescape_os(&format!(".{path}"))).ok()??;
    (dir::kind(&stat) == FileType::RegularFile && stat.st_nlink > 1).then_some(stat.st_ino)
}

/// In such a directory, an event may spell a name otherwise than the listing does.
fn ignores_case(handle: &OwnedFd, names: &[Box<str>]) -> bool {
    let mut with_letter =
        names.iter().filter(|name| name.contains(|c: char| c.is_ascii_alphabetic()));
    let Some(name) = with_letter.next() else { return false };
    let Ok(Some(other)) = dir::in_other_case(handle, &VirtualPath::unescape_os(name)) else {
        return false;
    };
    !names.iter().any(|listed| other == VirtualPath::unescape_os(listed))
}

/// What the builder found of one file.
pub(super) enum Look {
    Unchanged,
    Read { inode: u64, stamp: Option<Stamp>, sketches: Option<Vec<Sketch>> },
}
