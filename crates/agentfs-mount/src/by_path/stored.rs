//! What programs need and a store does not keep: set times, pipes, sockets and files that are still
//! being written. They last as long as the mount, as do modes and empty directories in a backend
//! that has only files (rule F3).

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{SystemTime, UNIX_EPOCH},
};

use agentfs_changes::Tree;
use agentfs_core::{
    Action, DeleteOptions, Entry, ErrorKind, LsOptions, Node, NodeChange, NodeKind, Precondition,
    ReadOptions, Version, VirtualPath,
};
use fuser::Errno;

use super::failure::Answer;
use crate::{by_path::blocking::BlockingBackend, git, lock};

/// Whether a file starts with `#!` is looked at only if its name could be a script's, since it takes
/// a request.
const SCRIPT_ENDINGS: [&str; 9] = ["sh", "bash", "zsh", "py", "pl", "rb", "js", "mjs", "cjs"];
pub(super) const DEFAULT_FILE_MODE: u32 = 0o644;
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

pub(crate) struct Stored {
    blocking: Arc<BlockingBackend>,
    extras: Mutex<BTreeMap<VirtualPath, Extra>>,
    /// The time of every directory that has no other.
    started: SystemTime,
}

/// What the mount remembers of one path, besides what the store has.
#[derive(Clone)]
struct Extra {
    node: Node,
    what: ExtraKind,
}

#[derive(Clone, PartialEq)]
enum ExtraKind {
    /// A directory, a pipe or a socket, which is there whatever the store has.
    Made,
    /// A directory that holds stored files, and goes if another writer deletes them.
    Occupied,
    /// A file that has been created and is still open.
    Unsaved,
    /// A stored file, whose mode was set. Its times hold for as long as it is at this version.
    File(Option<Version>),
    /// A stored file, whose mode comes from its content at this version.
    Sniffed(Option<Version>),
}

impl Extra {
    /// Whether the store has the thing itself, so that only its attributes are kept here.
    fn is_stored(&self) -> bool {
        matches!(self.what, ExtraKind::Occupied | ExtraKind::File(_) | ExtraKind::Sniffed(_))
    }
}

impl Stored {
    pub(crate) fn new(blocking: Arc<BlockingBackend>) -> Self {
        Self { blocking, extras: Mutex::default(), started: SystemTime::now() }
    }

    fn extra(&self, path: &VirtualPath) -> Option<Extra> {
        lock(&self.extras).get(path).cloned()
    }

    fn note(&self, path: &VirtualPath, node: &Node, what: ExtraKind) {
        lock(&self.extras).insert(path.clone(), Extra { node: node.clone(), what });
    }

    pub(crate) fn forget(&self, path: &VirtualPath) {
        lock(&self.extras).remove(path);
    }

    pub(crate) fn forget_unsaved(&self, path: &VirtualPath) {
        if self.unsaved(path).is_some() {
            self.forget(path);
        }
    }

    fn beneath(&self, dir: &VirtualPath) -> Vec<(VirtualPath, Extra)> {
        let prefix = dir.dir_prefix();
        let from = (std::ops::Bound::Excluded(&prefix[..]), std::ops::Bound::Unbounded);
        let extras = lock(&self.extras);
        let beneath =
            extras.range::<str, _>(from).take_while(|(path, _)| path.as_str().starts_with(&prefix));
        beneath.map(|(path, extra)| (path.clone(), extra.clone())).collect()
    }

    pub(crate) fn unsaved(&self, path: &VirtualPath) -> Option<Node> {
        self.extra(path).filter(|extra| extra.what == ExtraKind::Unsaved).map(|extra| extra.node)
    }

    /// What only the mount has at `path`.
    pub(crate) fn unstored(&self, path: &VirtualPath) -> Option<Node> {
        self.extra(path).filter(|extra| !extra.is_stored()).map(|extra| extra.node)
    }

    pub(crate) fn holds_unstored(&self, dir: &VirtualPath) -> bool {
        self.beneath(dir).iter().any(|(_, extra)| !extra.is_stored())
    }

    pub(crate) fn stat(&self, path: &VirtualPath) -> Answer<Option<Entry>> {
        self.blocking.answer(self.blocking.stat(path))
    }

    pub(crate) fn version(&self, path: &VirtualPath) -> Answer<Option<Version>> {
        self.blocking.answer(self.blocking.version(path))
    }

    /// For a directory that is known to be there. The store is not asked.
    pub(crate) fn describe_dir(&self, dir: &VirtualPath) -> Node {
        let known = self.extra(dir).filter(|extra| extra.node.kind == NodeKind::Dir);
        known.map_or_else(|| Node::new(NodeKind::Dir, 0o755, self.started), |extra| extra.node)
    }

    /// What programs are shown at `path`, where the store has `found`.
    pub(crate) fn describe(&self, path: &VirtualPath, found: Option<Node>) -> Answer<Node> {
        match found {
            Some(node) => Ok(self.dress(path, &node).unwrap_or_else(|| self.sniff(path, node))),
            None if self.holds_unstored(path) || self.is_implied_by_git(path)? => {
                Ok(self.describe_dir(path))
            }
            None => Err(Errno::ENOENT),
        }
    }

    /// Adds what the mount remembers. Gives `None` if the file's content must be looked at first.
    pub(crate) fn dress(&self, path: &VirtualPath, stored: &Node) -> Option<Node> {
        let mut node = stored.clone();
        if node.modified == UNIX_EPOCH {
            (node.accessed, node.modified, node.changed) =
                (self.started, self.started, self.started);
        }
        match self.extra(path).filter(|extra| extra.node.kind == node.kind) {
            Some(Extra { node: known, what: ExtraKind::File(at) | ExtraKind::Sniffed(at) })
                if at == stored.version =>
            {
                node = known;
                node.size = stored.size;
            }
            Some(Extra { node: known, what: ExtraKind::File(_) }) => node.mode = known.mode,
            Some(Extra { node: known, what: ExtraKind::Made | ExtraKind::Occupied }) => {
                node = known
            }
            _ if stored.is_implied && may_be_script(path, stored) => return None,
            _ => {}
        }
        if !stored.is_implied {
            node.mode = stored.mode;
        }
        Some(node)
    }

    /// Describes a file after reading its start. One that starts with `#!` shows as executable.
    fn sniff(&self, path: &VirtualPath, mut node: Node) -> Node {
        let start = ReadOptions::new().limit(1).max_text_bytes(8).max_binary_bytes(0);
        let read = self.blocking.backend.read(path, start.context(self.blocking.context()));
        let read = self.blocking.block_on(read);
        if read.as_ref().is_ok_and(|read| read.text().is_some_and(|it| it.text.starts_with("#!"))) {
            node.mode = 0o755;
        }
        if !read.is_err_and(|error| error.is_retryable()) {
            self.note(path, &node, ExtraKind::Sniffed(node.version.clone()));
        }
        node
    }

    /// The children of a directory in a backend that has only files.
    pub(crate) fn list(&self, dir: &VirtualPath) -> Answer<Vec<(String, Option<Node>)>> {
        let listing =
            self.blocking.backend.ls(dir, LsOptions::new().context(self.blocking.context()));
        let entries = match self.blocking.block_on(listing) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listing => listing.map_err(|error| self.blocking.refuse(error))?.entries,
        };
        // A mount may be a real directory, and what a draft shows of its base may be a link. So those
        // get no node here, and are asked about by themselves.
        let has_nodes = self.blocking.backend.nodes().is_some();
        let node = |entry: &Entry| (!has_nodes).then(|| Node::from(entry));
        Ok(entries.iter().map(|it| (it.path.name().to_owned(), node(it))).collect())
    }

    /// The directories that a repository in `dir` needs, and may lack.
    pub(crate) fn implied_by_git(&self, dir: &VirtualPath) -> Answer<Vec<String>> {
        let mut names = Vec::new();
        for name in git::NEEDED_DIRS {
            if let Ok(child) = dir.join(name)
                && self.is_implied_by_git(&child)?
            {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    /// What only the mount knows of at or beneath `top`, each with whether it is a directory.
    pub(crate) fn unstored_at(&self, top: &VirtualPath) -> Vec<(VirtualPath, bool)> {
        let all = self.beneath(top).into_iter().chain(self.extra(top).map(|it| (top.clone(), it)));
        let unstored = all.filter(|(_, extra)| !extra.is_stored());
        unstored.map(|(path, extra)| (path, extra.node.kind == NodeKind::Dir)).collect()
    }

    /// The names in `dir` that the store may not have.
    pub(crate) fn unstored_names(&self, dir: &VirtualPath) -> BTreeSet<String> {
        let unstored = self.beneath(dir).into_iter().filter(|(_, extra)| !extra.is_stored());
        let name = |path: VirtualPath| Some(path.relative_to(dir)?.split('/').next()?.to_owned());
        unstored.filter_map(|(path, _)| name(path)).collect()
    }

    fn is_implied_by_git(&self, dir: &VirtualPath) -> Answer<bool> {
        let repository = dir
            .parent()
            .filter(|it| git::may_be_repository(it) && git::NEEDED_DIRS.contains(&dir.name()));
        match repository.and_then(|repository| repository.join("HEAD").ok()) {
            Some(head) => Ok(self.stat(&head)?.is_some()),
            None => Ok(false),
        }
    }

    pub(crate) fn make(&self, path: &VirtualPath, kind: NodeKind, mode: u32) -> Node {
        let node = Node::new(kind, mode & 0o7777, SystemTime::now());
        let what = if kind == NodeKind::File { ExtraKind::Unsaved } else { ExtraKind::Made };
        self.note(path, &node, what);
        node
    }

    /// Notes that the store has a file's mode, so that only its having none is left to remember.
    pub(crate) fn forget_mode(&self, path: &VirtualPath) {
        if let Some(extra) =
            lock(&self.extras).get_mut(path).filter(|it| it.node.kind == NodeKind::File)
        {
            extra.node.mode = DEFAULT_FILE_MODE;
        }
    }

    /// Notes that a file has been stored at `version`. Gives the attributes that it should have.
    pub(crate) fn saved(
        &self,
        path: &VirtualPath,
        version: Version,
        modified: SystemTime,
    ) -> NodeChange {
        self.occupy(path);
        let known = self
            .extra(path)
            .filter(|extra| matches!(extra.what, ExtraKind::Unsaved | ExtraKind::File(_)));
        let mut change = NodeChange::default();
        change.mode = known.as_ref().map(|it| it.node.mode);
        // A file that is stored already has had its mode set, or has the default only for lack of one.
        let is_new = known.as_ref().is_some_and(|it| it.what == ExtraKind::Unsaved);
        change.mode = change.mode.filter(|mode| is_new || *mode != DEFAULT_FILE_MODE);
        change.modified = Some(modified);
        match known {
            Some(known) => {
                let node = Node::new(NodeKind::File, known.node.mode, modified);
                self.note(path, &node, ExtraKind::File(Some(version)));
            }
            None => self.forget(path),
        }
        change
    }

    pub(crate) fn change(
        &self,
        path: &VirtualPath,
        mut node: Node,
        change: NodeChange,
    ) -> Answer<Node> {
        node.mode = change.mode.map_or(node.mode, |mode| mode & 0o7777);
        node.accessed = change.accessed.unwrap_or(node.accessed);
        node.modified = change.modified.unwrap_or(node.modified);
        node.changed = SystemTime::now();
        let what = match self.extra(path) {
            Some(extra) if !extra.is_stored() => extra.what,
            _ if node.kind == NodeKind::Dir => ExtraKind::Occupied,
            _ => ExtraKind::File(self.version(path)?),
        };
        self.note(path, &node, what);
        Ok(node)
    }

    /// Notes that the store has something at `path`, and so every directory above it.
    fn occupy(&self, path: &VirtualPath) {
        let mut extras = lock(&self.extras);
        for dir in path.ancestors() {
            if let Some(extra) = extras.get_mut(&dir).filter(|it| it.node.kind == NodeKind::Dir) {
                extra.what = ExtraKind::Occupied;
            }
        }
    }

    /// Gives a directory a new time, since what it holds has changed. If the store no longer has
    /// anything in it, it is made as an empty directory.
    pub(crate) fn touch_dir(&self, dir: &VirtualPath, may_be_empty: bool) {
        let was_made = self.extra(dir).is_some_and(|extra| extra.what == ExtraKind::Made);
        let mode = self.describe_dir(dir).mode;
        // One that cannot be asked about is kept.
        let is_empty = || may_be_empty && !matches!(self.blocking.stat(dir), Ok(Some(_)));
        let is_kept = || matches!(self.blocking.perform(dir, Action::MakeDir(mode)), Ok(Some(_)));
        let is_only_ours = was_made || is_empty() && !is_kept();
        let what = if is_only_ours { ExtraKind::Made } else { ExtraKind::Occupied };
        self.note(dir, &Node::new(NodeKind::Dir, mode, SystemTime::now()), what);
    }

    pub(crate) fn remove(&self, path: &VirtualPath) -> Answer<()> {
        // With a version, it cannot take a directory that has come in the file's place.
        let version = self.stat(path)?.ok_or(Errno::ENOENT)?.version.ok_or(Errno::EISDIR)?;
        let delete = DeleteOptions::new().precondition(Precondition::Matches(version));
        let delete = delete.context(self.blocking.context());
        self.blocking.wait(self.blocking.backend.delete(path, delete))?;
        self.forget(path);
        Ok(())
    }

    pub(crate) fn remove_dir(&self, path: &VirtualPath) -> Answer<()> {
        if self.stat(path)?.is_some() {
            if !self.list(path)?.is_empty() {
                return Err(Errno::ENOTEMPTY);
            }
            let tree = Tree::new(self.blocking.backend.clone(), self.blocking.context());
            self.blocking.wait(tree.delete_empty_dirs(path))?;
        }
        self.forget(path);
        Ok(())
    }

    /// `transfer` moves what the store has.
    pub(crate) fn rename(
        &self,
        from: &VirtualPath,
        to: &VirtualPath,
        transfer: impl FnOnce() -> Answer<()>,
    ) -> Answer<()> {
        let before = self.stat(from)?;
        match &before {
            Some(_) => {
                transfer()?;
                self.occupy(to);
            }
            None if self.stat(to)?.is_some_and(|it| !it.is_dir) => self.remove(to)?,
            None => {}
        }
        let mut moved = self.beneath(from);
        moved.extend(self.extra(from).map(|extra| (from.clone(), extra)));
        self.forget(to);
        for (path, mut extra) in moved {
            self.forget(&path);
            let Ok(path) = path.rebase(from, to) else { continue };
            // A move gives a file a new version. Its times were set for the old one.
            if let ExtraKind::File(version) = &mut extra.what
                && before.as_ref().is_some_and(|file| file.version == *version)
            {
                *version = self.version(&path)?;
            }
            self.note(&path, &extra.node, extra.what);
        }
        Ok(())
    }
}

fn may_be_script(path: &VirtualPath, node: &Node) -> bool {
    let has_name = match path.name().rsplit_once('.') {
        Some((_, ending)) => SCRIPT_ENDINGS.contains(&ending),
        None => !path.as_str().contains("/.git/") || path.as_str().contains("/.git/hooks/"),
    };
    has_name && (3..=MAX_SCRIPT_BYTES).contains(&node.size)
}
