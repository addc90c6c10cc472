//! System calls on one directory handle. None of them follows a link.

use std::{
    borrow::Cow,
    ffi::{OsStr, OsString},
    fs::File,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    time::{Duration, Instant},
};

use agentfs_core::{Entry, Error, ErrorKind, Version, VirtualPath};
use agentfs_kit::micros;
use rustix::{
    fs::{self, AtFlags, Dir, FileType, FlockOperation, Mode, OFlags, Stat},
    io::{Errno, Result},
};

/// The name that a new file has for an instant, before it is renamed. Nothing ever lists it.
pub(crate) const TEMP_NAME: &str = ".agentfs-tmp";

/// Each level of a walk holds a stack frame and a handle.
const MAX_DEPTH: usize = 400;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Passing through a directory should not need the right to list it.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = DIRECTORY.union(OFlags::PATH);
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = DIRECTORY;

pub(crate) fn open_root(path: &Path) -> Result<OwnedFd> {
    fs::open(path, PASS_THROUGH, Mode::empty())
}

/// What a path's last segment is called on the disk.
pub(crate) fn name_of(path: &VirtualPath) -> Cow<'_, OsStr> {
    VirtualPath::unescape_os(path.name())
}

/// A name as a path spells it. A walk meets so many that a plain one is not copied.
pub(crate) fn into_segment(name: OsString) -> String {
    match VirtualPath::escape_os(&name) {
        Cow::Owned(escaped) => escaped,
        Cow::Borrowed(_) => name.into_string().unwrap_or_default(),
    }
}

/// Opens a subdirectory, only to open things in it.
pub(crate) fn enter(dir: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    fs::openat(dir, name, PASS_THROUGH, Mode::empty())
}

/// As [`enter`], for a directory at any depth. It fails if there is a link on the way.
#[cfg(target_os = "linux")]
pub(crate) fn enter_beneath(dir: impl AsFd, path: &OsStr) -> Result<OwnedFd> {
    let resolve = fs::ResolveFlags::BENEATH | fs::ResolveFlags::NO_SYMLINKS;
    fs::openat2(dir, path, PASS_THROUGH, Mode::empty(), resolve)
}

/// Opens a subdirectory to list, lock or sync it.
pub(crate) fn open_dir(dir: impl AsFd, name: impl AsRef<OsStr>) -> Result<OwnedFd> {
    fs::openat(dir, name.as_ref(), DIRECTORY, Mode::empty())
}

/// Opens a file to read. It does not wait, should the name have become a FIFO.
pub(crate) fn open_file(dir: impl AsFd, name: impl AsRef<OsStr>) -> Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    past_leases(|| fs::openat(&dir, name.as_ref(), flags, Mode::empty())).map(File::from)
}

/// Repeats an open that does not wait, while a lease is in its way. Asking whether a file is open
/// elsewhere takes one for an instant.
pub(crate) fn past_leases(open: impl Fn() -> Result<OwnedFd>) -> Result<OwnedFd> {
    const ATTEMPTS: usize = 200;
    for _ in 1..ATTEMPTS {
        match open() {
            Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(1)),
            opened => return opened,
        }
    }
    open()
}

pub(crate) fn stat(dir: impl AsFd, name: impl AsRef<OsStr>) -> Result<Option<Stat>> {
    match fs::statat(dir, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        found => found.map(Some),
    }
}

pub(crate) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn is_same(a: &Stat, b: &Stat) -> bool {
    (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
}

/// Fails if a walk from `top` has gone too deep.
pub(crate) fn check_depth(depth: usize, top: &VirtualPath) -> agentfs_core::Result<()> {
    if depth > MAX_DEPTH {
        let message = format!("holds directories nested more than {MAX_DEPTH} deep");
        return Err(Error::new(ErrorKind::TooLarge, message).at(top));
    }
    Ok(())
}

/// The names in a directory that was just opened with [`open_dir`], in no order.
pub(crate) fn children(dir: &OwnedFd) -> Result<Vec<(OsString, FileType)>> {
    let mut children = Vec::new();
    each_child(dir, |name, kind| children.push((name.to_owned(), kind)))?;
    Ok(children)
}

/// As [`children`], without holding them all.
pub(crate) fn each_child(dir: &OwnedFd, mut visit: impl FnMut(&OsStr, FileType)) -> Result<()> {
    for child in Dir::new(rustix::io::fcntl_dupfd_cloexec(dir, 0)?)? {
        let child = child?;
        let name = OsStr::from_bytes(child.file_name().to_bytes());
        if name == "." || name == ".." || name == TEMP_NAME {
            continue;
        }
        let file_type = match child.file_type() {
            FileType::Unknown => stat(dir, name)?.as_ref().map(kind),
            known => Some(known),
        };
        if let Some(file_type) = file_type {
            visit(name, file_type);
        }
    }
    Ok(())
}

/// `name` in another case, if it has one and that can be opened in `dir`.
pub(crate) fn in_other_case(dir: &OwnedFd, name: &OsStr) -> Result<Option<OsString>> {
    let lower = name.to_ascii_lowercase();
    let upper = name.to_ascii_uppercase();
    if lower == upper {
        return Ok(None);
    }
    let other = if name == lower { upper } else { lower };
    Ok(stat(dir, &other)?.map(|_| other))
}

/// Whether a name that can be opened in `dir` is there in this very case.
pub(crate) fn has_exactly(dir: &OwnedFd, name: &OsStr) -> Result<bool> {
    // On a disk that minds case, which is the usual one, this saves reading the directory.
    if in_other_case(dir, name)?.is_none() {
        return Ok(true);
    }
    let mut found = false;
    each_child(&open_dir(dir, ".")?, |child, _| found |= child == name)?;
    Ok(found)
}

/// Opens a subdirectory and takes the lock that agentfs holds, in any process, to change what is
/// in it. Locking the directory needs no lock file. Closing the handle releases it.
pub(crate) fn lock(dir: impl AsFd, name: impl AsRef<OsStr>, timeout: Duration) -> Result<OwnedFd> {
    let handle = open_dir(dir, name)?;
    let started = Instant::now();
    loop {
        match fs::flock(&handle, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) if started.elapsed() < timeout => {
                std::thread::sleep(Duration::from_micros(fastrand::u64(100..2000)));
            }
            locked => return locked.map(|()| handle),
        }
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between systems")]
pub(crate) fn entry(path: &VirtualPath, stat: &Stat) -> Entry {
    if kind(stat) == FileType::Directory {
        return Entry::dir(path.clone());
    }
    let modified = (stat.st_mtime as i64).saturating_mul(1_000_000);
    let modified = micros::to_time(modified.saturating_add(stat.st_mtime_nsec as i64 / 1000));
    Entry::file(path.clone(), stat.st_size as u64, version(stat)).modified(modified)
}

/// The change time is part of it because no program can set that back.
pub(crate) fn version(stat: &Stat) -> Version {
    let Stat { st_ino, st_size, st_mtime, st_mtime_nsec, st_ctime, st_ctime_nsec, .. } = stat;
    Version::new(format!(
        "{st_ino:x}-{st_size:x}-{st_mtime:x}.{st_mtime_nsec:x}-{st_ctime:x}.{st_ctime_nsec:x}"
    ))
}
