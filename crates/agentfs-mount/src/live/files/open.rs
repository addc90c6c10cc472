//! Open files: real ones where the backend gives them, and else buffers.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, Weak, atomic::Ordering},
};

use agentfs_core::{Action, Bytes, Error, Node, NodeKind, Opening, VirtualPath};
use fuser::Errno;

use super::{Files, list::Listed};
use crate::by_path::{
    buffer::{Buffer, SaveState},
    failure::Answer,
    tree::Source,
};
use crate::{
    live::inodes::{Ino, SharedBuffer},
    lock,
};

pub(crate) enum Handle {
    Real { ino: Ino, file: Arc<File> },
    Held { ino: Ino, buffer: SharedBuffer, writes: bool },
    StandIn(Bytes),
    Dir(Mutex<Listed>),
}

pub(crate) struct Opened {
    pub(crate) handle: u64,
    /// What the kernel has of the content is still good.
    pub(crate) keeps_cache: bool,
    /// Closing it may have something to save, or exclusive locks to end.
    pub(crate) needs_flush: bool,
}

impl Files {
    pub(crate) fn register(&self, handle: Handle) -> u64 {
        let number = self.next_handle.fetch_add(1, Ordering::Relaxed);
        lock(&self.handles).insert(number, Arc::new(handle));
        number
    }

    pub(crate) fn handle(&self, number: u64) -> Answer<Arc<Handle>> {
        lock(&self.handles).get(&number).cloned().ok_or(Errno::EBADF)
    }

    pub(crate) fn create(
        &self,
        parent: Ino,
        name: &str,
        opening: Opening,
    ) -> Answer<(Ino, Node, Opened)> {
        let _paths = self.hold_paths();
        let path = self.path_in(parent, name)?;
        if let Some(Source::Real(file, node)) = self.tree.open(&path, opening)? {
            let (ino, node) = self.enter(parent, name, node);
            return Ok((ino, node.clone(), self.opened_real(ino, file, &node, opening.write)));
        }
        // The kernel may remember that there was no such name.
        if self.tree.stored.stat(&path)?.is_some() {
            return Err(Errno::EEXIST);
        }
        let mode = opening.create.unwrap_or_default();
        let node = self.tree.stored.make(&path, NodeKind::File, mode);
        self.inodes().unname(parent, name);
        self.touch(parent, false);
        let (ino, node) = self.enter(parent, name, node);
        let buffer = self.share(ino, Buffer::empty(None));
        Ok((ino, node, self.opened_held(ino, buffer, true)))
    }

    pub(crate) fn open(&self, ino: Ino, opening: Opening, truncates: bool) -> Answer<Opened> {
        let _paths = self.hold_paths();
        let path = self.path(ino)?;
        let mut held = self.buffer(ino);
        if let Some(buffer) = &held
            && !self.is_current(&path, buffer)?
        {
            // Whoever has it open keeps what they have, and this one starts from the store.
            held = None;
            self.inodes().get(ino).ok_or(Errno::ESTALE)?.buffer = Weak::new();
        }
        // This also asks the rules, for a file that is held already.
        let real = match self.tree.open(&path, opening) {
            Err(Errno::ENOENT) if held.is_some() => None,
            Err(Errno::ENOENT) => return Err(Errno::ESTALE),
            real => real?,
        };
        if let Some(Source::StandIn(bytes)) = real {
            return self.opened_stand_in(ino, bytes);
        }
        if let Some(Source::Real(file, node)) = real
            && held.is_none()
        {
            if !self.inodes().get(ino).is_some_and(|inode| inode.is(&node)) {
                if opening.write {
                    self.part_other_names(ino, &path, opening);
                }
                return Err(Errno::ESTALE);
            }
            if truncates {
                file.set_len(0)?;
            }
            return Ok(self.opened_real(ino, file, &node, opening.write));
        }
        let buffer = match held {
            Some(buffer) => buffer,
            None if truncates => self.share(ino, Buffer::empty(self.tree.stored.version(&path)?)),
            None => self.share(ino, self.load(ino, &path)?),
        };
        if opening.write {
            self.check_may_hold(&path, &buffer)?;
        }
        if truncates {
            lock(&buffer).resize(0)?;
        }
        let size = lock(&buffer).size;
        self.correct_attributes(ino, |told| told.size != size);
        Ok(self.opened_held(ino, buffer, opening.write))
    }

    /// Opening `parted` to write has made it a file of its own, but the program may have asked by
    /// another name. The kernel asks only once more, so that open must find its file parted already.
    fn part_other_names(&self, ino: Ino, parted: &VirtualPath, opening: Opening) {
        let paths = self.inodes().paths(ino);
        for path in paths.iter().filter(|path| *path != parted) {
            let _ = self.tree.blocking.perform(path, Action::Open(opening));
        }
    }

    /// Whether a buffer has changes of its own, or else is what the store has.
    pub(super) fn is_current(&self, path: &VirtualPath, buffer: &SharedBuffer) -> Answer<bool> {
        let buffer = lock(buffer);
        Ok(match buffer.state {
            SaveState::Saved => buffer.base == self.tree.stored.version(path)?,
            // It is nobody's but its own program's, unless the file has no other content.
            SaveState::Refused => buffer.base.is_none(),
            SaveState::Emptied | SaveState::Written => true,
        })
    }

    fn load(&self, ino: Ino, path: &VirtualPath) -> Answer<Buffer> {
        let modified = self.inodes().get(ino).ok_or(Errno::ESTALE)?.node.modified;
        Buffer::load(&self.tree, path, modified)
            .map_err(|errno| if errno == Errno::ENOENT { Errno::ESTALE } else { errno })
    }

    /// Gives the inode's one buffer, which is another if a second open got there first.
    fn share(&self, ino: Ino, buffer: Buffer) -> SharedBuffer {
        let mut inodes = self.inodes();
        let fresh = Arc::new(Mutex::new(buffer));
        let Some(inode) = inodes.get(ino) else { return fresh };
        if let Some(first) = inode.buffer.upgrade() {
            return first;
        }
        inode.buffer = Arc::downgrade(&fresh);
        fresh
    }

    /// The kernel ends a read at the size that it was last told. If another writer has saved the file
    /// since, a program would get the new content cut to the old length.
    fn correct_attributes(&self, ino: Ino, are_wrong: impl FnOnce(&Node) -> bool) {
        let are_wrong = self.inodes().get(ino).is_some_and(|inode| are_wrong(&inode.node));
        if are_wrong {
            self.freshness.forget_attributes(ino);
        }
    }

    /// Notes who has opened `handle`, if it is a stand-in.
    pub(crate) fn note_opener(&self, ino: Ino, handle: u64, thread: u32) {
        if self.handle(handle).is_ok_and(|it| matches!(*it, Handle::StandIn(_)))
            && let Ok(path) = self.path(ino)
        {
            self.tree.loaders.note(thread, &path);
        }
    }

    fn opened_stand_in(&self, ino: Ino, bytes: Bytes) -> Answer<Opened> {
        // The file was not hidden when the kernel looked, and its pages may be cached.
        if self.inodes().get(ino).is_none_or(|inode| inode.node.host_id.is_some()) {
            return Err(Errno::ESTALE);
        }
        self.correct_attributes(ino, |told| told.size != bytes.len() as u64);
        let handle = self.register(Handle::StandIn(bytes));
        Ok(Opened { handle, keeps_cache: false, needs_flush: false })
    }

    fn opened_real(&self, ino: Ino, file: File, node: &Node, writes: bool) -> Opened {
        self.correct_attributes(ino, |told| {
            (told.size, told.modified) != (node.size, node.modified)
        });
        let file = Arc::new(file);
        let now = (node.size, node.modified, node.changed);
        let mut keeps_cache = false;
        if let Some(inode) = self.inodes().get(ino) {
            keeps_cache = inode.cached.replace(now) == Some(now);
            inode.files.retain(|file| file.strong_count() > 0);
            inode.files.push(Arc::downgrade(&file));
        }
        Opened {
            handle: self.register(Handle::Real { ino, file }),
            keeps_cache,
            needs_flush: writes,
        }
    }

    fn opened_held(&self, ino: Ino, buffer: SharedBuffer, writes: bool) -> Opened {
        let handle = self.register(Handle::Held { ino, buffer, writes });
        Opened { handle, keeps_cache: false, needs_flush: writes }
    }

    pub(crate) fn read(&self, handle: u64, offset: u64, size: u32) -> Answer<Vec<u8>> {
        match &*self.handle(handle)? {
            Handle::Real { ino, file } => {
                let mut bytes = vec![0; size as usize];
                let mut filled = 0;
                // The kernel takes a short answer for the end of the file.
                loop {
                    let count = file.read_at(&mut bytes[filled..], offset + filled as u64)?;
                    if count == 0 {
                        break;
                    }
                    filled += count;
                }
                bytes.truncate(filled);
                // The kernel sees for itself that a file has become shorter.
                self.correct_attributes(*ino, |told| {
                    filled > 0 && told.size < offset + filled as u64
                });
                Ok(bytes)
            }
            Handle::Held { buffer, .. } => Ok(lock(buffer).read(offset, size.into())?),
            Handle::StandIn(bytes) => {
                let rest = usize::try_from(offset).ok().and_then(|start| bytes.get(start..));
                Ok(rest.unwrap_or_default().iter().take(size as usize).copied().collect())
            }
            Handle::Dir(_) => Err(Errno::EISDIR),
        }
    }

    pub(crate) fn write(
        &self,
        handle: u64,
        offset: u64,
        bytes: &[u8],
        appends: bool,
    ) -> Answer<()> {
        match &*self.handle(handle)? {
            // The kernel's idea of the end may be a moment behind a writer outside the mount.
            Handle::Real { ino, file } if appends => {
                self.will_write(*ino)?;
                let flags = rustix::io::ReadWriteFlags::APPEND;
                let mut rest = bytes;
                while !rest.is_empty() {
                    let written =
                        rustix::io::pwritev2(file, &[std::io::IoSlice::new(rest)], 0, flags);
                    rest = &rest[written.map_err(std::io::Error::from)?..];
                }
                Ok(())
            }
            Handle::Real { ino, file } => {
                self.will_write(*ino)?;
                Ok(file.write_all_at(bytes, offset)?)
            }
            Handle::Held { ino, buffer, .. } => {
                let mut buffer = lock(buffer);
                let start = if appends { buffer.size } else { offset };
                self.check_size(*ino, start.saturating_add(bytes.len() as u64), &mut buffer)?;
                Ok(buffer.write((!appends).then_some(offset), bytes)?)
            }
            Handle::StandIn(_) => Err(Errno::EBADF),
            Handle::Dir(_) => Err(Errno::EISDIR),
        }
    }

    /// Tells the backend that a real file is about to be written through its handle. A file that
    /// has been deleted is no longer the tree's, so nothing is told of it.
    fn will_write(&self, ino: Ino) -> Answer<()> {
        let _paths = self.hold_paths();
        let Ok(path) = self.path(ino) else { return Ok(()) };
        self.tree.will_write(&path)
    }

    /// The part that did fit is not saved either, since it would pass for the whole file.
    fn check_size(&self, ino: Ino, size: u64, buffer: &mut Buffer) -> Answer<()> {
        if size <= self.max_file_bytes {
            return Ok(());
        }
        buffer.state = SaveState::Refused;
        let message = format!("would pass the limit of {} bytes for one file", self.max_file_bytes);
        let path = self.path(ino).unwrap_or_else(|_| VirtualPath::root());
        Err(self
            .tree
            .blocking
            .refuse(Error::new(agentfs_core::ErrorKind::TooLarge, message).at(&path)))
    }

    pub(crate) fn resize(&self, ino: Ino, handle: Option<u64>, size: u64) -> Answer<()> {
        let Some(handle) = handle else {
            let handle = self.open(ino, Opening::default().write(true), size == 0)?.handle;
            let resized =
                self.resize(ino, Some(handle), size).and_then(|()| self.sync(handle, false));
            self.release(handle);
            return resized;
        };
        match &*self.handle(handle)? {
            Handle::Real { ino, file } => {
                self.will_write(*ino)?;
                Ok(file.set_len(size)?)
            }
            Handle::Held { buffer, .. } => {
                let mut buffer = lock(buffer);
                self.check_size(ino, size, &mut buffer)?;
                Ok(buffer.resize(size)?)
            }
            Handle::StandIn(_) => Err(Errno::EBADF),
            Handle::Dir(_) => Err(Errno::EISDIR),
        }
    }

    /// One copy of a handle is being closed.
    pub(crate) fn flush(&self, handle: u64) -> Answer<()> {
        match &*self.handle(handle)? {
            Handle::Held { buffer, writes: true, .. }
                if lock(buffer).state == SaveState::Written => {}
            _ => return Ok(()),
        }
        self.sync(handle, false)
    }

    /// With `to_device`, a real file is synced too.
    pub(crate) fn sync(&self, handle: u64, to_device: bool) -> Answer<()> {
        match &*self.handle(handle)? {
            Handle::Real { file, .. } if to_device => Ok(file.sync_all()?),
            Handle::Held { ino, buffer, .. } => {
                let _paths = self.hold_paths();
                self.save(*ino, buffer)
            }
            _ => Ok(()),
        }
    }

    /// No program hears of a failure here, so it is only kept among the refusals.
    pub(crate) fn release(&self, number: u64) {
        let Ok(handle) = self.handle(number) else { return };
        if let Handle::Held { ino, buffer, writes: true } = &*handle {
            let _paths = self.hold_paths();
            let _ = self.save_changes(*ino, buffer);
            let is_last = || {
                self.held_under(&VirtualPath::root()).iter().filter(|it| it.0 == *ino).count() == 1
            };
            let is_saved = lock(buffer).state == SaveState::Saved;
            if !is_saved
                && is_last()
                && let Ok(path) = self.path(*ino)
            {
                self.tree.stored.forget_unsaved(&path);
            }
        }
        lock(&self.handles).remove(&number);
    }

    pub(super) fn save(&self, ino: Ino, buffer: &SharedBuffer) -> Answer<()> {
        let mut buffer = lock(buffer);
        let Ok(path) = self.path(ino) else { return Ok(()) };
        if buffer.state == SaveState::Saved {
            return Ok(());
        }
        let is_real = buffer.save(&self.tree, &path)?;
        // On a disk, saving makes a new file, which to the kernel is still this one.
        if is_real && let Ok(node) = self.tree.describe(&path) {
            self.inodes().update(ino, node);
        }
        Ok(())
    }

    /// As [`save`](Self::save), but does not try again what has been refused already.
    fn save_changes(&self, ino: Ino, buffer: &SharedBuffer) -> Answer<()> {
        let is_refused = lock(buffer).state == SaveState::Refused;
        if is_refused { Ok(()) } else { self.save(ino, buffer) }
    }

    /// Saves every open file that has changed. The kernel tells of a last close some time after
    /// the program has gone on, so some of these are open no longer.
    ///
    /// A file that has only been emptied is most often about to be filled. With `spare_emptied`,
    /// one that has older content keeps that.
    pub(crate) fn save_all(&self, spare_emptied: bool) {
        let _paths = self.hold_paths();
        for (ino, buffer) in self.held_under(&VirtualPath::root()) {
            let is_emptied =
                |buffer: &Buffer| buffer.state == SaveState::Emptied && buffer.base.is_some();
            let is_spared = spare_emptied && is_emptied(&lock(&buffer));
            if !is_spared {
                // Its failure is kept among the refusals.
                let _ = self.save_changes(ino, &buffer);
            }
        }
    }

    /// The buffers of the open files at or beneath `top`, once for each handle.
    pub(super) fn held_under(&self, top: &VirtualPath) -> Vec<(Ino, SharedBuffer)> {
        let mut held = Vec::new();
        for handle in lock(&self.handles).values() {
            if let Handle::Held { ino, buffer, .. } = &**handle {
                held.push((*ino, buffer.clone()));
            }
        }
        held.retain(|(ino, _)| self.path(*ino).is_ok_and(|path| path.starts_with(top)));
        held
    }

    /// Loads a held file again if it has no changes of its own, and `node` shows that the store's
    /// has grown, as a log's does under `tail -f`. Any other change would mix two files for a reader.
    pub(super) fn follow_the_store(&self, ino: Ino, node: &Node) {
        let Some(buffer) = self.buffer(ino) else { return };
        let mut buffer = lock(&buffer);
        let may_differ = buffer.size != node.size || buffer.modified != node.modified;
        if buffer.state == SaveState::Saved
            && may_differ
            && let Ok(mut newer) =
                self.path(ino).and_then(|path| Buffer::load(&self.tree, &path, node.modified))
            && newer.read(0, buffer.size).ok() == buffer.read(0, u64::MAX).ok()
        {
            *buffer = newer;
        }
    }

    /// Runs a change of attributes. On a disk it makes a new version, which is no other writer's.
    pub(super) fn keeping_base(
        &self,
        ino: Ino,
        path: &VirtualPath,
        change: impl FnOnce() -> Answer<()>,
    ) -> Answer<()> {
        let Some(buffer) = self.buffer(ino) else { return change() };
        let mut buffer = lock(&buffer);
        let version = || self.tree.stored.version(path);
        let is_current = buffer.base.is_some() && buffer.base == version()?;
        change()?;
        if is_current {
            buffer.base = version()?;
        }
        Ok(())
    }
}
