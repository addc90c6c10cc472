//! Moving or copying what a survey found.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
};

use agentfs_core::{Error, Precondition, TransferOptions, VirtualPath};
use rustix::{
    fs::{self, AtFlags, FileType, Mode},
    io::Errno,
};

use super::{Spot, survey::Node};
use crate::{
    Disk,
    dir::{self, TEMP_NAME},
    errors::convert,
    write::create_temp,
};

pub(super) struct Carry<'a> {
    pub(super) disk: &'a Disk,
    pub(super) options: &'a TransferOptions,
}

pub(super) fn explain(error: io::Error, source: &VirtualPath, destination: &VirtualPath) -> Error {
    match Errno::from_io_error(&error) {
        Some(Errno::EXIST | Errno::NOTEMPTY) => Precondition::Absent.failure(destination),
        Some(Errno::NOENT | Errno::BUSY) => convert(error, source),
        _ => convert(error, destination),
    }
}

impl Carry<'_> {
    pub(super) fn all(&self, node: &Node, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        let is_dir = node.kind == FileType::Directory;
        if self.options.is_move && !(is_dir && node.is_met) {
            return self.rename(from, to);
        }
        if !is_dir {
            return self.copy_file(node.kind, from, to);
        }
        let from_dir = dir::open_dir(from.dir, from.name)?;
        if !node.is_met {
            // Its owner must be able to fill it, whatever the original allows.
            let mode = permissions(&from_dir)? | Mode::RWXU;
            fs::mkdirat(to.dir, to.name, mode)?;
            self.sync(dir::open_dir(to.dir, ".")?)?;
        }
        let to_dir = dir::enter(to.dir, to.name)?;
        for (name, child) in &node.children {
            self.all(child, Spot { dir: &from_dir, name }, Spot { dir: &to_dir, name })?;
        }
        if self.options.is_move {
            let _ = fs::unlinkat(&from_dir, TEMP_NAME, AtFlags::empty());
            match fs::unlinkat(from.dir, from.name, AtFlags::REMOVEDIR) {
                // Another process has put something new in it.
                Err(Errno::NOTEMPTY) => {}
                removed => removed?,
            }
        }
        Ok(())
    }

    fn rename(&self, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        let locks = self.lock_both(from.dir, to.dir)?;
        let (old, found) = (dir::stat(from.dir, from.name)?, dir::stat(to.dir, to.name)?);
        let is_same = old.zip(found).is_some_and(|(a, b)| dir::is_same(&a, &b));
        if !is_same {
            self.put_in_place(from, to)?;
        } else if dir::has_exactly(to.dir, to.name)? {
            // Renaming a file over another hard link to it does nothing at all.
            fs::unlinkat(from.dir, from.name, AtFlags::empty())?;
        } else {
            fs::renameat(from.dir, from.name, to.dir, to.name)?;
        }
        locks.into_iter().try_for_each(|dir| self.sync(dir))
    }

    fn copy_file(&self, kind: FileType, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        let locked = dir::lock(to.dir, ".", self.disk.settings.timeout)?;
        let clear = || fs::unlinkat(&locked, TEMP_NAME, AtFlags::empty());
        // The lock is ours, so a file of this name is what a killed process left.
        let _ = clear();
        let temp = Spot { dir: &locked, name: TEMP_NAME.as_ref() };
        let copied =
            self.copy_to_temp(kind, from, &locked).and_then(|()| self.put_in_place(temp, to));
        copied.inspect_err(|_| _ = clear())?;
        self.sync(&locked)
    }

    fn copy_to_temp(&self, kind: FileType, from: Spot<'_>, dir: &OwnedFd) -> io::Result<()> {
        if kind == FileType::Symlink {
            let target = fs::readlinkat(from.dir, from.name, Vec::new())?;
            return Ok(fs::symlinkat(&target, dir, TEMP_NAME)?);
        }
        let fill = |mut copy: File| {
            let mut original = dir::open_file(from.dir, from.name)?;
            fs::fchmod(&copy, permissions(&original)?)?;
            io::copy(&mut original, &mut copy)?;
            self.sync(&copy).map(|()| copy)
        };
        create_temp(dir, fill).map(drop)
    }

    /// The lock keeps other agentfs processes from taking the name, and the flag keeps the rest.
    fn put_in_place(&self, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        if !self.options.overwrite {
            #[cfg(any(target_os = "linux", target_vendor = "apple"))]
            match fs::renameat_with(
                from.dir,
                from.name,
                to.dir,
                to.name,
                fs::RenameFlags::NOREPLACE,
            ) {
                // Not every file system has it.
                Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
                renamed => return Ok(renamed?),
            }
            if dir::stat(to.dir, to.name)?.is_some() {
                return Err(Errno::EXIST.into());
            }
        }
        Ok(fs::renameat(from.dir, from.name, to.dir, to.name)?)
    }

    /// The lower inode goes first, so that two moves cannot wait for each other.
    fn lock_both(&self, a: &OwnedFd, b: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
        let mut dirs = vec![(fs::fstat(a)?.st_ino, a), (fs::fstat(b)?.st_ino, b)];
        dirs.sort_by_key(|(inode, _)| *inode);
        dirs.dedup_by_key(|(inode, _)| *inode);
        let lock = |(_, dir)| Ok(dir::lock(dir, ".", self.disk.settings.timeout)?);
        dirs.into_iter().map(lock).collect()
    }

    fn sync(&self, file: impl AsFd) -> io::Result<()> {
        if self.disk.sync { Ok(fs::fsync(file)?) } else { Ok(()) }
    }
}

/// A copy has a new owner, so it does not get the bits that would run it as that owner.
fn permissions(file: impl AsFd) -> io::Result<Mode> {
    Ok(Mode::from_raw_mode(fs::fstat(file)?.st_mode) & (Mode::RWXU | Mode::RWXG | Mode::RWXO))
}
