//! The files in a scope, in the byte order of their paths. It follows no link.

use std::{ffi::OsStr, os::fd::OwnedFd, sync::Arc};

use agentfs_core::{ErrorKind, Filter, Result, Skipped, VirtualPath};
use agentfs_kit::{Scope, ignores::Ignores};
use rustix::fs::FileType;

use crate::{
    Disk, dir,
    errors::At,
    ignores,
    index::{Guide, Wanted},
    place::Place,
};

/// A file that a walk found. Its name in `dir` is the last segment of `path`.
pub(crate) struct Found {
    pub(crate) dir: Arc<OwnedFd>,
    pub(crate) path: VirtualPath,
}

pub(crate) struct Walk<'a> {
    disk: &'a Disk,
    scope: &'a Scope,
    filter: &'a Filter,
    levels: Vec<Level>,
    /// What has been skipped and not yet reported.
    skipped: Vec<Skipped>,
    guide: Option<Guide>,
}

struct Level {
    handle: Arc<OwnedFd>,
    path: VirtualPath,
    /// The path with no links in it, if the search started through one.
    real: Option<VirtualPath>,
    /// `None` where ignore rules are off.
    ignores: Option<Ignores>,
    /// The names still to visit, last first. A directory's ends in `/`, which is how paths sort.
    names: Vec<String>,
    /// Whether the index can answer for its subdirectories.
    is_indexed: bool,
}

impl<'a> Walk<'a> {
    /// It may pass over the files that lack what is `wanted`.
    pub(crate) fn new(
        disk: &'a Disk,
        place: &Place,
        path: &VirtualPath,
        scope: &'a Scope,
        filter: &'a Filter,
        include_ignored: bool,
        wanted: Option<Wanted>,
    ) -> Result<Self> {
        let real = place.real_path();
        let ignores = match &real {
            Some(real) if disk.gitignore && !include_ignored => {
                ignores_above(disk, place, real, filter)
            }
            _ => None,
        };
        let guide = match (&disk.index, wanted) {
            (Some(index), Some(wanted)) if real.is_some() => Some(Guide::new(index, wanted)),
            _ => None,
        };
        let mut walk = Self { disk, scope, filter, levels: Vec::new(), skipped: Vec::new(), guide };
        walk.enter(
            place.dir(),
            &place.name,
            path.clone(),
            real.filter(|real| real != path),
            ignores,
        )?;
        Ok(walk)
    }

    fn enter(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        path: VirtualPath,
        real: Option<VirtualPath>,
        mut ignores: Option<Ignores>,
    ) -> Result<()> {
        let handle = dir::open_dir(parent, name).at(&path)?;
        let children = dir::children(&handle).at(&path)?;
        let real_dir = real.as_ref().unwrap_or(&path);
        let mut has_read_gitignore = false;
        if let Some(ignores) = &mut ignores {
            let has = |wanted: &str| children.iter().any(|(name, _)| name == wanted);
            has_read_gitignore =
                ignores::enter(ignores, self.disk, &handle, real_dir, self.filter, has);
        }
        let mut names = Vec::with_capacity(children.len());
        for (name, kind) in children {
            match (name.into_string(), kind) {
                (Ok(name), FileType::RegularFile) => names.push(name),
                (Ok(name), FileType::Directory) => names.push(name + "/"),
                (Err(_), FileType::RegularFile | FileType::Directory) => {
                    self.skipped.push(Skipped::unnameable(&path));
                }
                _ => {}
            }
        }
        let mut is_indexed = false;
        if let Some(guide) = &mut self.guide {
            let is_reached = match self.levels.last() {
                Some(above) => above.is_indexed,
                None => guide.reaches(real_dir),
            };
            is_indexed = guide.narrow(real_dir, is_reached, &mut names);
            // Rules often ignore their own file. Left unread, it would bring every search here.
            if has_read_gitignore && names.iter().any(|name| name == ".gitignore") {
                guide.allow(real_dir, ".gitignore");
            }
        }
        names.sort_unstable_by(|a, b| b.cmp(a));
        self.levels.push(Level {
            handle: Arc::new(handle),
            path,
            real,
            ignores,
            names,
            is_indexed,
        });
        Ok(())
    }
}

impl Iterator for Walk<'_> {
    /// `None` is a step that found nothing, which lets the caller look at the clock.
    type Item = Result<Option<Found>, Skipped>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(skipped) = self.skipped.pop() {
                return Some(Err(skipped));
            }
            let level = self.levels.last_mut()?;
            let Some(listed) = level.names.pop() else {
                self.levels.pop();
                continue;
            };
            let (name, is_dir) = match listed.strip_suffix('/') {
                Some(name) => (name, true),
                None => (listed.as_str(), false),
            };
            let real = level.real.as_ref().map(|real| real.join(name)).transpose();
            let (Ok(path), Ok(real)) = (level.path.join(name), real) else {
                return Some(Err(Skipped::unnameable(&level.path)));
            };
            let wanted = if is_dir {
                self.scope.enters(&path)
                    && real.as_ref().is_none_or(|real| self.filter.enters(real))
            } else {
                self.scope.covers(&path)
                    && real.as_ref().is_none_or(|real| self.filter.admits(real))
            };
            let ignores = level.ignores.as_ref();
            let child = real.as_ref().unwrap_or(&path);
            if !wanted || ignores.is_some_and(|rules| rules.hides(child, is_dir, self.scope)) {
                continue;
            }
            let parent = level.handle.clone();
            if !is_dir {
                if let Some(guide) = &mut self.guide {
                    guide.allow(level.real.as_ref().unwrap_or(&level.path), name);
                }
                return Some(Ok(Some(Found { dir: parent, path })));
            }
            let ignores = ignores.and_then(|rules| rules.inside(child, self.scope));
            return Some(match self.enter(&parent, name.as_ref(), path.clone(), real, ignores) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    Err(Skipped::because(&path, &error))
                }
                _ => Ok(None),
            });
        }
    }
}

/// The rules of the directories above `real`, or `None` if they ignore the way down to it.
fn ignores_above(
    disk: &Disk,
    place: &Place,
    real: &VirtualPath,
    filter: &Filter,
) -> Option<Ignores> {
    let handles = [&disk.root].into_iter().chain(place.dirs.iter().map(|(_, handle)| handle));
    let mut ignores = ignores::at_root(disk);
    let mut dir = VirtualPath::root();
    for (handle, name) in handles.zip(real.segments()) {
        let has = |name: &str| dir::stat(handle, name).is_ok_and(|stat| stat.is_some());
        ignores::enter(&mut ignores, disk, handle, &dir, filter, has);
        dir = dir.join(name).ok()?;
        ignores = ignores.on_the_way(&dir)?;
    }
    Some(ignores)
}
