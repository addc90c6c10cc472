//! Making a plan's changes, in an order in which each can be made.

use std::collections::HashSet;

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};

use super::{CHANGED_SINCE, Plan, Task};
use crate::{
    change::Change,
    sources::Sources,
    state::State,
    tree::{Content, NewFile, Seen},
};

/// What the owner of a directory needs to change what it holds.
const OWNER_MAY_CHANGE: u32 = 0o700;

#[derive(Clone, Copy)]
enum Pass {
    /// Makes read-only directories writable.
    Unlock,
    /// Removes what is to go, or to become something of another kind.
    Clear,
    /// Makes directories, files and links.
    Fill,
    /// Removes the directories that moves have emptied, and gives the others their modes.
    Finish,
}

impl Task {
    /// Whether what is there now can be changed into what is wanted, without being removed.
    fn keeps_kind(&self) -> bool {
        matches!(
            (&self.now.state, &self.wanted),
            (State::Absent, _)
                | (State::File { .. }, State::File { .. })
                | (State::Dir { .. }, State::Dir { .. })
        )
    }
}

impl Plan {
    /// A path that fails is left alone, and the rest go on. Only an outage stops it.
    pub(crate) async fn carry_out(&mut self, sources: &Sources) -> Result<()> {
        let moved: HashSet<_> =
            self.tasks.values().filter_map(|it| it.moved_from.clone()).collect();
        for pass in [Pass::Unlock, Pass::Clear, Pass::Fill, Pass::Finish] {
            let mut paths = Vec::from_iter(self.tasks.keys().cloned());
            if matches!(pass, Pass::Clear | Pass::Finish) {
                paths.reverse();
            }
            for (done, path) in paths.iter().enumerate() {
                let Some(task) = self.tasks.get(path) else { continue };
                self.progress.tell(done, paths.len());
                let answer = match pass {
                    Pass::Unlock => self.unlock(path, task).await.map(|()| true),
                    Pass::Clear if moved.contains(path) => Ok(true),
                    Pass::Clear => self.clear(path, task).await.map(|()| true),
                    Pass::Fill => self.fill(path, task, sources).await.map(|()| true),
                    Pass::Finish => self.finish(path, task).await,
                };
                match answer {
                    Ok(true) => {}
                    // Nothing came of the task, so it is not reported as a change.
                    Ok(false) => {
                        self.tasks.remove(path);
                    }
                    Err(error) => self.fail(path, error)?,
                }
            }
        }
        let done = std::mem::take(&mut self.tasks).into_iter();
        let change =
            |(path, task): (_, Task)| Change { path, before: task.now.state, after: task.wanted };
        self.done = done.map(change).collect();
        Ok(())
    }

    fn fail(&mut self, path: &VirtualPath, error: Error) -> Result<()> {
        use ErrorKind::{AlreadyExists, NoSpace, OutcomeUnknown, PreconditionFailed, Unavailable};
        match error.kind() {
            Unavailable | OutcomeUnknown | NoSpace => return Err(error),
            PreconditionFailed | AlreadyExists => self.leave(path, CHANGED_SINCE),
            _ => self.leave(path, &agentfs_kit::skip(path, &error).reason),
        }
        Ok(())
    }

    async fn unlock(&self, path: &VirtualPath, task: &Task) -> Result<()> {
        match task.now.state {
            State::Dir { mode } if mode & OWNER_MAY_CHANGE != OWNER_MAY_CHANGE => {
                self.tree.set_mode(path, Some(mode | OWNER_MAY_CHANGE)).await
            }
            _ => Ok(()),
        }
    }

    async fn clear(&self, path: &VirtualPath, task: &Task) -> Result<()> {
        if task.keeps_kind() {
            return Ok(());
        }
        // What is there must not go, if its replacement cannot come.
        if matches!(task.wanted, State::Link { .. }) {
            self.tree.check_may_be_link(path).await?;
        }
        match task.now.state {
            State::Dir { .. } => self.tree.remove_dir(path).await.map(drop),
            _ => self.tree.remove(path, &task.now).await,
        }
    }

    async fn fill(&self, path: &VirtualPath, task: &Task, sources: &Sources) -> Result<()> {
        let old = if task.keeps_kind() { &task.now } else { &Seen::NOTHING };
        match &task.wanted {
            State::Dir { mode } if !old.is_dir() => {
                self.tree.make_parents(path).await?;
                self.tree.make_dir(path, mode | OWNER_MAY_CHANGE).await
            }
            State::Link { target } => self.tree.make_link(path, target).await,
            State::File { id, mode } if old.state.content() == Some(id) => {
                self.tree.set_mode(path, *mode).await
            }
            State::File { mode, .. } if let Some(source) = &task.moved_from => {
                self.tree.rename(source, path, !old.state.is_absent()).await?;
                self.tree.set_mode(path, *mode).await
            }
            State::File { id, mode } => {
                let content = sources.get(path, id).await?.ok_or_else(|| {
                    Error::new(ErrorKind::NotFound, "has content that can no longer be found")
                })?;
                // A large file is known by its time. Any other gets the present one, so that a
                // build notices it.
                let modified = match &content {
                    Content::Large(file) => file.metadata().and_then(|it| it.modified()).ok(),
                    Content::Bytes(_) => None,
                };
                let old_mode = match old.state {
                    State::File { mode, .. } => mode,
                    _ => None,
                };
                let new = NewFile { content, mode: mode.or(old_mode), modified, is_synced: true };
                self.tree.put_file(path, new, old).await
            }
            // A pipe or a socket is of no use without the program that made it.
            State::Absent | State::Dir { .. } | State::Special => Ok(()),
        }
    }

    /// Says whether the task has been done. A directory that holds other files simply stays.
    async fn finish(&self, path: &VirtualPath, task: &Task) -> Result<bool> {
        match (&task.now.state, &task.wanted) {
            (_, State::Dir { mode }) => self.tree.set_mode(path, Some(*mode)).await.map(|()| true),
            (State::Dir { .. }, State::Absent) => self.tree.remove_dir(path).await,
            (State::Absent, State::Special) => Ok(false),
            _ => Ok(true),
        }
    }
}
