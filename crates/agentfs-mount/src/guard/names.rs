//! Making, removing and renaming names for a program.
//!
//! Outside the guarded directories these calls continue. If a path is swapped meanwhile, it leads to
//! a read-only mount at worst, since no program is ever given one of the host's directories.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use agentfs_core::{Action, NodeKind, VirtualPath};
use rustix::{
    fs::{self, FileType, OFlags},
    net::SocketAddrUnix,
};

use super::{
    Answer, Errno, State,
    call::Path,
    caller::Caller,
    listener::Reply,
    place::{Place, by_handle, identity},
};

/// The tree's path for a name that is about to be made, if it is in the tree.
fn vacant(place: Place, is_dir: bool) -> Answer<Option<VirtualPath>> {
    match place.found {
        _ if place.path.is_none() => Ok(None),
        Some(_) => Err(Errno(libc::EEXIST)),
        None if place.must_be_dir && !is_dir => Err(Errno(libc::ENOENT)),
        None => Ok(place.path),
    }
}

impl State {
    pub(super) fn make_dir(&mut self, caller: &Caller<'_>, path: Path, mode: u32) -> Answer<Reply> {
        let Some(path) = vacant(self.walker(caller).locate(path)?, true)? else {
            return Ok(Reply::Continue);
        };
        let mode = mode & 0o1777 & !caller.umask()?;
        self.tree.make(&path, Action::MakeDir(mode))?;
        self.widen(&path, mode)
    }

    pub(super) fn make_node(
        &mut self,
        caller: &Caller<'_>,
        path: Path,
        mode: u32,
    ) -> Answer<Reply> {
        let Some(path) = vacant(self.walker(caller).locate(path)?, false)? else {
            return Ok(Reply::Continue);
        };
        let bits = mode & 0o1777 & !caller.umask()?;
        match mode & libc::S_IFMT {
            0 | libc::S_IFREG => drop(self.open_in_tree(&path, OFlags::WRONLY, Some(bits))?),
            libc::S_IFIFO => {
                drop(self.tree.make(&path, Action::MakeSpecial(NodeKind::Pipe, bits))?)
            }
            libc::S_IFSOCK => {
                self.tree.make(&path, Action::MakeSpecial(NodeKind::Socket, bits))?;
                self.hidden.own_socket(&self.areas.on_host(&path)?);
            }
            libc::S_IFCHR | libc::S_IFBLK | libc::S_IFDIR => return Err(Errno(libc::EPERM)),
            _ => return Err(Errno(libc::EINVAL)),
        }
        self.widen(&path, bits)
    }

    pub(super) fn make_link(
        &mut self,
        caller: &Caller<'_>,
        path: Path,
        target: u64,
    ) -> Answer<Reply> {
        let target = OsString::from_vec(caller.read_path(target)?);
        let Some(path) = vacant(self.walker(caller).locate(path)?, false)? else {
            return Ok(Reply::Continue);
        };
        self.tree.make(&path, Action::MakeLink(target.into()))?;
        Ok(Reply::DONE)
    }

    pub(super) fn hard_link(
        &mut self,
        caller: &Caller<'_>,
        path: Path,
        original: Path,
    ) -> Answer<Reply> {
        let original = self.walker(caller).locate(original)?.existing()?;
        original.found.ok_or(Errno(libc::ENOENT))?;
        let Some(path) = vacant(self.walker(caller).locate(path)?, false)? else {
            return Ok(Reply::Continue);
        };
        let original = self.in_same_area(original.path, &path)?;
        // A `connect` is not heard, and could come before the new name has a mask.
        if self.hidden.is_users_socket(&original) {
            return Err(Errno(libc::EACCES));
        }
        if self.tree.make(&path, Action::HardLink(original.clone()))?.kind == NodeKind::File {
            self.hidden.has_made(&path);
        }
        self.writers.add_name(&original, path);
        Ok(Reply::DONE)
    }

    /// With `EXDEV`, programs copy instead.
    fn in_same_area(&self, path: Option<VirtualPath>, other: &VirtualPath) -> Answer<VirtualPath> {
        let top = |path: &VirtualPath| self.areas.holding(path).map(|area| &area.top);
        path.filter(|path| top(path) == top(other)).ok_or(Errno(libc::EXDEV))
    }

    /// Only `bind` can make a socket that listens. So the tree judges and records one that does not,
    /// and the program's own then takes its place.
    pub(super) fn bind(
        &mut self,
        caller: &Caller<'_>,
        socket: i32,
        address: u64,
        length: u32,
    ) -> Answer<Reply> {
        let mut bytes = [0; size_of::<libc::sockaddr_un>()];
        let Some(bytes) = bytes.get_mut(..length as usize) else { return Ok(Reply::Continue) };
        caller.read(address, bytes)?;
        let name = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes());
        let name = name.and_then(|name| name.split(|byte| *byte == 0).next()).unwrap_or_default();
        if name.is_empty() {
            return Ok(Reply::Continue);
        }
        let here =
            Path { start: libc::AT_FDCWD, address: None, follows_last: false, may_be_empty: false };
        let place = self.walker(caller).to_change(here, name)?;
        let Some(path) = vacant(place, false).map_err(|_| Errno(libc::EADDRINUSE))? else {
            return Ok(Reply::Continue);
        };
        let (socket, mode) = (caller.open_file(socket)?, 0o777 & !caller.umask()?);
        let on_host = self.areas.on_host(&path)?;
        self.tree.make(&path, Action::MakeSpecial(NodeKind::Socket, mode))?;
        fs::unlink(&on_host)?;
        // An address has room for only about a hundred bytes.
        let dir = std::fs::File::open(on_host.parent().unwrap_or(&on_host))?;
        let short =
            [by_handle(&dir).as_bytes(), on_host.file_name().unwrap_or_default().as_bytes()]
                .join(&b'/');
        rustix::net::bind(
            socket,
            &SocketAddrUnix::new(&on_host).or_else(|_| SocketAddrUnix::new(short))?,
        )?;
        self.hidden.own_socket(&on_host);
        Ok(fs::chmod(&on_host, fs::Mode::from_raw_mode(mode)).map(|()| Reply::DONE)?)
    }

    pub(super) fn remove(
        &mut self,
        caller: &Caller<'_>,
        path: Path,
        is_dir: bool,
    ) -> Answer<Reply> {
        let place = self.walker(caller).locate(path)?.existing()?;
        let Some(path) = &place.path else { return Ok(Reply::Continue) };
        match (place.kind().ok_or(Errno(libc::ENOENT))? == FileType::Directory, is_dir) {
            (true, false) => return Err(Errno(libc::EISDIR)),
            (false, true) => return Err(Errno(libc::ENOTDIR)),
            (true, true) if place.name == "." => return Err(Errno(libc::EINVAL)),
            (true, true) if place.name == ".." => return Err(Errno(libc::ENOTEMPTY)),
            _ if place.is_mount_point => return Err(Errno(libc::EBUSY)),
            (true, true) => self.tree.remove_dir(path)?,
            (false, false) => self.tree.remove(path)?,
        }
        self.held.forget(path);
        Ok(Reply::DONE)
    }

    pub(super) fn rename(
        &mut self,
        caller: &Caller<'_>,
        from: Path,
        to: Path,
        flags: u32,
    ) -> Answer<Reply> {
        let from = self.walker(caller).locate(from)?.existing()?;
        let to = self.walker(caller).locate(to)?;
        let (source, destination) = match (from.path.clone(), to.path.clone()) {
            (None, None) => return Ok(Reply::Continue),
            (source, Some(destination)) => (self.in_same_area(source, &destination)?, destination),
            (Some(_), None) => return Err(Errno(libc::EXDEV)),
        };
        let may_replace = match flags {
            0 => true,
            libc::RENAME_NOREPLACE => false,
            _ => return Err(Errno(libc::EINVAL)),
        };
        if from.is_dots() || to.is_dots() || from.is_mount_point || to.is_mount_point {
            return Err(Errno(libc::EBUSY));
        }
        let moved = from.found.ok_or(Errno(libc::ENOENT))?;
        let is_dir = from.kind() == Some(FileType::Directory);
        let errno = match to.found {
            Some(_) if !may_replace => libc::EEXIST,
            _ if to.must_be_dir && !is_dir => libc::ENOTDIR,
            Some(there) if identity(&there) == identity(&moved) => return Ok(Reply::DONE),
            _ if destination.starts_with(&source) => libc::EINVAL,
            _ if source.starts_with(&destination) => libc::ENOTEMPTY,
            Some(_) if is_dir && to.kind() != from.kind() => libc::ENOTDIR,
            Some(_) if !is_dir && to.kind() == Some(FileType::Directory) => libc::EISDIR,
            _ => {
                self.held.save_changed(&self.tree);
                self.tree.rename(&source, &destination, may_replace)?;
                self.held.rename(&self.tree, &source, &destination);
                self.writers.rename(&source, &destination);
                return Ok(Reply::DONE);
            }
        };
        Err(Errno(errno))
    }
}
