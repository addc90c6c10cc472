//! Moving or copying what a survey found.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
};

use agentfs_core::{Error, Precondition, TransferOptions, VirtualPath};
use agentfs_kit::{WritesUnheard, with_note};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, Stat},
    io::Errno,
};

use super::{spot::Spot, survey::Surveyed};
use crate::{
    Disk,
    dir::{self, TEMP_NAME},
    errors::convert,
    write::create_temp,
};

pub(super) struct Carrier<'a> {
    disk: &'a Disk,
    options: &'a TransferOptions,
    /// Where it is at work, below the source and the destination.
    below: PathBuf,
    has_changed_anything: bool,
}

impl<'a> Carrier<'a> {
    pub(super) fn new(disk: &'a Disk, options: &'a TransferOptions) -> Self {
        Self { disk, options, below: PathBuf::new(), has_changed_anything: false }
    }

    pub(super) fn run(&mut self, node: &Surveyed, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        if self.options.is_move {
            self.move_node(node, from, to)
        } else {
            self.copy_node(node, from, to)
        }
    }

    /// Says where `run` failed, and whether it had begun.
    pub(super) fn explain(
        &self,
        error: io::Error,
        source: &VirtualPath,
        destination: &VirtualPath,
    ) -> Error {
        let at = |top: &VirtualPath| {
            top.join(&VirtualPath::escape_os(&self.below)).unwrap_or_else(|_| top.clone())
        };
        let error = match Errno::from_io_error(&error) {
            Some(Errno::EXIST | Errno::NOTEMPTY) => Precondition::Absent.failure(&at(destination)),
            Some(Errno::NOENT | Errno::BUSY) => convert(error, &at(source)),
            _ => convert(error, &at(destination)),
        };
        if self.has_changed_anything {
            with_note(error, "Part of it is at the destination already, and nothing is lost")
        } else {
            error
        }
    }

    fn move_node(&mut self, node: &Surveyed, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        let is_dir = node.kind == FileType::Directory;
        if !(is_dir && node.destination_exists) {
            match self.rename(from, to) {
                // Another file system is mounted inside the root.
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
                renamed => return renamed,
            }
        }
        if is_dir {
            self.each_child(node, from, to, Self::move_node)?;
            return remove_emptied(from);
        }
        let before = dir::stat(from.dir, from.name)?.ok_or(Errno::NOENT)?;
        self.copy_file(node.kind, from, to)?;
        self.remove_if_unchanged(from, &before)
    }

    fn copy_node(&mut self, node: &Surveyed, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        match node.kind {
            FileType::Directory => self.each_child(node, from, to, Self::copy_node),
            kind => self.copy_file(kind, from, to),
        }
    }

    /// Makes the directory `to` if it is not there, and carries each child into it.
    fn each_child(
        &mut self,
        node: &Surveyed,
        from: Spot<'_>,
        to: Spot<'_>,
        carry: fn(&mut Self, &Surveyed, Spot<'_>, Spot<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let from_dir = dir::open_dir(from.dir, from.name)?;
        if !node.destination_exists {
            // Its owner must be able to fill it, whatever the original allows.
            fs::mkdirat(to.dir, to.name, permissions(&from_dir)? | Mode::RWXU)?;
            self.has_changed_anything = true;
            self.sync(dir::open_dir(to.dir, ".")?)?;
        }
        let to_dir = dir::enter(to.dir, to.name)?;
        for (name, child) in &node.children {
            self.below.push(name);
            carry(self, child, Spot { dir: &from_dir, name }, Spot { dir: &to_dir, name })?;
            self.below.pop();
        }
        if !node.destination_exists {
            // The umask has narrowed it too. It keeps the set-group-id bit that it has inherited.
            let made = dir::open_dir(&to_dir, ".")?;
            let inherited = Mode::from_raw_mode(fs::fstat(&made)?.st_mode) & Mode::SGID;
            fs::fchmod(&made, permissions(&from_dir)? | inherited)?;
        }
        Ok(())
    }

    fn rename(&mut self, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        // A program that has the real directory may hold that lock itself, and takes none to rename.
        let is_plain_rename = self.options.context.extensions.get::<WritesUnheard>().is_some();
        let locks = if is_plain_rename { Vec::new() } else { self.lock_both(from.dir, to.dir)? };
        let old = dir::stat(from.dir, from.name)?;
        let found = dir::stat(to.dir, to.name)?;
        match old.zip(found) {
            Some((old, found)) if dir::is_same(&old, &found) => {
                // A rename changes the case of a name, but does nothing to two hard links.
                if from.is_other_link_than(to, &old)? {
                    fs::unlinkat(from.dir, from.name, AtFlags::empty())?;
                } else {
                    fs::renameat(from.dir, from.name, to.dir, to.name)?;
                }
            }
            _ => self.put_in_place(from, to)?,
        }
        self.has_changed_anything = true;
        locks.into_iter().try_for_each(|dir| self.sync(dir))
    }

    fn remove_if_unchanged(&self, file: Spot<'_>, before: &Stat) -> io::Result<()> {
        let locked = dir::lock(file.dir, ".", self.disk.settings.timeout)?;
        let now = dir::stat(&locked, file.name)?;
        if now.as_ref().map(dir::version) != Some(dir::version(before)) {
            return Err(io::Error::other("its source changed while it was being copied"));
        }
        fs::unlinkat(&locked, file.name, AtFlags::empty())?;
        self.sync(&locked)
    }

    fn copy_file(&mut self, kind: FileType, from: Spot<'_>, to: Spot<'_>) -> io::Result<()> {
        let locked = dir::lock(to.dir, ".", self.disk.settings.timeout)?;
        let clear = || fs::unlinkat(&locked, TEMP_NAME, AtFlags::empty());
        // The lock is ours, so a file of this name is what a killed process left.
        let _ = clear();
        let temp = Spot { dir: &locked, name: OsStr::new(TEMP_NAME) };
        let copied =
            self.copy_to_temp(kind, from, &locked).and_then(|()| self.put_in_place(temp, to));
        copied.inspect_err(|_| _ = clear())?;
        self.has_changed_anything = true;
        self.sync(&locked)
    }

    fn copy_to_temp(&self, kind: FileType, from: Spot<'_>, dir: &OwnedFd) -> io::Result<()> {
        let fill = |mut copy: File| {
            let mut original = dir::open_file(from.dir, from.name)?;
            fs::fchmod(&copy, permissions(&original)?)?;
            io::copy(&mut original, &mut copy)?;
            self.sync(&copy).map(|()| copy)
        };
        match kind {
            FileType::RegularFile => create_temp(dir, fill).map(drop),
            FileType::Symlink => {
                let target = fs::readlinkat(from.dir, from.name, Vec::new())?;
                Ok(fs::symlinkat(&target, dir, TEMP_NAME)?)
            }
            _ => Err(io::Error::other(
                "a pipe, a socket or a device cannot go to another file system",
            )),
        }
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
        if self.disk.sync && !self.options.is_system_call { Ok(fs::fsync(file)?) } else { Ok(()) }
    }
}

fn remove_emptied(dir: Spot<'_>) -> io::Result<()> {
    let _ = fs::unlinkat(dir::enter(dir.dir, dir.name)?, TEMP_NAME, AtFlags::empty());
    match fs::unlinkat(dir.dir, dir.name, AtFlags::REMOVEDIR) {
        // Another process has put something new in it.
        Err(Errno::NOTEMPTY) => Ok(()),
        removed => Ok(removed?),
    }
}

/// A copy has a new owner, so it does not get the bits that would run it as that owner.
fn permissions(file: impl AsFd) -> io::Result<Mode> {
    Ok(Mode::from_raw_mode(fs::fstat(file)?.st_mode) - (Mode::SUID | Mode::SGID))
}
