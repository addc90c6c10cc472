//! Finding what one side holds, without reading any file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::SystemTime,
};

use agentfs_core::{
    Action, Entry, Error, ErrorKind, Filter, GlobOptions, Node, NodeKind, Outcome, PathFilter,
    Result, SkipCause, Version, VirtualPath,
};

use super::{canary::CANARY_DIR, owner::MARKER_DIR};
use crate::{
    blocking::{BlockingBackend, unless_missing},
    git,
};

/// What a directory must allow its owner, for its files to be seen.
const LISTABLE: u32 = 0o500;

/// A synced directory, without the directories beneath it that are synced apart or left out.
#[derive(Debug, Clone)]
pub(super) struct Area {
    pub(super) top: VirtualPath,
    left_out: Arc<[VirtualPath]>,
}

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) files: usize,
    pub(super) bytes: u64,
}

/// A file, a directory or a link. Pipes and sockets stay where they are made.
#[derive(Debug, Clone)]
pub(super) struct Item {
    pub(super) kind: NodeKind,
    pub(super) size: u64,
    /// Only what is real has one.
    pub(super) mode: Option<u32>,
    pub(super) modified: Option<SystemTime>,
    pub(super) stamp: Stamp,
    /// A real file's change time, which tells of a write that kept its size and its time. It is no
    /// guide for a file with several names, since removing another of them changes it too.
    /// A directory has one only if it cannot be listed, when nothing else tells of a change in it.
    changed: Option<SystemTime>,
}

/// It differs when the content does.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Stamp {
    Dir,
    Stored(Version),
    /// A link on another machine, by its target.
    Link(PathBuf),
    Real {
        id: (u64, u64),
        size: u64,
        modified: SystemTime,
    },
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) items: BTreeMap<VirtualPath, Item>,
    /// What is beneath these may be there without having been seen.
    unread: Vec<VirtualPath>,
    /// The real directories that are unread, or hold something that is, for lack of permission.
    pub(super) closed: BTreeSet<VirtualPath>,
    /// For each name that no path can spell, a directory that holds it.
    pub(super) unnameable: Vec<VirtualPath>,
    bytes: u64,
}

impl Limit {
    pub(super) const NONE: Self = Self { files: usize::MAX, bytes: u64::MAX };
}

impl Area {
    pub(super) fn new<'a>(
        top: &VirtualPath,
        others: impl Iterator<Item = &'a VirtualPath>,
    ) -> Self {
        let beneath = others.filter(|other| *other != top && other.starts_with(top));
        Self { top: top.clone(), left_out: beneath.cloned().collect() }
    }
}

/// Whether it is a name that we give to temporary files. A disk or a remote leaves those out of its
/// listings, so one that was carried there would seem to have been deleted.
fn is_temporary(name: &str) -> bool {
    let Some(rest) = name.strip_prefix(".agentfs-") else { return false };
    let is_random = rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 16;
    is_random || rest == "tmp" || rest == "copy" || rest.starts_with("lock.")
}

impl PathFilter for Area {
    /// A directory on the way to one that is left out is there on both sides whatever happens.
    fn admits(&self, path: &VirtualPath) -> bool {
        !path.segments().any(|name| name == MARKER_DIR || name == CANARY_DIR || is_temporary(name))
            && !self.left_out.iter().any(|dir| path.starts_with(dir) || dir.starts_with(path))
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        !self.left_out.iter().any(|left_out| dir.starts_with(left_out))
    }
}

impl Item {
    pub(super) fn dir(mode: Option<u32>) -> Self {
        Self {
            kind: NodeKind::Dir,
            size: 0,
            mode,
            modified: None,
            stamp: Stamp::Dir,
            changed: None,
        }
    }

    pub(super) fn real(node: &Node) -> Self {
        if node.kind == NodeKind::Dir {
            let changed = (node.mode & LISTABLE != LISTABLE).then_some(node.changed);
            return Self { changed, ..Self::dir(Some(node.mode)) };
        }
        let Node { kind, size, mode, modified, changed, .. } = *node;
        let stamp = Stamp::Real { id: node.host_id.unwrap_or_default(), size, modified };
        let changed = (node.links == 1).then_some(changed);
        Self { kind, size, mode: Some(mode), modified: Some(modified), stamp, changed }
    }

    pub(super) fn stored(size: u64, version: Version) -> Self {
        let stamp = Stamp::Stored(version);
        Self { kind: NodeKind::File, size, mode: None, modified: None, stamp, changed: None }
    }

    pub(super) fn link(target: PathBuf) -> Self {
        let stamp = Stamp::Link(target);
        Self { kind: NodeKind::Link, size: 0, mode: None, modified: None, stamp, changed: None }
    }

    pub(super) fn of_entry(file: &Entry) -> Option<Self> {
        Some(Self { modified: file.modified, ..Self::stored(file.size, file.version.clone()?) })
    }

    pub(super) fn inode(&self) -> Option<(u64, u64)> {
        if let Stamp::Real { id, .. } = self.stamp { Some(id) } else { None }
    }

    /// Whether it is a real file that no other name leads to.
    pub(super) fn has_one_name(&self) -> bool {
        self.kind != NodeKind::Dir && self.changed.is_some()
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        (self.kind, self.mode, &self.stamp) == (other.kind, other.mode, &other.stamp)
            && self.changed.zip(other.changed).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl Survey {
    pub(super) fn of(side: &BlockingBackend, area: &Area, limit: Limit) -> Result<Self> {
        let mut survey = Self::default();
        let mut pending = vec![area.top.clone()];
        while let Some(dir) = pending.pop() {
            match side.perform(&dir, Action::List) {
                Ok(Some(Outcome::Children { children, unnameable })) => {
                    survey.unnameable.extend(std::iter::repeat_n(dir.clone(), unnameable));
                    survey.add_real(side, area, &dir, children, &mut pending)?
                }
                Ok(_) => survey.add_stored(side, area, &dir, limit)?,
                Err(error) if error.kind() == ErrorKind::NotFound || error.is_filtered() => {}
                Err(error) if dir == area.top => return Err(error),
                Err(error) => survey.add_unread(dir.clone(), &dir, &error),
            }
            if survey.items.len() > limit.files || survey.bytes > limit.bytes {
                let message = format!(
                    "holds over {} bytes or {} files, which is too much to copy for commands",
                    limit.bytes, limit.files
                );
                return Err(Error::new(ErrorKind::TooLarge, message).at(&area.top));
            }
        }
        Ok(survey)
    }

    /// Whether `path` is surely not there.
    pub(super) fn lacks(&self, path: &VirtualPath) -> bool {
        !self.items.contains_key(path) && !self.unread.iter().any(|dir| path.starts_with(dir))
    }

    /// Whether `path` is beneath a repository's own directory, and that is still there.
    pub(super) fn is_in_git_dir(&self, path: &VirtualPath) -> bool {
        path.ancestors().any(|dir| self.is_git_dir(&dir))
    }

    pub(super) fn is_git_dir(&self, dir: &VirtualPath) -> bool {
        let has = |name| dir.join(name).is_ok_and(|it| self.items.contains_key(&it));
        has("HEAD") && has("objects")
    }

    pub(super) fn is_git_object(&self, path: &VirtualPath) -> bool {
        path.ancestors().any(|dir| dir.name() == "objects" && self.is_in_git_dir(&dir))
    }

    fn add(&mut self, area: &Area, path: VirtualPath, item: Item) {
        if area.admits(&path) {
            self.bytes = self.bytes.saturating_add(item.size);
            self.items.insert(path, item);
        }
    }

    /// Notes that `path` could not be looked at, while `dir` was being listed.
    fn add_unread(&mut self, path: VirtualPath, dir: &VirtualPath, error: &Error) {
        if error.kind() == ErrorKind::PermissionDenied {
            self.closed.insert(dir.clone());
        }
        self.unread.push(path);
    }

    pub(super) fn add_links(&mut self, area: &Area, links: Vec<(VirtualPath, PathBuf)>) {
        for (path, target) in links {
            for above in path.ancestors().take_while(|above| *above != area.top) {
                self.add(area, above, Item::dir(None));
            }
            self.add(area, path, Item::link(target));
        }
    }

    fn add_real(
        &mut self,
        side: &BlockingBackend,
        area: &Area,
        dir: &VirtualPath,
        children: Vec<(String, Option<Node>)>,
        pending: &mut Vec<VirtualPath>,
    ) -> Result<()> {
        for (name, node) in children {
            let path = dir.join(&name)?;
            if !area.enters(&path) {
                continue;
            }
            let item = match node {
                Some(node) => Item::real(&node),
                None => match side.perform(&path, Action::Describe) {
                    Ok(Some(Outcome::Node(node))) => Item::real(&node),
                    Ok(_) => Item::dir(None),
                    Err(error) => {
                        self.add_unread(path, dir, &error);
                        continue;
                    }
                },
            };
            if item.kind == NodeKind::Dir {
                pending.push(path.clone());
            }
            if matches!(item.kind, NodeKind::File | NodeKind::Dir | NodeKind::Link) {
                self.add(area, path, item);
            }
        }
        Ok(())
    }

    /// A store gives all that is beneath a directory in one call.
    fn add_stored(
        &mut self,
        side: &BlockingBackend,
        area: &Area,
        dir: &VirtualPath,
        limit: Limit,
    ) -> Result<()> {
        let mut options =
            GlobOptions::all().context(side.context().filter(Filter::default().and(area.clone())));
        // One more than the limit, to tell a full directory from one that is too full.
        options.limit = limit.files.checked_add(1);
        let found = match side.block_on(side.backend.glob(dir, options)) {
            Err(error) if error.is_filtered() => None,
            found => unless_missing(found)?,
        };
        let Some(found) = found else { return Ok(()) };
        if found.gaps.timed_out || found.gaps.capped {
            self.unread.push(dir.clone());
        }
        for skipped in found.gaps.skipped {
            if skipped.cause == SkipCause::Unnameable {
                self.unnameable.push(skipped.path);
            } else {
                self.unread.push(skipped.path);
            }
        }

        for file in found.files {
            for above in file.path.ancestors().take_while(|above| above != dir) {
                self.add(area, above, Item::dir(None));
            }
            if file.path.name() == "HEAD"
                && let Some(repository) = file.path.parent()
                && git::may_be_repository(&repository)
            {
                for name in git::NEEDED_DIRS {
                    self.add(area, repository.join(name)?, Item::dir(None));
                }
            }
            if let Some(item) = Item::of_entry(&file) {
                self.add(area, file.path, item);
            }
        }
        Ok(())
    }
}
