//! Follows a path from the root, links and all, without leaving it (rules K1, K2 and A4).

use std::{
    collections::VecDeque,
    ffi::{OsStr, OsString},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Component, Path},
    sync::Arc,
};

use agentfs_core::{CallContext, Entry, Error, ErrorKind, Filter, Result, VirtualPath};
use rustix::{
    fs::{FileType, Stat, readlinkat},
    io::Errno,
};

use crate::{
    Disk, dir,
    errors::{At, not_regular},
};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Where a path leads.
pub(crate) struct Place {
    root: Arc<OwnedFd>,
    /// The directories on the way that exist, each with its name. A place that was found
    /// [quickly](Disk::locate_quickly) has only the last, with its whole path.
    pub(crate) dirs: Vec<(OsString, Arc<OwnedFd>)>,
    /// The directories after those, which do not.
    pub(crate) missing: Vec<OsString>,
    /// The first of `missing` is there, but is a file.
    pub(crate) blocked: bool,
    /// The last name. It is `.` for the root, and for a link that ends in `..`.
    pub(crate) name: OsString,
    pub(crate) stat: Option<Stat>,
    /// The path that was asked for, if it is known to have no link in it.
    plain_path: Option<VirtualPath>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LastLink {
    Follow,
    Keep,
}

impl Place {
    /// The deepest directory on the way that exists.
    pub(crate) fn dir(&self) -> &Arc<OwnedFd> {
        self.dirs.last().map_or(&self.root, |(_, dir)| dir)
    }

    pub(crate) fn kind(&self) -> Option<FileType> {
        self.stat.as_ref().map(dir::kind)
    }

    /// The path with no links in it, unless it is too long.
    pub(crate) fn real_path(&self) -> Option<VirtualPath> {
        if self.plain_path.is_some() {
            return self.plain_path.clone();
        }
        let names = self.dirs.iter().map(|(name, _)| name).chain(&self.missing).chain([&self.name]);
        let names = names.filter(|name| *name != ".").map(VirtualPath::escape_os);
        VirtualPath::root().join(&Vec::from_iter(names).join("/")).ok()
    }

    /// Fails unless `filter` allows the place itself, under its real path.
    pub(crate) fn check(&self, path: &VirtualPath, filter: &Filter) -> Result<()> {
        let allows = |real: VirtualPath| match self.kind() {
            Some(FileType::Directory) => real == *path || filter.enters(&real),
            _ => real == *path || filter.admits(&real),
        };
        if filter.is_open() || self.real_path().is_some_and(allows) {
            return Ok(());
        }
        Err(Error::filtered(path))
    }
}

/// The two paths under which a filter must allow one thing.
pub(crate) struct Names {
    asked: Name,
    /// The path with no links in it, if that is another.
    real: Option<Name>,
}

/// A path, or if that is too long, the nearest directory above that has one.
type Name = Result<VirtualPath, VirtualPath>;

impl Names {
    pub(crate) fn of(path: &VirtualPath, place: &Place) -> Self {
        let real = place.real_path().ok_or_else(VirtualPath::root);
        Self { asked: Ok(path.clone()), real: (real.as_ref() != Ok(path)).then_some(real) }
    }

    pub(crate) fn asked(&self) -> Option<&VirtualPath> {
        self.asked.as_ref().ok()
    }

    pub(crate) fn child(&self, name: &OsStr) -> Self {
        let child = |dir: &Name| {
            let dir = dir.as_ref().map_err(VirtualPath::clone)?;
            dir.join(&VirtualPath::escape_os(name)).map_err(|_| dir.clone())
        };
        Self { asked: child(&self.asked), real: self.real.as_ref().map(child) }
    }

    fn both(&self) -> impl Iterator<Item = &Name> {
        [&self.asked].into_iter().chain(&self.real)
    }

    /// Whether `filter` allows a thing of this kind under both names.
    pub(crate) fn pass(&self, filter: &Filter, kind: FileType) -> bool {
        self.both().all(|path| match (path, kind) {
            (Ok(path), FileType::Directory) => filter.enters(path),
            (Ok(path), _) => filter.admits(path),
            (Err(above), _) => filter.admits_unnameable_in(above),
        })
    }

    /// The filter for a walk of this directory. It is open if the rules are all about elsewhere.
    pub(crate) fn filter_beneath(&self, filter: &Filter) -> Filter {
        let is_elsewhere = |dir: &Name| dir.as_ref().is_ok_and(|dir| filter.admits_all_under(dir));
        if self.both().all(is_elsewhere) { Filter::default() } else { filter.clone() }
    }
}

impl Disk {
    pub(crate) fn locate(&self, path: &VirtualPath, last_link: LastLink) -> Result<Place> {
        let refuse = |kind, why| Error::new(kind, why).at(path);
        let outside =
            || refuse(ErrorKind::PermissionDenied, "is a link that leads outside the root");
        let mut place = Place {
            root: self.root.clone(),
            dirs: Vec::new(),
            missing: Vec::new(),
            blocked: false,
            name: ".".into(),
            stat: None,
            plain_path: None,
        };
        let mut names = VecDeque::from_iter(
            path.segments().map(|it| VirtualPath::unescape_os(it).into_owned()),
        );
        let mut links = 0;

        while let Some(name) = names.pop_front() {
            if name == dir::TEMP_NAME {
                return Err(refuse(
                    ErrorKind::InvalidPath,
                    "has a name that agentfs keeps for itself",
                ));
            }
            if name == ".." {
                if !place.missing.is_empty() {
                    return Err(Error::not_found(path));
                }
                place.dirs.pop().ok_or_else(outside)?;
                // Even a link that came back would tell which directories other tenants have.
                if self.holds_namespaces && place.dirs.is_empty() {
                    return Err(outside());
                }
                continue;
            }
            let stat = if place.missing.is_empty() {
                dir::stat(place.dir(), &name).at(path)?
            } else {
                None
            };
            if self.holds_namespaces
                && place.dirs.is_empty()
                && stat.is_some()
                && !dir::has_exactly(&self.root, &name).at(path)?
            {
                let why = "belongs to a namespace that differs only in case from another, and this \
                           disk cannot tell the two apart";
                return Err(refuse(ErrorKind::Unsupported, why));
            }
            match stat.as_ref().map(dir::kind) {
                Some(FileType::Symlink) if !names.is_empty() || last_link == LastLink::Follow => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(refuse(
                            ErrorKind::NotFound,
                            "not found: its links form a loop",
                        ));
                    }
                    let target = match readlinkat(place.dir(), &name, Vec::new()) {
                        // It stopped being a link just now, so look again.
                        Err(Errno::INVAL | Errno::NOENT) => {
                            names.push_front(name);
                            continue;
                        }
                        target => target.at(path)?,
                    };
                    let mut target = Path::new(OsStr::from_bytes(target.as_bytes()));
                    if target.is_absolute() {
                        target = self.inside(target).ok_or_else(outside)?;
                        let own = place.dirs.first().map(|(name, _)| name);
                        if self.holds_namespaces && !own.is_some_and(|it| target.starts_with(it)) {
                            return Err(outside());
                        }
                        place.dirs.clear();
                    }
                    for part in target.components().rev().filter(|it| *it != Component::CurDir) {
                        names.push_front(part.as_os_str().to_owned());
                    }
                }
                _ if names.is_empty() => {
                    place.name = name;
                    place.stat = stat;
                    return Ok(place);
                }
                Some(FileType::Directory) => {
                    let entered = dir::enter(place.dir(), &name).at(path)?;
                    place.dirs.push((name, Arc::new(entered)));
                }
                found => {
                    place.blocked |= found.is_some();
                    place.missing.push(name);
                }
            }
        }
        place.stat = dir::stat(place.dir(), ".").at(path)?;
        Ok(place)
    }

    /// As [`locate`](Self::locate), but if it fails for a path that `filter` hides, the error is the
    /// filter's. Any other could tell what is there.
    pub(crate) fn locate_discreetly(
        &self,
        path: &VirtualPath,
        last_link: LastLink,
        filter: &Filter,
    ) -> Result<Place> {
        let located = self.locate(path, last_link);
        if located.is_err() {
            filter.check(path)?;
        }
        located
    }

    /// As [`locate`](Self::locate) with the last link kept, in two system calls however deep the
    /// path is. It gives `None` unless every name on the way is a plain directory.
    #[cfg(target_os = "linux")]
    pub(crate) fn locate_quickly(
        &self,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Option<Place> {
        let (parent, name) = path.as_str().rsplit_once('/')?;
        let parent = parent.strip_prefix('/')?;
        let [parent, name] = [parent, name].map(VirtualPath::unescape_os);
        if self.holds_namespaces || path.as_str().contains(dir::TEMP_NAME) {
            return None;
        }
        let lent = context.extensions.get::<agentfs_kit::OpenDirs>();
        let handle = match lent.and_then(|dirs| dirs.get(self.host_dir(), &parent)) {
            Some(handle) => handle,
            None => Arc::new(dir::enter_beneath(&self.root, &parent).ok()?),
        };
        let stat = dir::stat(&handle, &name).ok()?;
        let dirs = vec![(parent.into_owned(), handle)];
        Some(Place {
            root: self.root.clone(),
            dirs,
            missing: Vec::new(),
            blocked: false,
            name: name.into_owned(),
            stat,
            plain_path: Some(path.clone()),
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn locate_quickly(&self, _: &VirtualPath, _: &CallContext) -> Option<Place> {
        None
    }

    /// Where a path that is meant to be a file leads, if `filter` allows both ends.
    pub(crate) fn locate_file(&self, path: &VirtualPath, filter: &Filter) -> Result<Place> {
        filter.check(path)?;
        let place = self.locate(path, LastLink::Follow)?;
        place.check(path, filter)?;
        match place.kind() {
            None | Some(FileType::RegularFile) => Ok(place),
            Some(FileType::Directory) => Err(Error::is_a_directory(path)),
            Some(_) => Err(not_regular(path)),
        }
    }

    /// The file or directory that a path leads to, if `filter` allows both ends.
    pub(crate) fn find(&self, path: &VirtualPath, filter: &Filter) -> Result<(Place, Entry)> {
        let place = self.locate_discreetly(path, LastLink::Follow, filter)?;
        place.check(path, filter)?;
        let entry = place.stat.as_ref().map(|stat| dir::entry(path, stat));
        let entry = agentfs_kit::visible(filter, path, entry)?;
        match place.kind() {
            Some(FileType::RegularFile | FileType::Directory) => Ok((place, entry)),
            _ => Err(not_regular(path)),
        }
    }
}
