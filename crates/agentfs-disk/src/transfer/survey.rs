//! Walking the source beside the destination, to find what goes and whether all of it may.

use std::ffi::{OsStr, OsString};

use agentfs_core::{Error, ErrorKind, Filter, Result, TransferOptions, VirtualPath};
use agentfs_kit::check_may_replace;
use rustix::fs::FileType;

use super::spot::Spot;
use crate::{
    databases, dir,
    errors::At,
    place::{Names, Place},
    write::check_writable,
};

/// A file, a link or a directory that is to be moved or copied, with all that it holds.
pub(super) struct Surveyed {
    pub(super) kind: FileType,
    /// There is a directory to merge into, or else a file to replace.
    pub(super) destination_exists: bool,
    pub(super) children: Vec<(OsString, Surveyed)>,
}

impl Surveyed {
    pub(super) fn files(&self) -> u64 {
        match self.kind {
            FileType::Directory => self.children.iter().map(|(_, child)| child.files()).sum(),
            _ => 1,
        }
    }
}

pub(super) struct Survey<'a> {
    source: End<'a>,
    destination: End<'a>,
    options: &'a TransferOptions,
}

struct End<'a> {
    top: &'a VirtualPath,
    filter: Filter,
}

/// The paths of one thing, where it is and where it goes.
struct Paths {
    from: Names,
    to: Names,
    depth: usize,
}

impl Paths {
    fn to_child(&self, name: &OsStr) -> Self {
        Self { from: self.from.child(name), to: self.to.child(name), depth: self.depth + 1 }
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(
        source: &'a VirtualPath,
        destination: &'a VirtualPath,
        options: &'a TransferOptions,
    ) -> Self {
        Self {
            source: End { top: source, filter: options.source_context().filter },
            destination: End { top: destination, filter: options.destination_context().filter },
            options,
        }
    }

    pub(super) fn of(mut self, from: &Place, to: &Place) -> Result<Surveyed> {
        let paths = Paths {
            from: Names::of(self.source.top, from),
            to: Names::of(self.destination.top, to),
            depth: 0,
        };
        self.source.filter = paths.from.filter_beneath(&self.source.filter);
        self.destination.filter = paths.to.filter_beneath(&self.destination.filter);
        let kind = from.kind().ok_or_else(|| Error::not_found(self.source.top))?;
        let found = to.stat.is_some().then(|| Spot::of(to));
        self.node(Spot::of(from), kind, found, &paths)?
            .ok_or_else(|| Error::not_found(self.source.top))
    }

    /// Gives `None` for a directory with nothing but hidden files, since its copy would give them
    /// away. `to` is where to look for something in the way.
    fn node(
        &self,
        from: Spot<'_>,
        kind: FileType,
        to: Option<Spot<'_>>,
        paths: &Paths,
    ) -> Result<Option<Surveyed>> {
        let source = paths.from.asked().unwrap_or(self.source.top);
        let can_be_copied =
            matches!(kind, FileType::RegularFile | FileType::Directory | FileType::Symlink);
        if !can_be_copied && !self.options.is_move {
            return Err(unsupported(
                "is a pipe, a socket or a device, and cannot be copied",
                source,
            ));
        }
        let destination_exists = match to {
            Some(to) => self.check_destination(kind, from, to, paths)?,
            None => false,
        };
        let mut node = Surveyed { kind, destination_exists, children: Vec::new() };
        if kind != FileType::Directory {
            return Ok(Some(node));
        }

        dir::check_depth(paths.depth, self.source.top)?;
        let from = dir::open_dir(from.dir, from.name).at(source)?;
        let to = match to {
            Some(to) if destination_exists => {
                Some(dir::enter(to.dir, to.name).at(self.destination.top)?)
            }
            _ => None,
        };
        let children = dir::children(&from).at(source)?;
        let is_empty = children.is_empty();
        for (name, kind) in children {
            let paths = paths.to_child(&name);
            if !paths.from.pass(&self.source.filter, kind) {
                if self.options.is_move {
                    return Err(Error::transfers_protected_files(self.source.top));
                }
                continue;
            }
            if let (Some(path), None) = (paths.from.asked(), paths.to.asked()) {
                let message = "would have too long a path at the destination";
                return Err(Error::new(ErrorKind::InvalidPath, message).at(path));
            }
            if !paths.to.pass(&self.destination.filter, kind) {
                return Err(Error::transfers_protected_files(self.destination.top));
            }
            let to = to.as_ref().map(|dir| Spot { dir, name: &name });
            let child = self.node(Spot { dir: &from, name: &name }, kind, to, &paths)?;
            if let Some(child) = child {
                node.children.push((name, child));
            }
        }
        Ok((is_empty || !node.children.is_empty()).then_some(node))
    }

    /// Whether something is at `to`. It fails unless that may be replaced, or merged into.
    fn check_destination(
        &self,
        kind: FileType,
        from: Spot<'_>,
        to: Spot<'_>,
        paths: &Paths,
    ) -> Result<bool> {
        let path = paths.to.asked().unwrap_or(self.destination.top);
        let Some(found) = dir::stat(to.dir, to.name).at(path)? else { return Ok(false) };
        let is_dir = |kind| kind == FileType::Directory;
        check_may_replace(path, is_dir(kind), is_dir(dir::kind(&found)), self.options.overwrite)?;
        let is_same =
            dir::stat(from.dir, from.name).at(path)?.is_some_and(|it| dir::is_same(&it, &found));
        if is_same && !from.is_other_link_than(to, &found).at(path)? {
            return Err(
                Error::new(ErrorKind::InvalidInput, "is the source, under another path").at(path)
            );
        }
        if dir::kind(&found) == FileType::RegularFile && !self.options.is_system_call {
            // The link may lead to this very file, and then nothing would be left of it.
            if kind == FileType::Symlink {
                return Err(unsupported("is a file, and is never replaced by a link", path));
            }
            check_writable(to.dir, to.name, &found, path)?;
        }
        if !self.options.context.from_program {
            databases::check_not_in_use(to.dir, to.name, path)?;
        }
        Ok(true)
    }
}

fn unsupported(why: &'static str, path: &VirtualPath) -> Error {
    Error::new(ErrorKind::Unsupported, why).at(path)
}
