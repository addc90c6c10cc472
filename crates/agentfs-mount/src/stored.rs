//! What a directory needs and a store lacks: empty directories, links, modes and set times. They are
//! kept here, and last as long as the mount (rule F3).

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use agentfs_core::{
    DeleteOptions, Entry, ErrorKind, LsOptions, Node, NodeChange, NodeKind, ReadOptions,
    StatOptions, Version, VirtualPath,
};
use fuser::Errno;

use crate::{failure::Answer, inodes::lock, tree::Line};

/// Whether a file starts with `#!` is looked at only if its name could be a script's, since it takes
/// a request.
const SCRIPT_ENDINGS: [&str; 9] = ["sh", "bash", "zsh", "py", "pl", "rb", "js", "mjs", "cjs"];
const MAX_SCRIPT_BYTES: u64 = 1 << 20;
const GIT_DIRS: [&str; 2] = ["objects", "refs"];

pub(crate) struct Stored {
    line: Arc<Line>,
    extras: Mutex<BTreeMap<VirtualPath, Extra>>,
    /// The time of every directory that has no other.
    started: SystemTime,
}

#[derive(Clone)]
struct Extra {
    node: Node,
    what: What,
}

#[derive(Clone, PartialEq)]
enum What {
    /// A directory, a pipe or a socket, which is there whatever the store has.
    Made,
    Link(PathBuf),
    /// A file that has been created and is still open.
    Unsaved,
    /// A stored file, whose mode was set. Its times hold for as long as it is at this version.
    File(Option<Version>),
    /// A stored file, whose mode comes from its content at this version.
    Sniffed(Option<Version>),
}

impl Extra {
    fn is_stored(&self) -> bool {
        matches!(self.what, What::File(_) | What::Sniffed(_))
    }
}

impl Stored {
    pub(crate) fn new(line: Arc<Line>) -> Self {
        Self { line, extras: Mutex::default(), started: SystemTime::now() }
    }

    fn extra(&self, path: &VirtualPath) -> Option<Extra> {
        lock(&self.extras).get(path).cloned()
    }

    fn note(&self, path: &VirtualPath, node: &Node, what: What) {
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
        self.extra(path).filter(|extra| extra.what == What::Unsaved).map(|extra| extra.node)
    }

    pub(crate) fn holds_unstored(&self, dir: &VirtualPath) -> bool {
        self.beneath(dir).iter().any(|(_, extra)| !extra.is_stored())
    }

    pub(crate) fn stat(&self, path: &VirtualPath) -> Answer<Option<Entry>> {
        let stat = self.line.backend.stat(path, StatOptions::new().context(self.line.context()));
        match self.line.block_on(stat) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some).map_err(|error| self.line.refuse(error)),
        }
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
            Some(Extra { node: known, what: What::File(at) | What::Sniffed(at) })
                if at == entry.version =>
            {
                node = known;
                node.size = entry.size;
            }
            Some(Extra { node: known, what: What::File(_) }) => node.mode = known.mode,
            Some(Extra { node: known, what: What::Made }) => node = known,
            _ if may_be_script(entry) => return None,
            _ => {}
        }
        Some(node)
    }

    fn sniff(&self, file: &Entry) -> Node {
        let start = ReadOptions::new().limit(1).max_text_bytes(8).max_binary_bytes(0);
        let read = self.line.backend.read(&file.path, start.context(self.line.context()));
        let read = self.line.block_on(read);
        let mut node = self.plain(file);
        if read.as_ref().is_ok_and(|read| read.text().is_some_and(|it| it.text.starts_with("#!"))) {
            node.mode = 0o755;
        }
        if !read.is_err_and(|error| error.is_retryable()) {
            self.note(&file.path, &node, What::Sniffed(file.version.clone()));
        }
        node
    }

    pub(crate) fn list(&self, dir: &VirtualPath) -> Answer<Vec<(String, Option<Node>)>> {
        let listing = self.line.backend.ls(dir, LsOptions::new().context(self.line.context()));
        let entries = match self.line.block_on(listing) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listing => listing.map_err(|error| self.line.refuse(error))?.entries,
        };
        // A mount may be a real directory.
        let node = |entry: &Entry| {
            self.node(entry).filter(|_| !self.line.capabilities.holds_mount(&entry.path))
        };
        let mut children: Vec<_> =
            entries.iter().map(|it| (it.path.name().to_owned(), node(it))).collect();
        for name in GIT_DIRS {
            let is_missing = !children.iter().any(|(child, _)| child == name);
            if is_missing && dir.join(name).map_or(Ok(false), |it| self.is_implied_by_git(&it))? {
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

    /// Git does not know a repository whose `refs` or `objects` has gone, and leaves either empty.
    fn is_implied_by_git(&self, dir: &VirtualPath) -> Answer<bool> {
        let repository =
            dir.parent().filter(|it| it.name().ends_with(".git") && GIT_DIRS.contains(&dir.name()));
        match repository.and_then(|repository| repository.join("HEAD").ok()) {
            Some(head) => Ok(self.stat(&head)?.is_some()),
            None => Ok(false),
        }
    }

    pub(crate) fn read_link(&self, path: &VirtualPath) -> Answer<PathBuf> {
        match self.extra(path) {
            Some(Extra { what: What::Link(target), .. }) => Ok(target),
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
            What::Unsaved
        } else {
            target.map_or(What::Made, What::Link)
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
        let known = self.extra(path).filter(|extra| !matches!(extra.what, What::Sniffed(_)));
        let mut change = NodeChange::default();
        (change.mode, change.modified) = (known.as_ref().map(|it| it.node.mode), Some(modified));
        match known {
            Some(known) => {
                let node = Node::new(NodeKind::File, known.node.mode, modified);
                self.note(path, &node, What::File(Some(version)));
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
            _ if node.kind == NodeKind::Dir => What::Made,
            _ => What::File(self.stat(path)?.and_then(|file| file.version)),
        };
        self.note(path, &node, what);
        Ok(node)
    }

    /// Notes a change to what a directory holds. It then outlasts the last thing in it, too.
    pub(crate) fn touch_dir(&self, dir: &VirtualPath) {
        let known = self.extra(dir).filter(|extra| extra.node.kind == NodeKind::Dir);
        let mode = known.map_or(0o755, |extra| extra.node.mode);
        self.note(dir, &Node::new(NodeKind::Dir, mode, SystemTime::now()), What::Made);
    }

    pub(crate) fn remove(&self, path: &VirtualPath) -> Answer<()> {
        if self.extra(path).is_none_or(|extra| extra.is_stored()) {
            // With a version, it cannot take a directory that has come in the file's place.
            let file = self.stat(path)?.ok_or(Errno::ENOENT)?;
            let version = file.version.ok_or(Errno::EISDIR)?;
            let delete =
                DeleteOptions::new().precondition(agentfs_core::Precondition::Matches(version));
            self.line.wait(self.line.backend.delete(path, delete.context(self.line.context())))?;
        }
        self.forget(path);
        Ok(())
    }

    pub(crate) fn remove_dir(&self, path: &VirtualPath) -> Answer<()> {
        if self.stat(path)?.is_some() {
            if !self.list(path)?.is_empty() {
                return Err(Errno::ENOTEMPTY);
            }
            let context = self.line.context();
            self.line.wait(agentfs_kit::delete_empty_dirs(&*self.line.backend, path, context))?;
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
            Some(_) => transfer()?,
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
            if let What::File(version) = &mut extra.what
                && before.as_ref().is_some_and(|file| file.version == *version)
            {
                *version = self.stat(&path)?.and_then(|file| file.version);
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
