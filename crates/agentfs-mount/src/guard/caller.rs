//! The thread that has made a call: its memory, its open files and its status.

use std::{
    cell::RefCell,
    collections::{HashMap, hash_map::Entry},
    io::{IoSlice, IoSliceMut},
    os::fd::OwnedFd,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev},
    unistd::Pid,
};
use rustix::{
    fs::{Mode, OFlags},
    process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use super::{Answer, Errno, hidden::View, listener::Listener, place::by_handle};

/// No Linux has smaller pages.
const PAGE_BYTES: usize = 4096;
const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
/// Setting one is heard, but another thread may read the old one before that call is made.
const UMASK_HOLDS_FOR: Duration = Duration::from_millis(20);

pub(super) struct Caller<'a> {
    pub(super) listener: &'a Arc<Listener>,
    /// That of its notice.
    pub(super) id: u64,
    pub(super) thread: u32,
    /// Its sandbox, once that has been made.
    pub(super) view: Option<&'a View>,
    pub(super) umasks: &'a RefCell<Option<KnownUmasks>>,
}

/// Reading a thread's status costs as much as making a file, so its umask is kept for a moment.
pub(super) struct KnownUmasks {
    since: Instant,
    by_thread: HashMap<u32, u32>,
}

impl Caller<'_> {
    /// Call it after the last look at the caller, and before acting on what was seen.
    pub(super) fn check_waiting(&self) -> Answer<()> {
        self.listener.check_waiting(self.id)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.thread.cast_signed())
    }

    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) -> Answer<()> {
        let len = bytes.len();
        let theirs = [RemoteIoVec { base: address as usize, len }];
        whole(process_vm_readv(self.pid(), &mut [IoSliceMut::new(bytes)], &theirs), len)
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> Answer<()> {
        let theirs = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        whole(process_vm_writev(self.pid(), &[IoSlice::new(bytes)], &theirs), bytes.len())
    }

    pub(super) fn read_path(&self, address: u64) -> Answer<Vec<u8>> {
        let mut path = Vec::new();
        while path.len() < MAX_PATH_BYTES {
            let start = path.len();
            let next = address.wrapping_add(start as u64);
            // The next page may not be there, and most paths are short.
            let rest_of_page = PAGE_BYTES - next as usize % PAGE_BYTES;
            path.resize((start + rest_of_page.min(512)).min(MAX_PATH_BYTES), 0);
            self.read(next, &mut path[start..])?;
            if let Some(end) = path[start..].iter().position(|byte| *byte == 0) {
                path.truncate(start + end);
                return Ok(path);
            }
        }
        Err(Errno(libc::ENAMETOOLONG))
    }

    /// The path of something of its own in `/proc`.
    pub(super) fn in_proc(&self, name: impl std::fmt::Display) -> String {
        format!("/proc/{}/{name}", self.thread)
    }

    /// Calls `follow` with a link to what it has open as `fd`, or to its working directory.
    fn through_link<T>(&self, fd: i32, follow: impl Fn(&str) -> Answer<T>) -> Answer<T> {
        let name = if fd == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{fd}") };
        match follow(&self.in_proc(name)) {
            Err(Errno(libc::ENOENT)) => Err(Errno(libc::EBADF)),
            // A process that may not be dumped, such as ssh-agent, has its `fd` closed to us.
            Err(Errno(libc::EACCES)) => follow(&by_handle(&self.open_file(fd)?)),
            followed => followed,
        }
    }

    pub(super) fn handle(&self, fd: i32) -> Answer<OwnedFd> {
        self.through_link(fd, handle)
    }

    /// Where that is in its sandbox.
    pub(super) fn path_of(&self, fd: i32) -> Answer<Vec<u8>> {
        self.through_link(fd, |link| Ok(rustix::fs::readlink(link, Vec::new())?.into_bytes()))
    }

    pub(super) fn root(&self) -> Answer<OwnedFd> {
        handle(&self.in_proc("root"))
    }

    /// The very open file that it has as `fd`, offset and all.
    pub(super) fn open_file(&self, fd: i32) -> Answer<OwnedFd> {
        let process = self.status("Tgid:", 10)?.cast_signed();
        let process = rustix::process::Pid::from_raw(process).ok_or(Errno(libc::ESRCH))?;
        Ok(pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, fd, PidfdGetfdFlags::empty())?)
    }

    pub(super) fn umask(&self) -> Answer<u32> {
        let mut known = self.umasks.borrow_mut();
        known.take_if(|known| known.since.elapsed() >= UMASK_HOLDS_FOR);
        let none = || KnownUmasks { since: Instant::now(), by_thread: HashMap::new() };
        Ok(match known.get_or_insert_with(none).by_thread.entry(self.thread) {
            Entry::Occupied(umask) => *umask.get(),
            Entry::Vacant(place) => *place.insert(self.status("Umask:", 8)?),
        })
    }

    /// What `/proc/self` leads to for it, or `/proc/thread-self`.
    pub(super) fn own_dir_in_proc(&self, is_of_thread: bool) -> Answer<String> {
        let process = self.status("NStgid:", 10)?;
        if is_of_thread {
            return Ok(format!("{process}/task/{}", self.status("NSpid:", 10)?));
        }
        Ok(process.to_string())
    }

    /// The number of its terminal in `/dev/pts`, if it has one.
    pub(super) fn terminal(&self) -> Option<u32> {
        let stat = std::fs::read(self.in_proc("stat")).ok()?;
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let device = fields.split_whitespace().nth(4)?.parse().ok().filter(|it| *it != 0)?;
        Some(rustix::fs::minor(device))
    }

    fn status(&self, field: &str, radix: u32) -> Answer<u32> {
        status(&self.in_proc("status"), field, radix).map(|number| number as u32)
    }
}

pub(super) fn own_umask() -> Answer<u32> {
    status("/proc/self/status", "Umask:", 8).map(|umask| umask as u32)
}

/// Whether a signal is waiting for the thread that has this file for its status.
pub(super) fn has_signal(file: &str) -> bool {
    let set = |field| status(file, field, 16).unwrap_or_default();
    // With several threads, one that is sent to the process may be another's to handle.
    let shared = if set("Threads:") == 1 { set("ShdPnd:") } else { 0 };
    (set("SigPnd:") | shared) & !set("SigBlk:") != 0
}

/// The number in a field. An id has one for each namespace, from ours down: this gives the
/// sandbox's, since the sandbox's `/proc` serves the namespaces within it too.
fn status(file: &str, field: &str, radix: u32) -> Answer<u64> {
    let mut text = [0; PAGE_BYTES];
    let file = rustix::fs::open(file, OFlags::CLOEXEC, Mode::empty())?;
    let length = rustix::io::read(file, &mut text)?;
    let mut lines = text[..length].split(|byte| *byte == b'\n');
    let value = lines.find_map(|line| str::from_utf8(line.strip_prefix(field.as_bytes())?).ok());
    let number =
        value.and_then(|it| u64::from_str_radix(it.split_whitespace().take(2).last()?, radix).ok());
    number.ok_or(Errno(libc::ESRCH))
}

fn handle(path: &str) -> Answer<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn whole(copied: nix::Result<usize>, wanted: usize) -> Answer<()> {
    match copied {
        Ok(count) if count == wanted => Ok(()),
        Ok(_) => Err(Errno(libc::EFAULT)),
        Err(errno) => Err(Errno(errno as i32)),
    }
}
