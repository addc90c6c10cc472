//! Bringing a tree from one side of a change set to the other, for an undo and for an apply.
//!
//! A [`Plan`] first compares each path with what the change set expects, and changes nothing. Its
//! owner may then strike out more tasks, or give up, before it is carried out.

mod carry_out;
mod repositories;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use agentfs_core::{NodeKind, Result, VirtualPath};
use serde::Serialize;

use crate::{
    Access, FileChange,
    change::{Change, summarize},
    concurrently,
    state::State,
    tree::{Seen, Tree},
};

/// What an undo or an apply did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    /// Whether everything that was asked for has been done.
    pub is_complete: bool,
    /// What it changed.
    pub changes: Vec<FileChange>,
    /// What it should have changed, and did not.
    pub left_alone: Vec<LeftAlone>,
    /// What else its user should know, a sentence each.
    pub notes: Vec<String>,
}

/// A path that an undo or an apply did not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LeftAlone {
    /// The path.
    pub path: VirtualPath,
    /// Why, in words that follow the path.
    pub reason: String,
}

/// Hears how far long work has come. The default hears nothing.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<dyn Fn(u64, u64) + Send + Sync>>);

impl Progress {
    /// `listen` is given how many paths are done, and how many there are. It starts again from
    /// zero for each pass over them.
    pub fn new(listen: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listen)))
    }

    pub(crate) fn tell(&self, done: usize, all: usize) {
        if let Some(listen) = &self.0 {
            listen(done as u64, all as u64);
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}

/// What is to be done at one path.
pub(crate) struct Task {
    pub(crate) now: Seen,
    pub(crate) wanted: State,
    /// The file that has the wanted content, and is to be moved here rather than removed.
    pub(crate) moved_from: Option<VirtualPath>,
}

pub(crate) struct Plan {
    pub(crate) tree: Tree,
    pub(crate) tasks: BTreeMap<VirtualPath, Task>,
    /// The paths that are not to be changed after all, each with the reason.
    pub(crate) left_alone: BTreeMap<VirtualPath, String>,
    done: Vec<Change>,
    progress: Progress,
}

pub(crate) const CHANGED_SINCE: &str = "has been changed by someone else since";

impl Plan {
    /// Each change is from what should be there to what is wanted. `is_ours` says whether a path's
    /// present state may be replaced.
    pub(crate) async fn new(
        tree: Tree,
        changes: &[Change],
        is_ours: impl Fn(&Change, &Seen) -> bool,
        access: &Access,
        progress: Progress,
    ) -> Result<Self> {
        const BATCH: usize = 64;
        let mut plan = Self {
            tree,
            tasks: BTreeMap::new(),
            left_alone: BTreeMap::new(),
            done: Vec::new(),
            progress,
        };
        for (number, batch) in changes.chunks(BATCH).enumerate() {
            plan.progress.tell(number * BATCH, changes.len());
            let seen =
                concurrently(batch.iter().map(|it| plan.tree.look(&it.path)).collect()).await?;
            for (change, now) in batch.iter().zip(seen) {
                // Whoever made a directory first, its files are what matters.
                let is_made = change.before.is_absent() && change.after.is_dir() && now.is_dir();
                let is_emptied = change.before.is_dir() && change.after.is_absent() && now.is_dir();
                if now.state.is(&change.after) || is_made && !is_ours(change, &now) {
                    continue;
                }
                if !access.may_change(&change.path, change.involves_dir()) {
                    plan.leave(&change.path, "may not be written");
                } else if is_emptied || is_ours(change, &now) {
                    let task = Task { now, wanted: change.after.clone(), moved_from: None };
                    plan.tasks.insert(change.path.clone(), task);
                } else {
                    plan.leave(&change.path, CHANGED_SINCE);
                }
            }
        }
        Ok(plan)
    }

    /// Strikes out the task at `path`. The file that would have been moved there stays too.
    pub(crate) fn leave(&mut self, path: &VirtualPath, reason: &str) {
        let source = self.tasks.remove(path).and_then(|task| task.moved_from);
        self.left_alone.insert(path.clone(), reason.to_owned());
        if let Some(source) = source {
            self.leave(&source, "cannot be moved back");
        }
    }

    /// Strikes out each task that something outside the plan stands in the way of.
    pub(crate) async fn check_the_way(&mut self) -> Result<()> {
        let arriving = self.tasks.iter().filter(|(_, task)| !task.wanted.is_absent());
        let arriving: Vec<_> = arriving.map(|(path, _)| path.clone()).collect();
        let mut may_hold = HashMap::new();
        for path in arriving {
            if self.would_replace_files(&path).await? {
                self.leave(&path, "is now a directory that holds other files");
            }
            for dir in path.ancestors() {
                let is_fit = match may_hold.get(&dir) {
                    Some(is_fit) => *is_fit,
                    None => self.may_be_dir(&dir).await?,
                };
                may_hold.insert(dir, is_fit);
                if !is_fit {
                    self.leave(&path, "has a file or a link where its directory was");
                }
            }
        }
        Ok(())
    }

    async fn would_replace_files(&self, path: &VirtualPath) -> Result<bool> {
        if !self.tasks.get(path).is_some_and(|it| it.now.is_dir() && !it.wanted.is_dir()) {
            return Ok(false);
        }
        let inside = self.tree.walk(path, |_| true).await?;
        let stays = |(other, _): &(VirtualPath, _)| !self.tasks.contains_key(other);
        Ok(!inside.gaps.is_empty() || inside.nodes.iter().any(stays))
    }

    async fn may_be_dir(&self, path: &VirtualPath) -> Result<bool> {
        Ok(match self.tasks.get(path) {
            Some(task) => task.wanted.is_dir() || task.wanted.is_absent(),
            None => self.tree.describe(path).await?.is_none_or(|node| node.kind == NodeKind::Dir),
        })
    }

    pub(crate) fn report(mut self, access: &Access, mut notes: Vec<String>) -> Report {
        self.done.retain(|change| access.shows(&change.path));
        self.done.sort_by(|a, b| a.path.cmp(&b.path));
        let is_complete = self.left_alone.is_empty();
        let (shown, hidden): (Vec<_>, Vec<_>) =
            self.left_alone.into_iter().partition(|(path, _)| access.shows(path));
        if !hidden.is_empty() {
            notes.push("something that the rules hide was left alone".to_owned());
        }
        let left_alone = shown.into_iter().map(|(path, reason)| LeftAlone { path, reason });
        let changes = summarize(&self.done);
        let left_alone = left_alone.collect();
        Report { is_complete, changes, left_alone, notes }
    }
}
