//! Making a plan's changes, in the order that risks the least (rule V9).
//!
//! New entries come first, then overwrites, and last deletions. So whatever a later file refers to
//! is there before it, and a file that was moved is at its new path before it leaves its old one.

use std::collections::{BTreeMap, HashSet};

use agentfs_core::{CallContext, Error, ErrorKind, Result, VirtualPath};

use crate::{
    Made, Origin, Plan, Seen, Source, State, Task, concurrently, saved::Saved, source::first_batch,
};

/// What the owner of a directory needs to change what it holds.
const OWNER: u32 = 0o700;

/// What becomes of the rest of a plan when one change fails. An outage always stops it.
#[derive(Debug, Clone)]
pub enum OnFailure {
    /// The rest is done.
    GoOn,
    /// The rest is written, but nothing more is deleted: it may be the old name of what failed.
    DeleteNothing,
    /// All that was done is taken back, by calls with this context.
    TakeBack(CallContext),
}

/// One run of a plan.
pub(crate) struct Run<'r, 'a> {
    pub(crate) plan: &'r mut Plan<'a>,
    pub(crate) source: &'r dyn Source,
    pub(crate) on_failure: OnFailure,
    pub(crate) saved: Saved,
    /// The files that are to be tried again, each with why it failed. After that it is `None`.
    deferred: Option<BTreeMap<VirtualPath, Error>>,
    /// Where each file that has been renamed came from.
    pub(crate) renames: BTreeMap<VirtualPath, VirtualPath>,
}

impl Plan<'_> {
    /// Makes the changes. It fails with what stopped it, and [`made`](Self::made) then has what
    /// could not be taken back. Other failures are in [`failures`](Self::failures).
    pub async fn apply(&mut self, source: &dyn Source, on_failure: OnFailure) -> Result<()> {
        if let (OnFailure::TakeBack(_), Some(refusal)) =
            (&on_failure, self.failures.values().next())
        {
            return Err(refusal.clone());
        }
        let waits = !matches!(on_failure, OnFailure::DeleteNothing);
        let mut run = Run {
            plan: self,
            source,
            on_failure,
            saved: Saved::default(),
            deferred: waits.then(BTreeMap::new),
            renames: BTreeMap::new(),
        };
        let outcome = Box::pin(run.all()).await;
        if outcome.is_err()
            && let OnFailure::TakeBack(context) = run.on_failure.clone()
        {
            Box::pin(run.take_back(context)).await;
        }
        outcome
    }

    /// Whether something must go before the task at `path` can be done.
    fn is_blocked(&self, path: &VirtualPath, task: &Task) -> bool {
        let is_file = |it: &Task| it.now.node.is_some() && !it.now.is_dir();
        !task.keeps_kind()
            || !task.wanted.is_dir() && self.beneath(path).next().is_some()
            || path.ancestors().any(|dir| self.tasks.get(&dir).is_some_and(is_file))
    }
}

pub(crate) fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
}

impl Run<'_, '_> {
    async fn all(&mut self) -> Result<()> {
        let plan = &*self.plan;
        // A pipe or a socket is of no use without the program that made it.
        let arrives = |task: &Task| !matches!(task.wanted, State::Absent | State::Special);
        let (blocked, free): (Vec<_>, Vec<_>) = (plan.paths_where(|_, task| arrives(task)))
            .into_iter()
            .partition(|path| plan.is_blocked(path, &plan.tasks[path]));
        let (new, replacing): (Vec<_>, Vec<_>) =
            free.into_iter().partition(|path| plan.tasks[path].now.node.is_none());
        // A file's new mode is that of its other hard links too, so those that are to go must go first.
        let (in_place, replacing): (Vec<_>, Vec<_>) =
            replacing.into_iter().partition(|path| plan.tasks[path].reaches_other_names());
        let moved: HashSet<_> = plan.moves().map(|(from, _)| from).collect();
        let ways: HashSet<_> = blocked.iter().flat_map(VirtualPath::ancestors).collect();
        let is_replaced = |path: &VirtualPath| blocked.binary_search(path).is_ok();
        let (in_the_way, going): (Vec<_>, Vec<_>) = (plan
            .paths_where(|path, task| !task.keeps_kind() && !moved.contains(path)))
        .into_iter()
        .partition(|path| {
            is_replaced(path)
                || ways.contains(path) && !plan.tasks[path].now.is_dir()
                || path.ancestors().any(|dir| is_replaced(&dir))
        });

        self.open_dirs().await?;
        self.fill(&new).await?;
        self.fill(&replacing).await?;
        self.clear(&in_the_way).await?;
        self.fill(&blocked).await?;
        self.retry().await?;
        self.clear(&going).await?;
        self.fill(&in_place).await?;
        self.retry().await?;
        let failed = self.deferred.take().into_iter().flatten();
        self.conclude(failed.map(|(path, error)| (path, Err(error))).collect())?;
        self.close_dirs().await
    }

    /// Tries the deferred files again, for as long as that gets any of them further.
    async fn retry(&mut self) -> Result<()> {
        while let Some(deferred) = self.deferred.as_mut().map(std::mem::take) {
            self.fill(&Vec::from_iter(deferred.keys().cloned())).await?;
            if self.deferred.as_ref().is_none_or(|left| left.len() == deferred.len()) {
                break;
            }
        }
        Ok(())
    }

    /// Notes what is at `path` now.
    pub(crate) fn record(&mut self, path: &VirtualPath, after: Seen) {
        let before = self.plan.tasks.get(path).map_or(Seen::NOTHING, |task| task.now.clone());
        let made = Made { before, after: after.clone() };
        self.plan.made.entry(path.clone()).and_modify(|it| it.after = after).or_insert(made);
        self.plan.progress.tell(self.plan.made.len(), self.plan.tasks.len());
    }

    /// What is at `path` now, as far as the run knows.
    pub(crate) fn present<'s>(&'s self, path: &VirtualPath, task: &'s Task) -> &'s Seen {
        self.plan.made.get(path).map_or(&task.now, |made| &made.after)
    }

    /// Notes the outcomes of one batch, and fails if the run is to stop.
    pub(crate) fn conclude(&mut self, outcomes: Vec<(VirtualPath, Result<Seen>)>) -> Result<()> {
        let is_down = outcomes.iter().all(|(_, it)| it.as_ref().is_err_and(is_outage));
        let mut first = None;
        for (path, outcome) in outcomes {
            // Deletions may make room. And a program's file may be allowed only beside another, as a
            // clone's settings are beside its commits.
            let may_pass = |error: &Error| match error.kind() {
                ErrorKind::NoSpace => true,
                kind => kind == ErrorKind::PermissionDenied && self.plan.tree.context.from_program,
            };
            let is_arrival =
                self.plan.tasks.get(&path).is_some_and(|it| it.wanted.content().is_some());
            let waits = is_arrival && outcome.as_ref().is_err_and(may_pass);
            match (outcome, &mut self.deferred) {
                (Ok(after), _) => self.record(&path, after),
                (Err(error), Some(deferred)) if waits => drop(deferred.insert(path, error)),
                (Err(error), _) => {
                    first = first.or(Some(error.clone()));
                    self.plan.failures.insert(path, error);
                }
            }
        }
        let stops = is_down || matches!(self.on_failure, OnFailure::TakeBack(_));
        first.filter(|_| stops).map_or(Ok(()), Err)
    }

    /// The tasks at `paths` that have not failed.
    pub(crate) fn due(&self, paths: &[VirtualPath]) -> Vec<(VirtualPath, Task)> {
        let due = paths.iter().filter(|path| !self.plan.failures.contains_key(*path));
        due.filter_map(|path| Some((path.clone(), self.plan.tasks.get(path)?.clone()))).collect()
    }

    /// Lets the owner work in the directories that are read-only.
    async fn open_dirs(&mut self) -> Result<()> {
        let is_closed =
            |task: &Task| matches!(task.now.state, State::Dir { mode } if mode & OWNER != OWNER);
        for (path, task) in self.due(&self.plan.paths_where(|_, task| is_closed(task))) {
            let mode = task.now.state.mode().unwrap_or_default() | OWNER;
            let opened = self.give_mode(&path, &task.now, mode).await;
            self.conclude(vec![(path, opened)])?;
        }
        Ok(())
    }

    /// Gives directories their modes. The deepest go first, while those above can be entered.
    async fn close_dirs(&mut self) -> Result<()> {
        let dirs = self.plan.paths_where(|_, task| task.wanted.is_dir() || task.now.state.is_dir());
        for (path, task) in self.due(&dirs).into_iter().rev() {
            let present = self.present(&path, &task).clone();
            let Some(node) = present.node.as_ref().filter(|_| present.is_dir()) else { continue };
            // One that was to go may have stayed, for what else it holds. In a store it is then as
            // any directory that is there only for its files.
            let stays_as = node.host_id.and(task.now.state.mode()).unwrap_or(0o755);
            let wanted = if task.wanted.is_absent() { Some(stays_as) } else { task.wanted.mode() };
            if let Some(wanted) = wanted.filter(|wanted| *wanted != node.mode & 0o1777) {
                let closed = self.give_mode(&path, &present, wanted).await;
                self.conclude(vec![(path, closed)])?;
            }
        }
        Ok(())
    }

    async fn give_mode(&self, dir: &VirtualPath, now: &Seen, mode: u32) -> Result<Seen> {
        let changed = self.plan.tree.set_mode(dir, mode).await?;
        Ok(changed.map_or_else(|| now.clone(), |node| Seen::new(State::Dir { mode }, node)))
    }

    /// Makes directories, then links, then files.
    async fn fill(&mut self, paths: &[VirtualPath]) -> Result<()> {
        let mut files = Vec::new();
        for (path, task) in self.due(paths) {
            let tree = &self.plan.tree;
            let made = match &task.wanted {
                // A store's directory comes with its first file.
                State::Dir { mode: 0o755 } if self.comes_by_itself(&path) => continue,
                State::Dir { mode } if !self.present(&path, &task).state.is_dir() => {
                    match tree.make_dir(&path, mode | OWNER).await {
                        // It was there only for its files, and is to outlast them.
                        Ok(Some(node)) if node.is_implied => {
                            self.give_mode(&path, &task.now, mode | OWNER).await
                        }
                        Ok(node) => tree.glance(&path, node).await,
                        Err(error) => Err(error),
                    }
                }
                State::Link { target } => {
                    let link = tree.make_link(&path, target).await;
                    link.map(|node| Seen::new(task.wanted.clone(), node))
                }
                State::File { .. } => {
                    files.push((path, task));
                    continue;
                }
                _ => continue,
            };
            self.conclude(vec![(path, made)])?;
        }
        let size = |(_, task): &(_, Task)| match &task.origin {
            Origin::Held(bytes) => bytes.len() as u64,
            Origin::Source(_, size) => *size,
            Origin::Here | Origin::Moved(_) => 0,
        };
        let mut rest = &files[..];
        while !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(first_batch(rest, size).len());
            self.save(batch).await?;
            self.write(batch).await?;
        }
        Ok(())
    }

    fn comes_by_itself(&self, dir: &VirtualPath) -> bool {
        !self.plan.tree.capabilities().has_real_files_at(dir)
            && self.plan.beneath(dir).any(|(_, task)| !task.wanted.is_absent())
    }

    /// Removes files and links, and then the directories that are empty, the deepest first.
    async fn clear(&mut self, paths: &[VirtualPath]) -> Result<()> {
        const BATCH: usize = 256;
        if matches!(self.on_failure, OnFailure::DeleteNothing) && !self.plan.failures.is_empty() {
            return Ok(());
        }
        let (dirs, files): (Vec<_>, Vec<_>) =
            self.due(paths).into_iter().partition(|(_, task)| task.now.is_dir());
        for batch in files.chunks(BATCH) {
            self.save(batch).await?;
            let tree = &self.plan.tree;
            let remove = async |(path, task): &(VirtualPath, Task)| {
                Ok((path.clone(), tree.remove(path, &task.now).await.map(|()| Seen::NOTHING)))
            };
            let outcomes = concurrently(batch.iter().map(remove).collect()).await?;
            self.conclude(outcomes)?;
        }
        for (path, _) in dirs.into_iter().rev() {
            // A directory that holds other files simply stays.
            match self.plan.tree.remove_dir(&path).await {
                Ok(false) => {}
                removed => self.conclude(vec![(path, removed.map(|_| Seen::NOTHING))])?,
            }
        }
        Ok(())
    }
}
