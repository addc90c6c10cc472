//! What is to be done at each path, and what came of it.

use std::{collections::BTreeMap, ops::Bound, time::SystemTime};

use agentfs_core::{Bytes, Error, ErrorKind, Node, NodeKind, Result, VirtualPath};

use crate::{Change, ContentId, Progress, Request, Seen, State, Tree, concurrently};

/// Changes to one tree. Making a plan changes nothing, and its owner may add or strike out tasks
/// until it is [applied](Self::apply).
#[derive(Debug)]
pub struct Plan<'a> {
    /// The tree to change.
    pub tree: Tree<'a>,
    /// What is to be done.
    pub tasks: BTreeMap<VirtualPath, Task>,
    /// The paths that are not changed after all, each with the reason.
    pub failures: BTreeMap<VirtualPath, Error>,
    /// What the check expects to be refused, but has left to be tried.
    pub doubts: BTreeMap<VirtualPath, Error>,
    /// What has been done, and not taken back.
    pub made: BTreeMap<VirtualPath, Made>,
    /// What was changed and then taken back, as it is now.
    pub restored: BTreeMap<VirtualPath, Seen>,
    /// Each uploaded file is read back, and compared.
    pub verifies: bool,
    /// It hears how far the work has come.
    pub progress: Progress,
}

/// What is to be done at one path.
#[derive(Debug, Clone)]
pub struct Task {
    /// What is there. The task fails if that has changed.
    pub now: Seen,
    /// What is to be there.
    pub wanted: State,
    /// Where a wanted file's content is.
    pub origin: Origin,
    /// The time to give a wanted file. The default is now, so that a build notices it.
    pub modified: Option<SystemTime>,
    /// The bytes that are there, if the plan's owner has them. They are then not read again.
    pub old: Option<Bytes>,
}

/// Where a wanted file's content is.
#[derive(Debug, Clone)]
pub enum Origin {
    /// The file has it already.
    Here,
    /// It is in this file of the same tree, whose own task is to be absent. That is renamed.
    Moved(VirtualPath),
    /// It is these bytes.
    Held(Bytes),
    /// It is at this path in the plan's [`Source`](crate::Source), and has this size, or 0 if that
    /// is not known.
    Source(VirtualPath, u64),
}

/// A change that has been made.
#[derive(Debug, Clone)]
pub struct Made {
    /// What was there.
    pub before: Seen,
    /// What is there now.
    pub after: Seen,
}

impl Task {
    /// A task that needs no content.
    pub fn new(now: Seen, wanted: State) -> Self {
        Self { now, wanted, origin: Origin::Here, modified: None, old: None }
    }

    /// A task to store `bytes`.
    pub fn write(now: Seen, bytes: Bytes, mode: Option<u32>) -> Self {
        let wanted = State::File { id: ContentId::unknown(), mode };
        Self::new(now, wanted).origin(Origin::Held(bytes))
    }

    /// Sets [`origin`](field@Self::origin).
    #[must_use]
    pub fn origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Whether what is there now can be changed into what is wanted, without being removed.
    pub fn keeps_kind(&self) -> bool {
        matches!(
            (self.now.kind(), &self.wanted),
            (None, _)
                | (Some(NodeKind::File), State::File { .. })
                | (Some(NodeKind::Dir), State::Dir { .. })
        )
    }

    /// Whether it overwrites or removes anything.
    pub fn destroys(&self) -> bool {
        let is_overwritten = self.now.node.is_some() && !matches!(self.origin, Origin::Here);
        is_overwritten || !self.keeps_kind()
    }

    /// Whether it changes a file where it lies, and that file has other hard links.
    pub(crate) fn reaches_other_names(&self) -> bool {
        let is_shared = |node: &Node| node.kind == NodeKind::File && node.links > 1;
        matches!(self.origin, Origin::Here) && self.now.node.as_ref().is_some_and(is_shared)
    }

    /// The request for its content, if that is in the plan's source.
    pub fn request(&self, path: &VirtualPath) -> Option<Request> {
        let Origin::Source(from, size) = &self.origin else { return None };
        let id = self.wanted.content()?.clone();
        Some(Request { from: from.clone(), to: path.clone(), id, size: *size })
    }

    /// The request for the content that is there now, if that is a file.
    pub fn request_for_old(&self, path: &VirtualPath) -> Option<Request> {
        let id = self.now.state.content()?.clone();
        Some(Request { from: path.clone(), to: path.clone(), id, size: self.now.size() })
    }
}

impl<'a> Plan<'a> {
    /// A plan with nothing to do.
    pub fn new(tree: Tree<'a>) -> Self {
        Self {
            tree,
            tasks: BTreeMap::new(),
            failures: BTreeMap::new(),
            doubts: BTreeMap::new(),
            made: BTreeMap::new(),
            restored: BTreeMap::new(),
            verifies: false,
            progress: Progress::default(),
        }
    }

    /// The error for a path that is not as it was expected to be.
    pub fn conflict(path: &VirtualPath) -> Error {
        Error::new(ErrorKind::PreconditionFailed, "has been changed by someone else since").at(path)
    }

    /// Adds a task for each change that has not been made yet. The plan's source must have each
    /// file at its own path. `is_ours` says whether a path's present state may be replaced.
    pub async fn add_changes(
        &mut self,
        changes: &[Change],
        is_ours: impl Fn(&Change, &State) -> bool,
    ) -> Result<()> {
        const BATCH: usize = 64;
        for (number, batch) in changes.chunks(BATCH).enumerate() {
            self.progress.tell(number * BATCH, changes.len());
            let seen =
                concurrently(batch.iter().map(|it| self.tree.look(&it.path)).collect()).await?;
            for (change, now) in batch.iter().zip(seen) {
                let Change { path, before, after } = change;
                // Whoever made a directory first, its files are what matters.
                let is_made = before.is_absent() && after.is_dir() && now.state.is_dir();
                let is_emptied = before.is_dir() && after.is_absent() && now.is_dir();
                if now.state.is(after) || is_made && !is_ours(change, &now.state) {
                    continue;
                }
                if !is_emptied && !change.is_half_made(&now.state) && !is_ours(change, &now.state) {
                    self.leave(path, Self::conflict(path));
                    continue;
                }
                let mut task = Task::new(now, after.clone());
                if after.content().is_some_and(|id| task.now.state.content() != Some(id)) {
                    task.origin = Origin::Source(path.clone(), 0);
                }
                self.tasks.insert(path.clone(), task);
            }
        }
        Ok(())
    }

    /// Strikes out the task at `path`. The file that would have been moved there stays too.
    pub fn leave(&mut self, path: &VirtualPath, reason: Error) {
        if let Some(Task { origin: Origin::Moved(source), .. }) = self.tasks.remove(path) {
            self.tasks.remove(&source);
        }
        self.failures.insert(path.clone(), reason);
    }

    /// The tasks beneath `dir`.
    pub fn beneath(&self, dir: &VirtualPath) -> impl Iterator<Item = (&VirtualPath, &Task)> {
        let prefix = dir.dir_prefix();
        let from = self.tasks.range::<str, _>((Bound::Excluded(&prefix[..]), Bound::Unbounded));
        from.take_while(move |(path, _)| path.as_str().starts_with(&prefix))
    }

    pub(crate) fn paths_where(
        &self,
        is_chosen: impl Fn(&VirtualPath, &Task) -> bool,
    ) -> Vec<VirtualPath> {
        let chosen = self.tasks.iter().filter(|(path, task)| is_chosen(path, task));
        chosen.map(|(path, _)| path.clone()).collect()
    }
}
