//! What a directory needs and a store lacks: empty directories, links, modes and set times. They are
//! kept here, and last as long as the mount (rule F3).

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use agentfs_core::{
    DeleteOptions, Entry, ErrorKind, LsOptions, Node, NodeChange, NodeKind, ReadOptions, Version,
    VirtualPath,
};
use fuser::Errno;

use super::failure::Answer;
use crate::{blocking::BlockingBackend, git, lock};

/// Whether a file starts with `#!` is looked at only if its name could be a script's, since it takes
/// a request.
const SCRIPT_ENDINGS: [&str; 9] = ["sh", "bash", "zsh", "py", "pl", "rb", "js", "mjs", "cjs"];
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
    Link(PathBuf),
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
        known.map_or_else(|| self.plain(&Entry::dir(dir.clone())), |extra| extra.node)
    }

    pub(crate) fn describe(&self, path: &VirtualPath) -> Answer<Node> {
        match self.extra(path) {
            Some(extra) if !extra.is_stored() => Ok(extra.node),
            _ => match self.stat(path)? {
                Some(entry) => Ok(self.node(&entry).unwrap_or_else(|| self.sniff(&entry))),
                None if self.holds_unstored(path) || self.is_implied_by_git(path)? => {
                    Ok(self.plain(&Entry::dir(path.clone())))
                }
                None => Err(Errno::ENOENT),
            },
        }
    }

    /// The node of an entry with the default mode.
    fn plain(&self, entry: &Entry) -> Node {
        let (kind, mode) =
            if entry.is_dir { (NodeKind::Dir, 0o755) } else { (NodeKind::File, 0o644) };
        let mut node = Node::new(kind, mode, entry.modified.unwrap_or(self.started));
        node.size = entry.size;
        node
    }

    /// Gives `None` if the file's content must be looked at first.
    fn node(&self, entry: &Entry) -> Option<Node> {
        let mut node = self.plain(entry);
        match self.extra(&entry.path).filter(|extra| extra.node.kind == node.kind) {
            Some(Extra { node: known, what: ExtraKind::File(at) | ExtraKind::Sniffed(at) })
                if at == entry.version =>
            {
                node = known;
                node.size = entry.size;
            }
            Some(Extra { node: known, what: ExtraKind::File(_) }) => node.mode = known.mode,
            Some(Extra { node: known, what: ExtraKind::Made | ExtraKind::Occupied }) => {
                node = known
            }
            _ if may_be_script(entry) => return None,
            _ => {}
        }
        Some(node)
    }

    /// Describes a file after reading its start. One that starts with `#!` shows as executable.
    fn sniff(&self, file: &Entry) -> Node {
        let start = ReadOptions::new().limit(1).max_text_bytes(8).max_binary_bytes(0);
        let read = self.blocking.backend.read(&file.path, start.context(self.blocking.context()));
        let read = self.blocking.block_on(read);
        let mut node = self.plain(file);
        if read.as_ref().is_ok_and(|read| read.text().is_some_and(|it| it.text.starts_with("#!"))) {
            node.mode = 0o755;
        }
        if !read.is_err_and(|error| error.is_retryable()) {
            self.note(&file.path, &node, ExtraKind::Sniffed(file.version.clone()));
        }
        node
    }

    pub(crate) fn list(&self, dir: &VirtualPath) -> Answer<Vec<(String, Option<Node>)>> {
        let listing =
            self.blocking.backend.ls(dir, LsOptions::new().context(self.blocking.context()));
        let entries = match self.blocking.block_on(listing) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listing => listing.map_err(|error| self.blocking.refuse(error))?.entries,
        };
        // A mount may be a real directory, and what a draft shows of a disk may be a link. So those
        // get no node here, and are asked about by themselves.
        let node = |entry: &Entry| {
            if self.blocking.capabilities.holds_mount(&entry.path)
                || self.blocking.capabilities.has_real_files_at(&entry.path)
            {
                None
            } else {
                self.node(entry)
            }
        };
        let mut children: Vec<_> =
            entries.iter().map(|it| (it.path.name().to_owned(), node(it))).collect();
        for name in git::NEEDED_DIRS {
            let is_missing = !children.iter().any(|(child, _)| child == name);
            if is_missing
                && let Ok(child) = dir.join(name)
                && self.is_implied_by_git(&child)?
            {
                children.push((name.to_owned(), None));
            }
        }
        Ok(children)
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

    pub(crate) fn read_link(&self, path: &VirtualPath) -> Answer<PathBuf> {
        match self.extra(path) {
            Some(Extra { what: ExtraKind::Link(target), .. }) => Ok(target),
            _ => Err(Errno::EINVAL),
        }
    }

    pub(crate) fn make(
        &self,
        path: &VirtualPath,
        kind: NodeKind,
        mode: u32,
        target: Option<PathBuf>,
    ) -> Node {
        let mut node = Node::new(kind, mode & 0o7777, SystemTime::now());
        node.size = target.as_ref().map_or(0, |target| target.as_os_str().len() as u64);
        let what = if kind == NodeKind::File {
            ExtraKind::Unsaved
        } else {
            target.map_or(ExtraKind::Made, ExtraKind::Link)
        };
        self.note(path, &node, what);
        node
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

    pub(crate) fn change(&self, path: &VirtualPath, change: NodeChange) -> Answer<Node> {
        let mut node = self.describe(path)?;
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
    /// anything in it, it is kept here as an empty directory.
    pub(crate) fn touch_dir(&self, dir: &VirtualPath, may_be_empty: bool) {
        let was_made = self.extra(dir).is_some_and(|extra| extra.what == ExtraKind::Made);
        // One that cannot be asked about is kept.
        let is_empty = || may_be_empty && !matches!(self.blocking.stat(dir), Ok(Some(_)));
        let what = if was_made || is_empty() { ExtraKind::Made } else { ExtraKind::Occupied };
        let mode = self.describe_dir(dir).mode;
        self.note(dir, &Node::new(NodeKind::Dir, mode, SystemTime::now()), what);
    }

    pub(crate) fn remove(&self, path: &VirtualPath) -> Answer<()> {
        if self.extra(path).is_none_or(|extra| extra.is_stored()) {
            // With a version, it cannot take a directory that has come in the file's place.
            let file = self.stat(path)?.ok_or(Errno::ENOENT)?;
            let version = file.version.ok_or(Errno::EISDIR)?;
            let delete =
                DeleteOptions::new().precondition(agentfs_core::Precondition::Matches(version));
            self.blocking.wait(
                self.blocking.backend.delete(path, delete.context(self.blocking.context())),
            )?;
        }
        self.forget(path);
        Ok(())
    }

    pub(crate) fn remove_dir(&self, path: &VirtualPath) -> Answer<()> {
        if self.stat(path)?.is_some() {
            if !self.list(path)?.is_empty() {
                return Err(Errno::ENOTEMPTY);
            }
            let context = self.blocking.context();
            self.blocking.wait(agentfs_kit::delete_empty_dirs(
                &*self.blocking.backend,
                path,
                context,
            ))?;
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

fn may_be_script(entry: &Entry) -> bool {
    let has_name = match entry.path.name().rsplit_once('.') {
        Some((_, ending)) => SCRIPT_ENDINGS.contains(&ending),
        None => {
            !entry.path.as_str().contains("/.git/") || entry.path.as_str().contains("/.git/hooks/")
        }
    };
    has_name && (3..=MAX_SCRIPT_BYTES).contains(&entry.size)
}
