//! Hearing of changes from Linux, by inotify.

use std::{
    collections::HashMap,
    fs::File,
    mem::MaybeUninit,
    os::fd::{AsRawFd, OwnedFd},
};

use agentfs_core::VirtualPath;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{
        self, AtFlags, StatxAttributes, StatxFlags,
        inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    },
    io::Errno,
};

use super::event::{Event, WatchId};
use crate::dir;

const SMALLEST_EVENT_BYTES: u64 = 16;

pub(super) struct Watcher {
    inotify: OwnedFd,
    /// A mount hides what was there with no event, but this file then becomes ready.
    mounts: File,
    /// Half of the user's limit. Their editor needs watches too.
    pub(super) max_watches: usize,
    /// The files that have a watch of their own, each with its directory's watch and its name.
    files: HashMap<WatchId, (WatchId, Box<str>)>,
}

impl Watcher {
    pub(super) fn new() -> Option<Self> {
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
        Some(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
            mounts: File::open("/proc/self/mountinfo").ok()?,
            max_watches: limit.trim().parse::<usize>().ok()? / 2,
            files: HashMap::new(),
        })
    }

    /// Opens a directory to list it, and watches that very one. To watch it again gives the same id.
    pub(super) fn watch(&self, root: &OwnedFd, path: &VirtualPath) -> Option<(OwnedFd, WatchId)> {
        let handle = open_local(root, path)?;
        // A write through a memory map has no event, until the file is closed.
        let content = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let flags = content | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let own_name = format!("/proc/self/fd/{}", handle.as_raw_fd());
        Some((handle, inotify::add_watch(&self.inotify, own_name, flags).ok()?))
    }

    /// Listens for `file` gaining a hard link. Its directory hears neither of that nor of a write by
    /// the new name. Files get an eighth of the user's limit, and any more wait for the next sweep.
    pub(super) fn watch_links(&mut self, file: &File, dir: WatchId, name: &str) {
        if self.files.len() >= self.max_watches / 4 {
            return;
        }
        let own_name = format!("/proc/self/fd/{}", file.as_raw_fd());
        let flags = WatchFlags::ATTRIB | WatchFlags::ONESHOT;
        if let Ok(id) = inotify::add_watch(&self.inotify, own_name, flags) {
            self.files.insert(id, (dir, name.into()));
        }
    }

    pub(super) fn unwatch(&self, id: WatchId) {
        // It fails if the directory has gone, and taken the watch with it.
        let _ = inotify::remove_watch(&self.inotify, id);
    }

    /// Gives every event so far, or `None` if there may have been a change without one.
    pub(super) fn take_events(&mut self) -> Option<Vec<Event>> {
        let mut mounts = [PollFd::new(&self.mounts, PollFlags::PRI)];
        if poll(&mut mounts, Some(&Timespec::default())).ok()? > 0 {
            return None;
        }
        // Later events may wait, or a busy writer could keep a search here for ever.
        let most = rustix::io::ioctl_fionread(&self.inotify).ok()? / SMALLEST_EVENT_BYTES;
        let mut events = Vec::new();
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while (events.len() as u64) < most || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Err(Errno::WOULDBLOCK) => break,
                event => event.ok()?,
            };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                return None;
            }
            let (watch, name) = match self.files.remove(&event.wd()) {
                Some((dir, name)) => (dir, Some(name)),
                None => (
                    event.wd(),
                    event.file_name().map(|it| VirtualPath::escape(it.to_bytes()).into()),
                ),
            };
            events.push(Event {
                watch,
                name,
                is_new_name: flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO),
                is_of_attributes: flags.contains(ReadFlags::ATTRIB),
            });
        }
        Some(events)
    }
}

/// Opens a directory to list it, if all its changes can be heard of.
pub(super) fn open_local(root: &OwnedFd, path: &VirtualPath) -> Option<OwnedFd> {
    // Going by way of `.` shows that the directory may be passed through as well as read.
    let entered = dir::enter_beneath(root, &VirtualPath::unescape_os(&format!(".{path}"))).ok()?;
    let handle = dir::open_dir(entered, ".").ok()?;
    agentfs_kit::is_local_disk(fs::fstatfs(&handle).ok()?.f_type as u32).then_some(handle)
}

/// Whether a file is mounted over its name, as containers do. Its directory hears nothing of it.
pub(super) fn is_mounted(file: &File) -> bool {
    let found = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
