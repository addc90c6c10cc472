//! The backend by path, with calls that block. Where it has no real files, [`Stored`] stands in.

use std::{collections::BTreeSet, fs::File, path::PathBuf, sync::Arc};

use agentfs_core::{Action, Node, NodeChange, NodeKind, Opening, Outcome, VirtualPath};
use fuser::Errno;

use super::{failure::Answer, stored::Stored};
use crate::blocking::BlockingBackend;

pub(crate) struct Tree {
    pub(crate) blocking: Arc<BlockingBackend>,
    pub(crate) stored: Stored,
    /// Directories that are always there. The kernel would detach what is mounted on one that went.
    anchors: BTreeSet<VirtualPath>,
    unlisted: Vec<VirtualPath>,
}

impl Tree {
    pub(crate) fn new(
        blocking: BlockingBackend,
        anchors: &[VirtualPath],
        unlisted: Vec<VirtualPath>,
    ) -> Self {
        let blocking = Arc::new(blocking);
        let with_ancestors = anchors.iter().flat_map(|dir| dir.ancestors().chain([dir.clone()]));
        Self {
            stored: Stored::new(blocking.clone()),
            blocking,
            anchors: with_ancestors.collect(),
            unlisted,
        }
    }

    /// Gives `None` where the action is allowed, and there are no real files.
    fn perform(&self, path: &VirtualPath, action: Action) -> Answer<Option<Outcome>> {
        self.blocking.answer(self.blocking.perform(path, action))
    }

    fn node_after(&self, path: &VirtualPath, action: Action) -> Answer<Option<Node>> {
        match self.perform(path, action)? {
            Some(Outcome::Node(node)) => Ok(Some(node)),
            Some(_) => Err(Errno::EIO),
            None => Ok(None),
        }
    }

    fn describe_anchor(&self, dir: &VirtualPath) -> Node {
        let is_mount = self.blocking.capabilities.mounts().iter().any(|mount| mount.path == *dir);
        if is_mount
            && let Ok(Some(Outcome::Node(node))) = self.blocking.perform(dir, Action::Describe)
        {
            return node;
        }
        self.stored.describe_dir(dir)
    }

    /// Whether a directory may be neither removed nor renamed, since something is mounted at or in
    /// it.
    fn is_fixed(&self, dir: &VirtualPath) -> bool {
        self.anchors.contains(dir) || self.blocking.capabilities.holds_mount(dir)
    }

    pub(crate) fn describe(&self, path: &VirtualPath) -> Answer<Node> {
        if self.anchors.contains(path) {
            return Ok(self.describe_anchor(path));
        }
        if let Some(node) = self.stored.unsaved(path) {
            return Ok(node);
        }
        match self.node_after(path, Action::Describe)? {
            Some(node) => Ok(node),
            None => self.stored.describe(path),
        }
    }

    pub(crate) fn list(&self, dir: &VirtualPath) -> Answer<Vec<(String, Option<Node>)>> {
        // These come first, or a file that was saved in between would be in neither.
        let mut unstored = self.stored.unstored_names(dir);
        let is_child = |anchor: &&VirtualPath| anchor.parent().as_ref() == Some(dir);
        if dir.is_root() || self.anchors.contains(dir) {
            unstored.extend(self.anchors.iter().filter(is_child).map(|it| it.name().to_owned()));
        }
        let mut children = match self.perform(dir, Action::List)? {
            Some(Outcome::Children { children, .. }) => children,
            Some(_) => return Err(Errno::EIO),
            None => self.stored.list(dir)?,
        };
        for (name, node) in &mut children {
            if unstored.remove(name) {
                *node = None;
            }
        }
        children.extend(unstored.into_iter().map(|name| (name, None)));
        for unlisted in self.unlisted.iter().filter(is_child) {
            children.retain(|(name, _)| name != unlisted.name());
        }
        Ok(children)
    }

    pub(crate) fn read_link(&self, path: &VirtualPath) -> Answer<PathBuf> {
        match self.perform(path, Action::ReadLink)? {
            Some(Outcome::Target(target)) => Ok(target),
            _ => self.stored.read_link(path),
        }
    }

    /// Gives `None` for a file that may be opened so, and must be held whole.
    pub(crate) fn open(
        &self,
        path: &VirtualPath,
        opening: Opening,
    ) -> Answer<Option<(File, Node)>> {
        match self.perform(path, Action::Open(opening))? {
            Some(Outcome::Opened(file, node)) => Ok(Some((file, node))),
            _ => Ok(None),
        }
    }

    pub(crate) fn will_write(&self, path: &VirtualPath) -> Answer<()> {
        self.perform(path, Action::WillWrite).map(drop)
    }

    /// Makes a directory, a link, a pipe or a socket.
    pub(crate) fn make(&self, path: &VirtualPath, action: Action) -> Answer<Node> {
        match (self.node_after(path, action.clone())?, action) {
            (Some(node), _) => Ok(node),
            (None, Action::MakeDir(mode)) => Ok(self.stored.make(path, NodeKind::Dir, mode, None)),
            (None, Action::MakeSpecial(kind, mode)) => Ok(self.stored.make(path, kind, mode, None)),
            (None, Action::MakeLink(to)) => {
                Ok(self.stored.make(path, NodeKind::Link, 0o777, Some(to)))
            }
            // Programs take this to mean that there are no hard links here, and copy instead.
            (None, _) => Err(Errno::EPERM),
        }
    }

    pub(crate) fn change(&self, path: &VirtualPath, change: NodeChange) -> Answer<Node> {
        if self.stored.unsaved(path).is_none()
            && let Some(node) = self.node_after(path, Action::Change(change))?
        {
            return Ok(node);
        }
        self.stored.change(path, change)
    }

    /// Gives a real file that has just been saved the mode and the time that its program gave it.
    /// Says whether it is real.
    pub(crate) fn restore_attributes(&self, path: &VirtualPath, change: NodeChange) -> bool {
        let is_real = matches!(self.blocking.perform(path, Action::Change(change)), Ok(Some(_)));
        if is_real {
            self.stored.forget(path);
        }
        is_real
    }

    pub(crate) fn remove(&self, path: &VirtualPath) -> Answer<()> {
        if self.stored.unsaved(path).is_some() {
            self.stored.forget(path);
            return Ok(());
        }
        match self.perform(path, Action::Remove)? {
            Some(_) => Ok(()),
            None => self.stored.remove(path),
        }
    }

    pub(crate) fn remove_dir(&self, path: &VirtualPath) -> Answer<()> {
        if self.is_fixed(path) {
            return Err(Errno::EBUSY);
        }
        if self.stored.holds_unstored(path) {
            return Err(Errno::ENOTEMPTY);
        }
        match self.perform(path, Action::RemoveDir)? {
            Some(_) => Ok(()),
            None => self.stored.remove_dir(path),
        }
    }

    /// The backend's move cannot check the rules for things that only the mount knows of, such as
    /// links. So each is put to the backend as a removal and a creation. Where there are no real
    /// files, those check the rules and change nothing.
    fn check_unstored_may_go(&self, from: &VirtualPath, to: &VirtualPath) -> Answer<()> {
        for (path, is_dir) in self.stored.unstored_at(from) {
            let new_path = path.rebase(from, to).map_err(|_| Errno::ENAMETOOLONG)?;
            let (remove, make) = if is_dir {
                (Action::RemoveDir, Action::MakeDir(0o755))
            } else {
                (Action::Remove, Action::MakeLink(PathBuf::new()))
            };
            self.perform(&path, remove)?;
            self.perform(&new_path, make)?;
        }
        Ok(())
    }

    /// Whether putting one small file in another's place would change nothing. Git rewrites its
    /// settings as they were for many a command, and fails it if a rule says no.
    fn are_alike(&self, path: &VirtualPath, file: &Node, other: &VirtualPath) -> bool {
        const MAX_BYTES: u64 = 1 << 20;
        let Ok(Some(Outcome::Node(theirs))) = self.blocking.perform(other, Action::Describe) else {
            return false;
        };
        let are_files = file.kind == NodeKind::File && theirs.kind == NodeKind::File;
        if !are_files
            || theirs.size != file.size
            || theirs.mode != file.mode
            || file.size > MAX_BYTES
        {
            return false;
        }
        let Ok(ours) = self.blocking.download(path) else { return false };
        self.blocking.download(other).is_ok_and(|theirs| theirs.bytes == ours.bytes)
    }

    /// As `rename` does. The kernel has checked that the kinds of the two go together.
    pub(crate) fn rename(
        &self,
        from: &VirtualPath,
        to: &VirtualPath,
        may_replace: bool,
    ) -> Answer<()> {
        let capabilities = &self.blocking.capabilities;
        if self.is_fixed(from) || self.is_fixed(to) {
            return Err(Errno::EBUSY);
        }
        // `mv` then copies, and keeps what modes and links it can.
        if capabilities.mount_of(from) != capabilities.mount_of(to) {
            return Err(Errno::EXDEV);
        }
        let source = self.describe(from)?;
        let transfer = |dry_run| self.blocking.rename(from, to, may_replace, dry_run);
        // A move would merge two directories, where a rename takes only an empty one's place.
        if source.kind == NodeKind::Dir && self.describe(to).is_ok() {
            if !self.list(to)?.is_empty() {
                return Err(Errno::ENOTEMPTY);
            }
            if source.host_id.is_some() {
                self.blocking.answer(transfer(true))?;
                self.remove_dir(to)?;
            }
        }
        match source.host_id {
            Some(_) => match transfer(false) {
                Err(error)
                    if error.is_filtered() && may_replace && self.are_alike(from, &source, to) =>
                {
                    self.remove(from)
                }
                moved => self.blocking.answer(moved),
            },
            None => {
                self.check_unstored_may_go(from, to)?;
                self.stored.rename(from, to, || self.blocking.answer(transfer(false)))
            }
        }
    }
}
