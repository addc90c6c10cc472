//! Keeping a program's writes from reaching a file's names outside the root (rule K5).
//!
//! Package managers link a project's files to a cache that other projects share. Nothing says where
//! a file's other names are. So a file is *ours* only if programs made all of them through this disk,
//! and any other is replaced by a copy before it is changed.

use std::{
    collections::HashMap,
    fs::{File, FileTimes},
    io::{self, Seek},
    os::fd::OwnedFd,
};

use parking_lot::Mutex;
use rustix::{
    fs::{self, Access, AtFlags, FileType, Stat},
    io::Errno,
};

use crate::{
    Disk,
    dir::{self, TEMP_NAME},
    place::Place,
    write::{create_temp, inherit},
};

/// Past this many files all are forgotten, which costs only copies.
const MAX_FILES: usize = 500_000;

/// How many names each of our files has, where that is more than one.
#[derive(Debug, Default)]
pub(crate) struct OwnLinks(Mutex<HashMap<FileId, u64>>);

/// A disk soon uses an inode's number again, so the time of its birth is part of this.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
    born: Option<(i64, u32)>,
}

/// The file at `place` and its number of names, if it has several.
#[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between systems")]
fn linked_file(place: &Place, stat: Option<&Stat>) -> Option<(FileId, u64)> {
    let stat = stat.filter(|it| dir::kind(it) == FileType::RegularFile && it.st_nlink > 1)?;
    let id = FileId { device: stat.st_dev as u64, inode: stat.st_ino as u64, born: birth(place) };
    Some((id, stat.st_nlink as u64))
}

#[cfg(target_os = "linux")]
fn birth(place: &Place) -> Option<(i64, u32)> {
    let wanted = fs::StatxFlags::BTIME;
    let found = fs::statx(place.dir(), &place.name, AtFlags::SYMLINK_NOFOLLOW, wanted).ok()?;
    let is_known = found.stx_mask & wanted.bits() != 0;
    is_known.then_some((found.stx_btime.tv_sec, found.stx_btime.tv_nsec))
}

#[cfg(not(target_os = "linux"))]
fn birth(_: &Place) -> Option<(i64, u32)> {
    None
}

impl OwnLinks {
    /// Whether the file at `place` may have a name outside the root.
    fn is_shared(&self, place: &Place, stat: Option<&Stat>) -> bool {
        linked_file(place, stat)
            .is_some_and(|(id, names)| self.0.lock().get(&id).is_none_or(|ours| names > *ours))
    }

    /// Notes that the name `place` is about to be removed.
    pub(crate) fn forget_name(&self, place: &Place) {
        let Some((id, names)) = linked_file(place, place.stat.as_ref()) else { return };
        let mut files = self.0.lock();
        if let Some(ours @ 3..) = files.remove(&id).map(|ours| ours.min(names)) {
            files.insert(id, ours - 1);
        }
    }
}

impl Disk {
    /// Gives `original` the name `new` too. The two stay one file, whatever programs write to it.
    pub(crate) fn link_as_own(&self, original: &Place, new: &Place) -> io::Result<()> {
        if new.stat.is_some() {
            return Err(Errno::EXIST.into());
        }
        // If it cannot be copied, each name is parted from the rest when it is written.
        let is_ours = self.make_own(original).is_ok();
        // Links that are made at once must be counted one by one.
        let mut files = self.own_links.0.lock();
        fs::linkat(original.dir(), &original.name, new.dir(), &new.name, AtFlags::empty())?;
        if is_ours
            && let Some((id, names)) = linked_file(new, dir::stat(new.dir(), &new.name)?.as_ref())
        {
            if files.len() >= MAX_FILES {
                files.clear();
            }
            let ours = files.entry(id).or_insert(1);
            *ours = names.min(*ours + 1);
        }
        Ok(())
    }

    /// As [`make_own`](Self::make_own), but a file that may not be written is left as it is.
    pub(crate) fn make_own_to_write(&self, place: &Place) -> io::Result<()> {
        if self.own_links.is_shared(place, place.stat.as_ref()) {
            fs::accessat(place.dir(), &place.name, Access::WRITE_OK, AtFlags::EACCESS)?;
        }
        self.make_own(place)
    }

    /// Puts a copy in the place of a file that may have names outside the root.
    pub(crate) fn make_own(&self, place: &Place) -> io::Result<()> {
        if !self.own_links.is_shared(place, place.stat.as_ref()) {
            return Ok(());
        }
        let locked = dir::lock(place.dir(), ".", self.settings.timeout)?;
        // Another program may have been first, and be writing to its copy by now.
        let stat = dir::stat(&locked, &place.name)?;
        let Some(stat) = stat.filter(|stat| self.own_links.is_shared(place, Some(stat))) else {
            return Ok(());
        };
        // Its count would now pass for that of the names that are left.
        linked_file(place, Some(&stat)).and_then(|(id, _)| self.own_links.0.lock().remove(&id));
        let clear = || fs::unlinkat(&locked, TEMP_NAME, AtFlags::empty());
        let _ = clear();
        self.copy_over(&locked, place, &stat).inspect_err(|_| _ = clear())
    }

    fn copy_over(&self, locked: &OwnedFd, place: &Place, stat: &Stat) -> io::Result<()> {
        let shared = dir::open_file(locked, &place.name)?;
        let old = shared.metadata()?;
        let times = FileTimes::new().set_accessed(old.accessed()?).set_modified(old.modified()?);
        create_temp(locked, |mut copy: File| {
            inherit(&copy, locked, &place.name, stat)?;
            (&shared).rewind()?;
            io::copy(&mut &shared, &mut copy)?;
            copy.set_times(times)?;
            if self.sync {
                copy.sync_all()?;
            }
            Ok(copy)
        })?;
        Ok(fs::renameat(locked, TEMP_NAME, locked, &place.name)?)
    }
}
