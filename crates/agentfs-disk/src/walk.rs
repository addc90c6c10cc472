//! The files in a scope, in the byte order of their paths. It follows no link.

use std::{ffi::OsStr, os::fd::OwnedFd, sync::Arc};

use agentfs_core::{ErrorKind, Filter, Result, SkipCause, Skipped, VirtualPath};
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
pub(crate) struct FoundFile {
    pub(crate) dir: Arc<OwnedFd>,
    pub(crate) path: VirtualPath,
}

/// What a walk is to cover.
#[derive(Clone, Copy)]
pub(crate) struct Course<'a> {
    pub(crate) root: &'a VirtualPath,
    pub(crate) scope: &'a Scope,
    pub(crate) filter: &'a Filter,
    pub(crate) include_ignored: bool,
    pub(crate) links: Links,
}

/// Which of the links that it passes a walk reports.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Links {
    Unnoted,
    /// Those that would have added a name.
    ByName,
    /// Those that lead to something which the walk does not reach under its own name.
    ByContent,
    /// All that are in scope, wherever they lead.
    Every,
}

pub(crate) struct Walk<'a> {
    disk: &'a Disk,
    course: Course<'a>,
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
        course: Course<'a>,
        wanted: Option<Wanted>,
    ) -> Result<Self> {
        let Course { root: path, filter, include_ignored, .. } = course;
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
        let mut walk = Self { disk, course, levels: Vec::new(), skipped: Vec::new(), guide };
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
                ignores::enter(ignores, self.disk, &handle, real_dir, self.course.filter, has);
        }
        let mut names = Vec::with_capacity(children.len());
        for (name, kind) in children {
            let name = dir::into_segment(name);
            match kind {
                FileType::RegularFile => names.push(name),
                FileType::Directory => names.push(name + "/"),
                FileType::Symlink if self.course.links != Links::Unnoted => {
                    let is_ignored = |is_dir| {
                        let link = real_dir.join(&name).ok();
                        ignores.as_ref().zip(link).is_some_and(|(rules, link)| {
                            rules.hides(&link, is_dir, self.course.scope)
                        })
                    };
                    if let Ok(link) = path.join(&name)
                        && !is_ignored(false)
                        && !is_ignored(true)
                        && self.misses(&link)
                    {
                        self.skipped.push(Skipped::for_cause(&link, SkipCause::Link));
                    }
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

    /// Whether following `link` might have added to the result.
    fn misses(&self, link: &VirtualPath) -> bool {
        let Course { scope, filter, links, .. } = self.course;
        if links == Links::Every {
            return filter.admits(link) && (scope.covers(link) || scope.enters(link));
        }
        let target = self.disk.find(link, filter).map(|(place, it)| (place.real_path(), it.is_dir));
        scope.misses_link(link, target, links == Links::ByName)
    }
}

impl Iterator for Walk<'_> {
    /// `None` is a step that found nothing, which lets the caller look at the clock.
    type Item = Result<Option<FoundFile>, Skipped>;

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
                self.course.scope.enters(&path)
                    && real.as_ref().is_none_or(|real| self.course.filter.enters(real))
            } else {
                self.course.scope.covers(&path)
                    && real.as_ref().is_none_or(|real| self.course.filter.admits(real))
            };
            let ignores = level.ignores.as_ref();
            let child = real.as_ref().unwrap_or(&path);
            if !wanted || ignores.is_some_and(|rules| rules.hides(child, is_dir, self.course.scope))
            {
                continue;
            }
            let parent = level.handle.clone();
            if !is_dir {
                if let Some(guide) = &mut self.guide {
                    guide.allow(level.real.as_ref().unwrap_or(&level.path), name);
                }
                return Some(Ok(Some(FoundFile { dir: parent, path })));
            }
            let ignores = ignores.and_then(|rules| rules.inside(child, self.course.scope));
            return Some(
                match self.enter(&parent, &dir::name_of(&path), path.clone(), real, ignores) {
                    Err(error) if error.kind() != ErrorKind::NotFound => {
                        Err(Skipped::because(&path, &error))
                    }
                    _ => Ok(None),
                },
            );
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
