//! The files in a scope, in the byte order of their paths. It follows no link.

use std::{ffi::OsStr, os::fd::OwnedFd, sync::Arc};

use agentfs_core::{ErrorKind, Filter, Result, Skipped, VirtualPath};
use agentfs_kit::Scope;
use rustix::fs::FileType;

use crate::{Disk, dir, errors::At, ignores::Ignores, place::Place};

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
}

impl<'a> Walk<'a> {
    pub(crate) fn new(
        disk: &'a Disk,
        place: &Place,
        path: &VirtualPath,
        scope: &'a Scope,
        filter: &'a Filter,
        include_ignored: bool,
    ) -> Result<Self> {
        let real = place.real_path();
        let ignores = real.as_ref().filter(|_| disk.gitignore && !include_ignored);
        let ignores = ignores.and_then(|real| ignores_above(disk, place, real, filter));
        let mut walk = Self { disk, scope, filter, levels: Vec::new(), skipped: Vec::new() };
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
        if let Some(ignores) = &mut ignores {
            let has = |wanted: &str| children.iter().any(|(name, _)| name == wanted);
            ignores.enter(self.disk, &handle, real.as_ref().unwrap_or(&path), self.filter, has);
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
        names.sort_unstable_by(|a, b| b.cmp(a));
        self.levels.push(Level { handle: Arc::new(handle), path, real, ignores, names });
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
            let (name, is_dir) =
                listed.strip_suffix('/').map_or((&listed[..], false), |n| (n, true));
            let real = level.real.as_ref().map(|real| real.join(name)).transpose();
            let (Ok(path), Ok(real)) = (level.path.join(name), real) else {
                return Some(Err(Skipped::unnameable(&level.path)));
            };
            let wanted = match is_dir {
                true => {
                    self.scope.enters(&path) && real.iter().all(|real| self.filter.enters(real))
                }
                false => {
                    self.scope.covers(&path) && real.iter().all(|real| self.filter.admits(real))
                }
            };
            let is_hidden = |rules: &Ignores| rules.hide(real.as_ref().unwrap_or(&path), is_dir);
            let ignored = wanted && level.ignores.as_ref().is_some_and(is_hidden);
            if !wanted || ignored && !self.scope.asks_for(name) {
                continue;
            }
            let parent = level.handle.clone();
            if !is_dir {
                return Some(Ok(Some(Found { dir: parent, path })));
            }
            let ignores = level.ignores.as_ref().filter(|_| !ignored);
            let ignores = ignores.map(|rules| rules.for_child(real.as_ref().unwrap_or(&path)));
            let ignores =
                ignores.filter(|rules| !(rules.is_only_tracked() && self.scope.asks_for(name)));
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
    let (mut ignores, mut dir) = (Ignores::new(disk), VirtualPath::root());
    for (handle, name) in handles.zip(real.segments()) {
        let has = |name: &str| dir::stat(handle, name).is_ok_and(|stat| stat.is_some());
        ignores.enter(disk, handle, &dir, filter, has);
        dir = dir.join(name).ok()?;
        ignores = ignores.for_child(&dir);
        if dir.name() == ".git" || ignores.is_only_tracked() {
            return None;
        }
    }
    Some(ignores)
}
