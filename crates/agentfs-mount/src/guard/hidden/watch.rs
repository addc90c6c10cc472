//! Finding the files that may be hidden, and hearing of new ones by inotify.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    fs::{self, FileType},
    io,
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::FileTypeExt},
    },
    sync::Arc,
};

use agentfs_core::VirtualPath;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::guard::areas::{Area, Areas, join};

/// As many as Linux queues by default.
const MAX_EVENTS: usize = 16 << 10;
const BUFFER_BYTES: usize = 16 << 10;
/// No event has as much as 512 bytes.
const FEW_EVENTS: usize = BUFFER_BYTES / 512;

pub(super) struct Watcher {
    inotify: Arc<OwnedFd>,
    dirs: HashMap<i32, VirtualPath>,
    /// The file that the guard has made last. The event that tells of it needs no look at the disk.
    pub(super) own_file: Option<VirtualPath>,
    has_begun: bool,
    /// The user has run out of watches, so every command begins with a search.
    is_deaf: bool,
}

/// The files that are not plain, and the sockets.
type Suspects = BTreeSet<VirtualPath>;

impl Watcher {
    pub(super) fn new() -> io::Result<Self> {
        let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
        Ok(Self { inotify, dirs: HashMap::new(), own_file: None, has_begun: false, is_deaf: false })
    }

    pub(super) fn events(&self) -> Arc<OwnedFd> {
        self.inotify.clone()
    }

    pub(super) fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub(super) fn has_heard_all(&self) -> bool {
        !self.is_deaf
    }

    /// Gives all that have come since the last look. The first is put off until a command needs it.
    pub(super) fn catch_up(&mut self, areas: &Areas) -> Suspects {
        let mut found = self.take_events(areas);
        if !std::mem::replace(&mut self.has_begun, true) || self.is_deaf {
            self.search_all(areas, &mut found);
        }
        found
    }

    pub(super) fn take_events(&mut self, areas: &Areas) -> Suspects {
        let mut found = Suspects::new();
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let inotify = self.inotify.clone();
        let mut events = inotify::Reader::new(&*inotify, &mut buffer);
        // No more than a full queue, or a busy writer could keep the guard here for ever.
        for taken in 0..MAX_EVENTS {
            // So few cannot have filled the buffer, so they were all that was waiting.
            if (1..FEW_EVENTS).contains(&taken) && events.is_buffer_empty() {
                break;
            }
            let Ok(event) = events.next() else { break };
            let name = OsStr::from_bytes(event.file_name().map_or(&[], |name| name.to_bytes()));
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.search_all(areas, &mut found);
            } else if event.events().contains(ReadFlags::IGNORED) {
                self.dirs.remove(&event.wd());
            } else if let Some(path) = self
                .dirs
                .get(&event.wd())
                .map(|dir| join(dir, name).unwrap_or_else(|_| dir.clone()))
                && let Some(area) = areas.holding(&path)
                && !self.passes_over(&path, area)
                && let Ok(made) = fs::symlink_metadata(area.on_host(&path))
            {
                self.search(areas, area, (path, made.file_type()), &mut found);
            }
        }
        found
    }

    /// Whether an event is that of the guard's own new file, under a name that hides nothing.
    fn passes_over(&mut self, path: &VirtualPath, area: &Area) -> bool {
        self.own_file.take_if(|own| own == path).is_some() && area.is_plain(path, false)
    }

    fn search_all(&mut self, areas: &Areas, found: &mut Suspects) {
        self.is_deaf = false;
        for area in areas.iter() {
            if let Ok(top) = fs::metadata(&area.dir) {
                self.search(areas, area, (area.top.clone(), top.file_type()), found);
            }
        }
    }

    fn search(
        &mut self,
        areas: &Areas,
        area: &Area,
        start: (VirtualPath, FileType),
        found: &mut Suspects,
    ) {
        let mut pending = vec![start];
        while let Some((path, kind)) = pending.pop() {
            let is_suspect = kind.is_socket()
                || !area.is_plain(&path, kind.is_dir())
                || kind.is_dir() && area.has_unjudged_in(&path);
            // What has a mount in it cannot be covered whole.
            if is_suspect && !areas.in_sandbox(&path).is_empty() {
                found.insert(path);
                continue;
            }
            if !kind.is_dir() || (path != area.top && area.is_all_plain_under(&path)) {
                continue;
            }
            let dir = area.on_host(&path);
            // It is another area's, and a directory can have only one watch.
            if areas.of_host_path(&dir).as_ref() != Some(&path) {
                continue;
            }
            // The watch comes first, so that nothing is made between the two unheard.
            let flags = WatchFlags::CREATE
                | WatchFlags::MOVED_TO
                | WatchFlags::ONLYDIR
                | WatchFlags::DONT_FOLLOW;
            match inotify::add_watch(&*self.inotify, &dir, flags) {
                Ok(watch) => drop(self.dirs.insert(watch, path.clone())),
                Err(errno) => self.is_deaf |= errno == rustix::io::Errno::NOSPC,
            }
            for child in fs::read_dir(dir).into_iter().flatten().flatten() {
                pending.extend(join(&path, child.file_name()).ok().zip(child.file_type().ok()));
            }
        }
    }
}
