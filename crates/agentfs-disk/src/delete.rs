//! Deleting a file, a link or a tree (rules D1, K2 and A2).

use std::{ffi::OsStr, os::fd::OwnedFd};

use agentfs_core::{
    DeleteOptions, Entry, Error, Filter, Precondition, Result, Version, VirtualPath,
};
use rustix::{
    fs::{AtFlags, FileType, fsync, unlinkat},
    io::Errno,
};

use crate::{
    Disk, databases, dir,
    errors::At,
    place::{LastLink, Names, Place},
};

impl Disk {
    /// Returns how many files went.
    pub(crate) fn delete_path(&self, path: &VirtualPath, options: &DeleteOptions) -> Result<u64> {
        let filter = &options.context.filter;
        let place = self.locate_discreetly(path, LastLink::Keep, filter)?;
        place.check(path, filter)?;
        let entry = place.stat.as_ref().map(|stat| dir::entry(path, stat));
        match agentfs_kit::visible(filter, path, entry)? {
            Entry { is_dir: false, .. } => self.delete_file(&place, path, options).map(|()| 1),
            _ if options.precondition != Precondition::Any => Err(Error::is_a_directory(path)),
            _ => self.delete_tree(&place, path, options),
        }
    }

    fn delete_file(
        &self,
        place: &Place,
        path: &VirtualPath,
        options: &DeleteOptions,
    ) -> Result<()> {
        let locked = dir::lock(place.dir(), ".", self.settings.timeout).at(path)?;
        if options.precondition != Precondition::Any {
            // The version of a link is that of the file it leads to, as `stat` gives it.
            let version: Option<Version> = self.find(path, &Filter::default())?.1.version;
            options.precondition.check(path, version.as_ref())?;
        }
        if !options.context.from_program {
            databases::check_not_in_use(&locked, &place.name, path)?;
        }
        if options.dry_run {
            return Ok(());
        }
        self.own_links.forget_name(place);
        unlinkat(&locked, &place.name, AtFlags::empty()).at(path)?;
        // A program's own `unlink` would not be synced, and a crash can only bring the file back.
        if options.context.from_program { Ok(()) } else { self.sync_dir(&locked, path) }
    }

    fn delete_tree(
        &self,
        place: &Place,
        path: &VirtualPath,
        options: &DeleteOptions,
    ) -> Result<u64> {
        let names = Names::of(path, place);
        let filter = &names.filter_beneath(&options.context.filter);
        let run = |dry_run| {
            TreeDeletion { disk: self, top: path, filter, dry_run }.clear(
                place.dir(),
                &place.name,
                &names,
                0,
            )
        };
        if options.dry_run {
            return run(true);
        }
        // A dry run goes first, so that a protected file stops the delete before anything has gone.
        if !filter.is_open() {
            run(true)?;
        }
        let files = run(false)?;
        self.sync_dir(&dir::open_dir(place.dir(), ".").at(path)?, path)?;
        Ok(files)
    }

    fn sync_dir(&self, dir: &OwnedFd, path: &VirtualPath) -> Result<()> {
        if self.sync { fsync(dir).at(path) } else { Ok(()) }
    }
}

struct TreeDeletion<'a> {
    disk: &'a Disk,
    top: &'a VirtualPath,
    filter: &'a Filter,
    dry_run: bool,
}

impl TreeDeletion<'_> {
    /// Deletes the directory `name`, or only empties it if that is `.`.
    fn clear(&self, parent: &OwnedFd, name: &OsStr, names: &Names, depth: usize) -> Result<u64> {
        dir::check_depth(depth, self.top)?;
        let locked = match dir::lock(parent, name, self.disk.settings.timeout) {
            Err(Errno::NOENT) => return Ok(0),
            locked => locked.at(self.top)?,
        };
        let mut files = 0;
        for (child, kind) in dir::children(&locked).at(self.top)? {
            let names = names.child(&child);
            if !names.pass(self.filter, kind) {
                return Err(Error::holds_protected_files(self.top));
            }
            files += match kind {
                FileType::Directory => self.clear(&locked, &child, &names, depth + 1)?,
                _ => self.unlink(&locked, &child, AtFlags::empty()).map(|()| 1)?,
            };
        }
        self.unlink(&locked, dir::TEMP_NAME.as_ref(), AtFlags::empty())?;
        if name != "." {
            self.unlink(parent, name, AtFlags::REMOVEDIR)?;
        }
        Ok(files)
    }

    fn unlink(&self, dir: &OwnedFd, name: &OsStr, flags: AtFlags) -> Result<()> {
        if self.dry_run {
            return Ok(());
        }
        match unlinkat(dir, name, flags) {
            // Another process has deleted it, or has put something new in it.
            Err(Errno::NOENT | Errno::NOTEMPTY) => Ok(()),
            done => done.at(self.top),
        }
    }
}
