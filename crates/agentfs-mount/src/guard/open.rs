//! Opening a file for a program.

use std::{
    fs::File,
    os::fd::{AsFd, OwnedFd},
};

use agentfs_core::{NodeChange, Opening, VirtualPath};
use rustix::fs::{self, FileType, Mode, OFlags};

use super::{
    Answer, Errno, State,
    call::{Path, WRITING},
    caller::Caller,
    held::in_memory,
    listener::Reply,
    outside,
    place::{Place, by_handle, identity},
    walker::Purpose,
};
use crate::by_path::tree::Source;

/// How often to look again when another program makes or removes the file meanwhile.
const ATTEMPTS: usize = 4;

pub(super) fn opened(file: impl Into<OwnedFd>, flags: OFlags) -> Reply {
    Reply::File { file: file.into(), closes_at_exec: flags.contains(OFlags::CLOEXEC) }
}

/// Opens what `handle` is on once more, with the program's `flags`.
pub(super) fn reopen(handle: impl AsFd, flags: OFlags) -> Answer<OwnedFd> {
    let flags = flags - (OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW);
    Ok(fs::open(by_handle(&handle), flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())?)
}

impl State {
    pub(super) fn open(
        &mut self,
        caller: &Caller<'_>,
        path: Path,
        flags: i32,
        mode: u32,
    ) -> Answer<Reply> {
        let writes = flags & WRITING != 0;
        let flags = OFlags::from_bits_retain(flags.cast_unsigned());
        if flags.contains(OFlags::PATH) {
            return Ok(Reply::Continue);
        }
        if !writes {
            return self.open_to_read(caller, path, flags);
        }
        if flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
            return Err(Errno(libc::EINVAL));
        }
        // A call that writes never continues. Its path could be swapped for `/proc/self/fd/N`, which
        // leads to the host's writable mount if the guard has opened that file.
        let mut attempts = 0;
        loop {
            let place = self.walker(caller).locate(path)?;
            attempts += 1;
            match self.open_to_write(caller, &place, flags, mode) {
                Err(Errno(libc::EEXIST | libc::ENOENT | libc::ESTALE))
                    if attempts < ATTEMPTS
                        && flags.intersection(OFlags::CREATE | OFlags::EXCL) == OFlags::CREATE => {}
                reply => return reply,
            }
        }
    }

    /// The masks keep hidden files unread. This gives a program that names one its stand-in or the
    /// reason, and keeps it from a file that has been saved too lately to have a mask.
    fn open_to_read(&mut self, caller: &Caller<'_>, path: Path, flags: OFlags) -> Answer<Reply> {
        let text = path.address.and_then(|it| caller.read_path(it).ok()).unwrap_or_default();
        if !self.hidden.may_name(&text, &self.areas) {
            return Ok(Reply::Continue);
        }
        let place = match self.walker(caller).follow(path, &text, Purpose::Read) {
            Err(Errno(libc::ENOENT)) if !text.starts_with(b"/proc/") => {
                return Err(Errno(libc::ENOENT));
            }
            Err(_) => return Ok(Reply::Continue),
            Ok(place) => place.existing()?,
        };
        let Some(path) = &place.path else { return Ok(Reply::Continue) };
        let kind = place.kind().ok_or(Errno(libc::ENOENT))?;
        let is_plain = |it: &super::Area| !it.hears_reads && it.is_plain(path, false);
        if kind == FileType::Directory && self.hidden.is_covered(path) {
            self.tree.describe(path)?;
        }
        if kind != FileType::RegularFile
            || flags.contains(OFlags::DIRECTORY)
            || self.areas.holding(path).is_some_and(is_plain)
        {
            return Ok(Reply::Continue);
        }
        let bytes = match self.tree.open(path, Opening::default().read(true))? {
            Some(Source::Real(file, _)) => return Ok(opened(with_flags(file, flags)?, flags)),
            Some(Source::StandIn(bytes)) => {
                self.tree.loaders.note(caller.thread, path);
                bytes
            }
            None => self.tree.blocking.answer(self.tree.blocking.download(path))?.bytes,
        };
        // Programs such as `cp` check that they have opened the very file that they have looked at.
        let shown = place.open_handle()?;
        if self.hidden.fill_mask(path, &bytes)? == Some(identity(&fs::fstat(&shown)?)) {
            return Ok(opened(reopen(shown, flags)?, flags));
        }
        let mode = fs::lstat(self.areas.on_host(path)?)?.st_mode;
        Ok(opened(reopen(in_memory(&bytes, mode | 0o400)?, flags)?, flags))
    }

    fn open_to_write(
        &mut self,
        caller: &Caller<'_>,
        place: &Place,
        flags: OFlags,
        mode: u32,
    ) -> Answer<Reply> {
        let is_unnamed = flags.contains(OFlags::TMPFILE);
        match place.kind() {
            _ if flags.contains(OFlags::CREATE) && place.must_be_dir => {
                return Err(Errno(libc::EISDIR));
            }
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => {
                return Err(Errno(libc::EEXIST));
            }
            Some(FileType::Symlink) => return Err(Errno(libc::ELOOP)),
            // It could be given a name unheard. Programs then make a file that has one.
            Some(FileType::Directory) if is_unnamed && place.path.is_some() => {
                return Err(Errno(libc::EOPNOTSUPP));
            }
            Some(FileType::Directory) if is_unnamed => {}
            Some(FileType::Directory) => return Err(Errno(libc::EISDIR)),
            Some(_) if place.must_be_dir || flags.contains(OFlags::DIRECTORY) => {
                return Err(Errno(libc::ENOTDIR));
            }
            None if !flags.contains(OFlags::CREATE) => return Err(Errno(libc::ENOENT)),
            _ => {}
        }
        let is_new = place.found.is_none() || is_unnamed;
        let create = if is_new { Some(mode & 0o1777 & !caller.umask()?) } else { None };
        match (&place.path, place.kind()) {
            // It only makes sure that the file is there, as `flock` does.
            (Some(_), Some(_)) if !flags.intersects(OFlags::RWMODE | OFlags::TRUNC) => {
                Ok(Reply::Continue)
            }
            (Some(path), None | Some(FileType::RegularFile)) => {
                Ok(opened(self.open_in_tree(path, flags, create)?, flags))
            }
            _ => outside::open(caller, place, flags, create, self.umask),
        }
    }

    pub(super) fn open_in_tree(
        &mut self,
        path: &VirtualPath,
        flags: OFlags,
        create: Option<u32>,
    ) -> Answer<OwnedFd> {
        let reads = !flags.contains(OFlags::WRONLY);
        // Through `/proc`, a file that is open for writing can be opened for reading.
        let must_read = create.is_none() && self.hidden.is_covered(path);
        let mut opening = Opening::default().read(reads || must_read).write(true);
        opening.create = create;
        if let Some(file) = self.held.open_again(path, flags) {
            return file;
        }
        let Some(Source::Real(file, node)) = self.tree.open(path, opening)? else {
            return self.held.open(&self.tree, path, flags, create);
        };
        if let Some(mode) = create.filter(|mode| mode & self.umask != 0) {
            fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        }
        if create.is_none() && flags.contains(OFlags::TRUNC) {
            file.set_len(0)?;
        }
        self.writers.add(path.clone(), node.host_id);
        if create.is_some() {
            self.hidden.has_made(path);
        }
        if must_read || !flags.intersects(OFlags::RWMODE) {
            return reopen(file, flags - OFlags::TRUNC);
        }
        // A file that has just been made has no other flags, so most programs want none changed.
        let only_for_opening = OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC | OFlags::NOCTTY;
        let usual = OFlags::RWMODE | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::LARGEFILE;
        if create.is_some() && (usual | only_for_opening).contains(flags) {
            return Ok(file.into());
        }
        with_flags(file, flags)
    }

    pub(super) fn truncate(&mut self, caller: &Caller<'_>, path: Path, size: i64) -> Answer<Reply> {
        let size = size.try_into().map_err(|_| Errno(libc::EINVAL))?;
        let place = self.walker(caller).locate(path)?.existing()?;
        let file = match (&place.path, place.kind().ok_or(Errno(libc::ENOENT))?) {
            (Some(path), FileType::RegularFile) => self.open_in_tree(path, OFlags::WRONLY, None)?,
            (None, FileType::RegularFile) => {
                reopen(place.open_handle()?, OFlags::WRONLY | OFlags::NONBLOCK)?
            }
            (_, FileType::Directory) => return Err(Errno(libc::EISDIR)),
            _ => return Err(Errno(libc::EINVAL)),
        };
        fs::ftruncate(file, size)?;
        self.held.save_closed(&self.tree);
        Ok(Reply::DONE)
    }

    /// Gives what has just been made its `mode`, if this process's own umask has narrowed that.
    pub(super) fn widen(&self, path: &VirtualPath, mode: u32) -> Answer<Reply> {
        if mode & self.umask != 0 {
            let mut change = NodeChange::default();
            change.mode = Some(mode);
            self.tree.change(path, change)?;
        }
        Ok(Reply::DONE)
    }
}

/// Gives a file that the tree has opened the rest of the program's `flags`.
fn with_flags(file: File, flags: OFlags) -> Answer<OwnedFd> {
    // These cannot be set afterwards.
    if flags.intersects(OFlags::SYNC) {
        return reopen(file, flags - OFlags::TRUNC);
    }
    fs::fcntl_setfl(&file, flags)?;
    Ok(file.into())
}
