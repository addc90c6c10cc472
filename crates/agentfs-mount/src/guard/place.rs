//! Where a program's path has been found to lead.

use std::{
    ffi::OsString,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use agentfs_core::VirtualPath;
use rustix::fs::{self, FileType, Mode, OFlags, Stat};

use super::{Answer, Errno};

/// How to open something only to stand for it.
pub(super) const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
pub(super) const DIRECTORY: OFlags = HANDLE.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW);

pub(super) struct Place {
    /// The directory that has it, in the sandbox. With no name, it is the thing itself. There is none
    /// for a place that was found on the host, since no program may be given anything from there.
    pub(super) handle: Option<OwnedFd>,
    pub(super) name: OsString,
    /// Its path in the tree, if it is in a guarded directory.
    pub(super) path: Option<VirtualPath>,
    /// What the sandbox shows there.
    pub(super) found: Option<Stat>,
    /// Its path ended in a slash.
    pub(super) must_be_dir: bool,
    pub(super) is_mount_point: bool,
}

impl Place {
    pub(super) fn of_handle(handle: OwnedFd, path: Option<VirtualPath>, found: Stat) -> Self {
        let (handle, name, found) = (Some(handle), OsString::new(), Some(found));
        Self { handle, name, path, found, must_be_dir: false, is_mount_point: false }
    }

    pub(super) fn kind(&self) -> Option<FileType> {
        self.found.as_ref().map(kind)
    }

    /// Whether it ends in `.` or `..`, so that no name there can be made or removed.
    pub(super) fn is_dots(&self) -> bool {
        self.name == "." || self.name == ".."
    }

    pub(super) fn dir(&self) -> Answer<&OwnedFd> {
        self.handle.as_ref().ok_or(Errno(libc::EBADF))
    }

    /// A handle on the thing itself.
    pub(super) fn open_handle(&self) -> Answer<OwnedFd> {
        if self.name.is_empty() {
            return Ok(self.dir()?.try_clone()?);
        }
        Ok(fs::openat(self.dir()?, &self.name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?)
    }

    /// Fails as the kernel would for a call that needs something to be there.
    pub(super) fn existing(self) -> Answer<Self> {
        match self.kind() {
            Some(kind) if self.must_be_dir && kind != FileType::Directory => {
                Err(Errno(libc::ENOTDIR))
            }
            _ => Ok(self),
        }
    }
}

pub(super) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(super) fn identity(stat: &Stat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}

/// A path that leads to what `handle` is open on, whatever has become of its name.
pub(super) fn by_handle(handle: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd())
}
