//! The backend by path, with calls that block. [`Stored`] adds what a store does not keep.

use std::{collections::BTreeSet, fs::File, path::PathBuf, sync::Arc, time::SystemTime};

use agentfs_core::{
    Action, Bytes, Error, ErrorKind, Node, NodeChange, NodeKind, Opening, Outcome, Proposal,
    Proposed, VirtualPath,
};
use agentfs_kit::StandIn;
use fuser::Errno;

use super::{
    failure::Answer,
    loaders::Loaders,
    stored::{DEFAULT_FILE_MODE, Stored},
};
use crate::by_path::blocking::{BlockingBackend, unless_missing};

pub(crate) struct Tree {
    pub(crate) blocking: Arc<BlockingBackend>,
    pub(crate) stored: Stored,
    pub(crate) loaders: Loaders,
    /// Directories that are always there. The kernel would detach what is mounted on one that went.
    anchors: BTreeSet<VirtualPath>,
    unlisted: Vec<VirtualPath>,
}

/// What opening a file gives, if it need not be held whole.
pub(crate) enum Source {
    Real(File, Node),
    /// The file is hidden, and these bytes are shown in its place.
    StandIn(Bytes),
}

fn stand_in(error: &Error) -> Option<Bytes> {
    error.extensions.get().map(|StandIn(bytes)| bytes.clone())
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
            loaders: Loaders::default(),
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
            && node.host_id.is_some()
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
        self.describe_with(path, |_| None)
    }

    /// As [`describe`](Self::describe), but a hidden file shows as its stand-in, if it has one.
    pub(crate) fn describe_or_stand_in(&self, path: &VirtualPath) -> Answer<Node> {
        self.describe_with(path, |error| {
            let mut node = Node::new(NodeKind::File, 0o444, SystemTime::UNIX_EPOCH);
            node.size = stand_in(error)?.len() as u64;
            Some(node)
        })
    }

    fn describe_with(
        &self,
        path: &VirtualPath,
        instead: impl FnOnce(&Error) -> Option<Node>,
    ) -> Answer<Node> {
        if self.anchors.contains(path) {
            return Ok(self.describe_anchor(path));
        }
        if let Some(node) = self.stored.unstored(path) {
            return Ok(node);
        }
        let found = match self.blocking.perform(path, Action::Describe) {
            Ok(Some(Outcome::Node(node))) if node.host_id.is_some() => return Ok(node),
            Ok(Some(outcome)) => outcome.into_node(),
            Ok(None) => self.stored.stat(path)?.as_ref().map(Node::from),
            Err(error) if error.kind() == ErrorKind::NotFound && self.is_stored(path) => None,
            Err(error) => return instead(&error).ok_or_else(|| self.blocking.refuse(error)),
        };
        self.stored.describe(path, found)
    }

    pub(crate) fn is_stored(&self, path: &VirtualPath) -> bool {
        !self.blocking.capabilities.has_real_files_at(path)
    }

    /// As [`perform`](Self::perform), where a store may lack what the mount shows.
    fn perform_if_there(&self, path: &VirtualPath, action: Action) -> Answer<Option<Outcome>> {
        let outcome = self.blocking.perform(path, action);
        self.blocking.answer(if self.is_stored(path) {
            unless_missing(outcome).map(Option::flatten)
        } else {
            outcome
        })
    }

    pub(crate) fn list(&self, dir: &VirtualPath) -> Answer<Vec<(String, Option<Node>)>> {
        // These come first, or a file that was saved in between would be in neither.
        let mut unstored = self.stored.unstored_names(dir);
        let is_child = |anchor: &&VirtualPath| anchor.parent().as_ref() == Some(dir);
        if dir.is_root() || self.anchors.contains(dir) {
            unstored.extend(self.anchors.iter().filter(is_child).map(|it| it.name().to_owned()));
        }
        let listed = self.perform_if_there(dir, Action::List)?;
        if listed.is_none() || self.is_stored(dir) {
            unstored.extend(self.stored.implied_by_git(dir)?);
        }
        let mut children = match listed {
            Some(Outcome::Children { children, .. }) => children,
            Some(_) => return Err(Errno::EIO),
            None => self.stored.list(dir)?,
        };
        for (name, node) in &mut children {
            if unstored.remove(name) {
                *node = None;
            } else if let Some(stored) = node.as_ref().filter(|node| node.host_id.is_none()) {
                *node = dir.join(name).ok().and_then(|path| self.stored.dress(&path, stored));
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
            _ => Err(Errno::EINVAL),
        }
    }

    /// Gives `None` for a file that may be opened so, and must be held whole.
    pub(crate) fn open(&self, path: &VirtualPath, opening: Opening) -> Answer<Option<Source>> {
        match self.blocking.perform(path, Action::Open(opening)) {
            Ok(Some(Outcome::Opened(file, node))) => Ok(Some(Source::Real(file, node))),
            Ok(_) => Ok(None),
            Err(error) => match stand_in(&error).filter(|_| !opening.write) {
                Some(bytes) => {
                    self.blocking.keep_refusal(error);
                    Ok(Some(Source::StandIn(bytes)))
                }
                None => Err(self.blocking.refuse(error)),
            },
        }
    }

    pub(crate) fn will_write(&self, path: &VirtualPath) -> Answer<()> {
        self.perform(path, Action::WillWrite).map(drop)
    }

    /// Makes a directory, a link, a pipe or a socket.
    pub(crate) fn make(&self, path: &VirtualPath, action: Action) -> Answer<Node> {
        match (self.node_after(path, action.clone())?, action) {
            (Some(node), _) if node.host_id.is_some() => Ok(node),
            (Some(node), _) => self.stored.describe(path, Some(node)),
            (None, Action::MakeDir(mode)) => Ok(self.stored.make(path, NodeKind::Dir, mode)),
            (None, Action::MakeSpecial(kind, mode)) => Ok(self.stored.make(path, kind, mode)),
            (None, Action::MakeLink(_)) => {
                let error =
                    Error::new(ErrorKind::Unsupported, "is a link, which cannot be kept there");
                Err(self.blocking.refuse(error.at(path)))
            }
            // Programs take this to mean that there are no hard links here, and copy instead.
            (None, _) => Err(Errno::EPERM),
        }
    }

    pub(crate) fn change(&self, path: &VirtualPath, change: NodeChange) -> Answer<Node> {
        let mut is_kept = false;
        if self.stored.unstored(path).is_none() {
            match self.perform_if_there(path, Action::Change(change))?.and_then(Outcome::into_node)
            {
                Some(node) if node.host_id.is_some() => return Ok(node),
                stored => is_kept = stored.is_some(),
            }
        }
        let node = self.stored.change(path, self.describe(path)?, change)?;
        if is_kept {
            self.stored.forget_mode(path);
        }
        Ok(node)
    }

    /// Gives a file that has just been saved the mode and the time that its program gave it. Says
    /// whether it is real.
    pub(crate) fn restore_attributes(
        &self,
        path: &VirtualPath,
        change: NodeChange,
        implied_mode: u32,
    ) -> bool {
        let is_plain = |mode| mode == DEFAULT_FILE_MODE && mode == implied_mode;
        if self.is_stored(path) && change.mode.is_none_or(is_plain) {
            return false;
        }
        let Ok(Some(Outcome::Node(node))) = self.blocking.perform(path, Action::Change(change))
        else {
            return false;
        };
        match node.host_id {
            Some(_) => self.stored.forget(path),
            None => self.stored.forget_mode(path),
        }
        node.host_id.is_some()
    }

    pub(crate) fn remove(&self, path: &VirtualPath) -> Answer<()> {
        if self.stored.unstored(path).is_none() && self.perform(path, Action::Remove)?.is_none() {
            return self.stored.remove(path);
        }
        self.stored.forget(path);
        Ok(())
    }

    pub(crate) fn remove_dir(&self, path: &VirtualPath) -> Answer<()> {
        if self.is_fixed(path) {
            return Err(Errno::EBUSY);
        }
        if self.stored.holds_unstored(path) {
            return Err(Errno::ENOTEMPTY);
        }
        match self.perform_if_there(path, Action::RemoveDir)? {
            Some(_) => {
                self.stored.forget(path);
                Ok(())
            }
            None => self.stored.remove_dir(path),
        }
    }

    /// The backend's move cannot check the rules for what only the mount knows of, such as a pipe.
    fn check_unstored_may_go(&self, from: &VirtualPath, to: &VirtualPath) -> Answer<()> {
        let mut proposals = Vec::new();
        for (path, is_dir) in self.stored.unstored_at(from) {
            let new_path = path.rebase(from, to).map_err(|_| Errno::ENAMETOOLONG)?;
            let (remove, make) = if is_dir {
                (Proposed::RemoveDir, Proposed::Dir)
            } else {
                (Proposed::Remove, Proposed::File(Default::default()))
            };
            proposals.push(Proposal { path, change: remove });
            proposals.push(Proposal { path: new_path, change: make });
        }
        if proposals.is_empty() {
            return Ok(());
        }
        let check = self.blocking.backend.check(&proposals, self.blocking.context());
        self.blocking.block_on(check).pop().map_or(Ok(()), |error| Err(self.blocking.refuse(error)))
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
