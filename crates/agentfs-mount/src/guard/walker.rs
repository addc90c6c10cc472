//! Following a program's path, as the kernel would follow it for that program.
//!
//! What comes out is a handle, so nothing that the program does afterwards can make it lead elsewhere.

use std::{
    ffi::{OsStr, OsString},
    os::{
        fd::OwnedFd,
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::PathBuf,
};

use agentfs_kit::OpenDirs;
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat},
    io::Errno as Sys,
};

use super::{
    Answer, Errno,
    areas::Areas,
    call::Path,
    caller::Caller,
    hidden::Hidden,
    place::{DIRECTORY, HANDLE, Place, by_handle, identity, kind},
};
use crate::by_path::tree::Tree;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// How a removed directory's path ends. A link could be given that very name.
const DELETED: &[u8] = b" (deleted)";

/// The path that `handle` has among the mounts that it was opened in.
fn path_of(handle: &OwnedFd) -> Answer<PathBuf> {
    let path = fs::readlink(by_handle(handle), Vec::new())?;
    Ok(OsString::from_vec(path.into_bytes()).into())
}

pub(super) struct Walker<'a> {
    pub(super) caller: &'a Caller<'a>,
    pub(super) areas: &'a Areas,
    pub(super) hidden: &'a Hidden,
    pub(super) tree: &'a Tree,
    pub(super) open_dirs: &'a OpenDirs,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Read,
    Change,
}

impl Walker<'_> {
    /// The place that a call would change.
    pub(super) fn locate(&self, path: Path) -> Answer<Place> {
        match path.address {
            Some(address) => self.to_change(path, &self.caller.read_path(address)?),
            None => self.to_change(Path { may_be_empty: true, ..path }, b""),
        }
    }

    /// As [`locate`](Self::locate), for a path whose `text` has been read. A directory that is
    /// read-only for the tree too is left to the sandbox's own mount.
    pub(super) fn to_change(&self, path: Path, text: &[u8]) -> Answer<Place> {
        let place = self.follow(path, text, Purpose::Change)?;
        match place.path.as_ref().and_then(|path| self.areas.holding(path)) {
            // An open file may be on the host's mount.
            Some(area) if area.is_read_only && place.name.is_empty() => Err(Errno(libc::EROFS)),
            Some(area) if area.is_read_only => Ok(Place { path: None, ..place }),
            _ => Ok(place),
        }
    }

    pub(super) fn follow(&self, path: Path, text: &[u8], purpose: Purpose) -> Answer<Place> {
        let place = match text {
            [] if path.may_be_empty => self.of_handle(self.caller.handle(path.start)?),
            [] => Err(Errno(libc::ENOENT)),
            _ if let Some(place) = self.plainly(path, text, purpose) => place,
            [b'/', ..] => self.walk(self.caller.root()?, text, path.follows_last),
            _ => self.walk(self.caller.handle(path.start)?, text, path.follows_last),
        };
        self.caller.check_waiting().and(place)
    }

    /// Most paths have no link and no `..` in them, and the kernel walks those in one call. For any
    /// other this gives `None`.
    fn plainly(&self, path: Path, text: &[u8], purpose: Purpose) -> Option<Answer<Place>> {
        let root = self.caller.view?.common_root()?;
        let mut inside = Vec::new();
        if !text.starts_with(b"/") {
            inside = self.caller.path_of(path.start).ok()?;
            inside.push(b'/');
        }
        inside.extend(text.strip_prefix(b"./").unwrap_or(text));
        let (dir, name) = inside.split_at(inside.iter().rposition(|byte| *byte == b'/')? + 1);
        let mut way = dir.strip_prefix(b"/")?.split(|byte| *byte == b'/').rev().skip(1);
        let is_odd = |name: &[u8]| matches!(name, b"" | b"." | b"..") || name.ends_with(DELETED);
        if is_odd(name) || way.any(|name| is_odd(name) || self.hidden.has_name(name)) {
            return None;
        }
        let (inside, name) = (OsStr::from_bytes(&inside).as_ref(), OsStr::from_bytes(name));
        if purpose == Purpose::Change
            && let Some(place) = self.on_host(inside, name, path.follows_last)
        {
            return Some(place);
        }
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let handle = match fs::openat2(root, dir, DIRECTORY, Mode::empty(), within) {
            Err(Sys::NOENT) => return Some(Err(Sys::NOENT.into())),
            handle => handle.ok()?,
        };
        let found = match fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Sys::NOENT) => None,
            Ok(found) if kind(&found) != FileType::Symlink || !path.follows_last => Some(found),
            _ => return None,
        };
        Some(self.place_at(inside, handle, name.to_owned(), found))
    }

    /// Where the sandbox has neither a mask nor a mount, it shows just what the host has. The tree is
    /// going to make its change there, so one walk serves both.
    fn on_host(
        &self,
        inside: &std::path::Path,
        name: &OsStr,
        follows_last: bool,
    ) -> Option<Answer<Place>> {
        if self.hidden.has_name(name.as_bytes()) || self.areas.is_mount_point(inside) {
            return None;
        }
        let path = self.areas.of_sandbox_path(inside).ok()??;
        let area = self.areas.holding(&path).filter(|it| !it.is_read_only && it.top != path)?;
        let dir = match area.open_parent(&path, self.open_dirs) {
            Err(Sys::NOENT) => return Some(Err(Sys::NOENT.into())),
            dir => dir.ok()?,
        };
        let found = match fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Sys::NOENT) => None,
            found => Some(found.ok()?),
        };
        match found.as_ref().map(kind) {
            None | Some(FileType::RegularFile | FileType::Directory) => {}
            Some(FileType::Symlink) if !follows_last => {}
            Some(_) => return None,
        }
        let (name, path) = (name.to_owned(), Some(path));
        Some(Ok(Place {
            handle: None,
            name,
            path,
            found,
            must_be_dir: false,
            is_mount_point: false,
        }))
    }

    fn walk(&self, mut dir: OwnedFd, text: &[u8], follows_last: bool) -> Answer<Place> {
        let mut must_be_dir = text.ends_with(b"/");
        let mut rest = names(text);
        let mut links = 0;
        while let Some(mut name) = rest.pop() {
            if name == ".."
                && identity(&fs::fstat(&dir)?) == identity(&fs::fstat(self.caller.root()?)?)
            {
                name = ".".into();
            }
            let found = match fs::statat(&dir, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Sys::NOENT) if rest.is_empty() => None,
                found => Some(found?),
            };
            let is_link = found.as_ref().map(kind) == Some(FileType::Symlink);
            if rest.is_empty() && !(is_link && follows_last) {
                return Ok(Place { must_be_dir, ..self.place(dir, name, found)? });
            }
            if !is_link {
                self.check_not_hidden(&dir, &name)?;
                dir = fs::openat(&dir, &name, DIRECTORY, Mode::empty())?;
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Sys::LOOP.into());
            }
            let Some(target) = self.target(&dir, &name)? else {
                dir = fs::openat(&dir, &name, HANDLE, Mode::empty())?;
                if rest.is_empty() {
                    return self.of_handle(dir);
                }
                continue;
            };
            must_be_dir |= rest.is_empty() && target.ends_with(b"/");
            if target.starts_with(b"/") {
                dir = self.caller.root()?;
            }
            rest.extend(names(&target));
        }
        Err(Sys::NOENT.into())
    }

    /// Gives `None` for a link in `/proc` that stands for an open file, and has no path to follow.
    fn target(&self, dir: &OwnedFd, name: &OsStr) -> Answer<Option<Vec<u8>>> {
        const PROC_ROOT_INODE: u64 = 1;
        if fs::fstatfs(dir)?.f_type == fs::PROC_SUPER_MAGIC {
            if fs::fstat(dir)?.st_ino != PROC_ROOT_INODE {
                return Ok(None);
            }
            if name == "self" || name == "thread-self" {
                return Ok(Some(self.caller.own_dir_in_proc(name != "self")?.into()));
            }
        }
        Ok(Some(fs::readlinkat(dir, name, Vec::new())?.into_bytes()))
    }

    fn place(&self, handle: OwnedFd, name: OsString, found: Option<Stat>) -> Answer<Place> {
        let mut inside = path_of(&handle)?;
        if inside.as_os_str().as_bytes().ends_with(DELETED) && fs::fstat(&handle)?.st_nlink == 0 {
            return Err(Sys::NOENT.into());
        }
        if name == ".." {
            inside.pop();
        } else if name != "." {
            inside.push(&name);
        }
        self.place_at(&inside, handle, name, found)
    }

    fn place_at(
        &self,
        inside: &std::path::Path,
        handle: OwnedFd,
        name: OsString,
        found: Option<Stat>,
    ) -> Answer<Place> {
        let path = self.areas.of_sandbox_path(inside)?;
        let is_mount_point = self.areas.is_mount_point(inside);
        Ok(Place { handle: Some(handle), name, path, found, must_be_dir: false, is_mount_point })
    }

    /// The tree is asked about a hidden directory on the way, so that its reason is kept.
    fn check_not_hidden(&self, dir: &OwnedFd, name: &OsStr) -> Answer<()> {
        if self.hidden.has_name(name.as_bytes())
            && let Some(path) = self.areas.of_sandbox_path(&path_of(dir)?.join(name))?
            && self.hidden.is_covered(&path)
        {
            self.tree.describe(&path)?;
        }
        Ok(())
    }

    /// An open file may be the sandbox's, or one that the guard has opened on the host. Its path is
    /// believed only if that leads to the very file.
    fn of_handle(&self, handle: OwnedFd) -> Answer<Place> {
        let found = fs::fstat(&handle)?;
        let named = path_of(&handle)?;
        let is_it = |other: Stat| identity(&other) == identity(&found);
        let paths = [self.areas.of_sandbox_path(&named)?, self.areas.of_host_path(&named)];
        let leads_there =
            |path: &_| self.areas.on_host(path).is_ok_and(|it| fs::lstat(it).is_ok_and(is_it));
        let path = paths.iter().flatten().find(|path| leads_there(path)).cloned();
        // A deleted file, a pipe and `/dev/null` are harmless. Anything else must be the sandbox's own.
        if path.is_none() && found.st_nlink > 0 && named.is_absolute() {
            let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
            let flags = HANDLE | OFlags::NOFOLLOW;
            let own = fs::openat2(self.caller.root()?, &named, flags, Mode::empty(), within).ok();
            let own = own.filter(|own| fs::fstat(own).is_ok_and(is_it));
            let is_stream = kind(&found) == FileType::Fifo || found.st_rdev == fs::makedev(1, 3);
            let handle = own.or(is_stream.then_some(handle)).ok_or(Sys::ACCESS)?;
            return Ok(Place::of_handle(handle, None, found));
        }
        Ok(Place::of_handle(handle, path, found))
    }
}

/// The names of a path, the last first. The root has one, `.`.
fn names(path: &[u8]) -> Vec<OsString> {
    let names = path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
    let names = Vec::from_iter(names.map(|name| OsStr::from_bytes(name).to_owned()));
    if names.is_empty() { vec![".".into()] } else { names }
}
