//! Putting files in a store with their times, and reading them back (rule N7).

use std::time::SystemTime;

use agentfs_changes::{OnFailure, Origin, Plan, Seen, State, Task, Tree};
use agentfs_config::{Opener, Store};
use agentfs_core::{CallContext, DownloadOptions, Error, ErrorKind, Node};
use agentfs_kit::{
    catalog::{self, NAMES},
    micros,
};
use anyhow::Result;

use super::{
    reading::{Batch, File},
    spaces::Space,
};
use crate::{batches::stop_if_down, progress::Progress};

/// The store that files go to.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) store: Store,
    overwrite: bool,
    progress: Progress,
}

impl Target {
    pub(super) async fn open(
        opener: &Opener,
        url: &str,
        overwrite: bool,
        progress: &Progress,
    ) -> Result<Self> {
        let store = opener.create_store(url).await?;
        if !store.catalog.keeps_times() {
            progress.note("an object store sets its own times, so the files will have today's");
        }
        Ok(Self { store, overwrite, progress: progress.clone() })
    }

    /// Only an outage is an error. Any other failure is counted, and the rest go on.
    pub(super) async fn receive(self, batch: Batch) -> Result<()> {
        let Batch { name, files, room: _room } = batch;
        let write = async {
            let space = Space::of(&self.store, name.clone())?;
            if let Some(namespace) = &name.namespace {
                catalog::record_name(&*self.store.catalog.files(NAMES)?, namespace).await?;
            }
            let mut plan = self.plan(&space, &files).await?;
            self.set_creation_times(&mut plan, &files).await?;
            plan.verifies = true;
            plan.apply(&(), OnFailure::GoOn).await?;
            for file in files.iter().filter(|file| !file.state.is_dir()) {
                if plan.tasks.contains_key(&file.path) && !plan.failures.contains_key(&file.path) {
                    self.progress.copied(file.bytes.len() as u64);
                }
            }
            for error in plan.failures.into_values() {
                self.progress.failed(space.name.blame(error));
            }
            Ok::<_, Error>(())
        };
        match write.await {
            Err(error) if error.is_retryable() => return Err(error.into()),
            Err(error) => self.progress.failed(error),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Leaves out what is there already, and what must not be replaced.
    async fn plan(&self, space: &Space, files: &[File]) -> Result<Plan<'static>, Error> {
        let mut plan = Plan::new(Tree::new(space.files.clone(), CallContext::new()));
        let plain = files.iter().filter(|file| file.state.content().is_some());
        let paths = Vec::from_iter(plain.map(|file| file.path.clone()));
        let answers = space.files.download(&paths, DownloadOptions::new()).await;
        stop_if_down(&answers)?;
        let mut answers = answers.into_iter();
        for file in files {
            let refuse = |why| Error::new(ErrorKind::AlreadyExists, why).at(&file.path);
            let (mut now, is_same) = match file.state.content().and_then(|_| answers.next()) {
                Some(Ok(there)) => {
                    (Seen::unread(Node::from(&there.entry)), there.bytes == file.bytes)
                }
                Some(Err(error)) if error.kind() == ErrorKind::NotFound => (Seen::NOTHING, false),
                Some(Err(error)) => {
                    plan.leave(&file.path, error);
                    continue;
                }
                None => {
                    let now =
                        plan.tree.glance(&file.path, plan.tree.describe(&file.path).await?).await?;
                    let is_same = now.state == file.state || now.is_dir() && file.state.is_dir();
                    (now, is_same)
                }
            };
            // A download does not tell a file's mode.
            if is_same && file.state.content().and(file.state.mode()).is_some_and(|it| it != 0o644)
            {
                now = plan.tree.glance(&file.path, plan.tree.describe(&file.path).await?).await?;
            }
            let time = now.node.as_ref().map(|node| node.modified);
            let has_its_time = file.modified.is_none()
                || !self.store.catalog.keeps_times()
                || is_same_time(file.modified, time);
            let has_its_mode = file
                .state
                .mode()
                .is_none_or(|mode| now.node.as_ref().is_some_and(|it| it.mode == mode));
            if !space.own_paths.admits(&file.path) && !file.state.is_dir() {
                plan.leave(
                    &file.path,
                    refuse("in the target, this path would be inside a namespace"),
                );
            } else if is_same && has_its_time && has_its_mode {
                if !file.state.is_dir() {
                    self.progress.unchanged(file.bytes.len() as u64);
                }
            // Times cannot tell an earlier copy from one that was edited before the source was.
            } else if now.node.is_none() || is_same || self.overwrite && !now.is_dir() {
                plan.tasks.insert(file.path.clone(), task_for(file, now));
            } else {
                plan.leave(
                    &file.path,
                    refuse("the target has other content there. --overwrite replaces it"),
                );
            }
        }
        Ok(plan)
    }

    /// A file's first write gives it its creation time. That write has the real bytes too, so a
    /// run that is cut short leaves no wrong content.
    async fn set_creation_times(&self, plan: &mut Plan<'_>, files: &[File]) -> Result<(), Error> {
        let mut first = Plan::new(plan.tree.clone());
        for file in
            files.iter().filter(|file| file.created.is_some() && file.created != file.modified)
        {
            if let Some(task) = plan.tasks.get(&file.path).filter(|task| task.now.node.is_none())
                && self.store.catalog.keeps_times()
            {
                first
                    .tasks
                    .insert(file.path.clone(), Task { modified: file.created, ..task.clone() });
            }
        }
        first.apply(&(), OnFailure::GoOn).await?;
        for (path, made) in first.made {
            plan.tasks.entry(path).and_modify(|task| task.now = made.after);
        }
        plan.failures.extend(first.failures);
        Ok(())
    }
}

fn task_for(file: &File, now: Seen) -> Task {
    match &file.state {
        State::File { .. } => {
            let task = Task::new(now, file.state.clone()).origin(Origin::Held(file.bytes.clone()));
            Task { modified: file.modified, ..task }
        }
        // Another batch may have files to put in it.
        State::Dir { mode } => Task::new(now, State::Dir { mode: mode | 0o700 }),
        state => Task::new(now, state.clone()),
    }
}

/// A disk has nanoseconds, and the other stores do not.
pub(super) fn is_same_time(a: Option<SystemTime>, b: Option<SystemTime>) -> bool {
    a.map(micros::from_time) == b.map(micros::from_time)
}
