//! Writing what a patch was worked out to, and taking all of it back if a write fails.

use agentfs_core::{
    Action, BackendExt, Bytes, CallContext, DeleteOptions, Download, Error, ErrorKind, NodeChange,
    Precondition, Result, StatOptions, TransferOptions, Upload, UploadOptions, Version,
    VirtualPath,
};
use agentfs_kit::{CallContextExt, Waiting, background::see_through, log_failure};

use super::real_form::RealForm;
use crate::Tools;

pub(super) enum Step {
    Write { path: VirtualPath, before: Option<Download>, after: Bytes },
    Move { file: Download, to: VirtualPath, after: Bytes },
    Delete { file: Download },
}

impl Step {
    /// Where it leaves a file, or takes one from.
    pub(super) fn path(&self) -> &VirtualPath {
        match self {
            Self::Write { path, .. } | Self::Move { to: path, .. } => path,
            Self::Delete { file } => &file.entry.path,
        }
    }
}

/// One change that has been made, and what was there before it.
enum Done {
    Wrote {
        path: VirtualPath,
        old: Option<Bytes>,
        old_version: Option<Version>,
        version: Version,
    },
    Moved {
        from: VirtualPath,
        to: VirtualPath,
        old_version: Option<Version>,
        version: Option<Version>,
    },
    Deleted {
        file: Download,
        form: RealForm,
    },
}

pub(super) enum Committed {
    Whole,
    /// Another writer changed this file before the patch had changed anything.
    LostRaceFor(VirtualPath),
}

pub(super) fn nothing_changed(error: Error) -> Error {
    agentfs_kit::with_note(error, "Nothing was changed")
}

pub(super) async fn run(tools: &Tools, steps: Vec<Step>) -> Result<Committed> {
    // Between two writes, no wait makes it safe to drop the patch. So it tells nobody of its waits,
    // and goes on to its end or is taken back.
    let tools = tools.clone().with_waiting(Waiting::default());
    see_through(Waiting::default(), async move {
        let mut commit = Commit { tools: &tools, done: Vec::new() };
        for step in steps {
            let path = step.path().clone();
            // A move between stores may fail after it has made a copy.
            let fails_cleanly = commit.done.is_empty() && !matches!(step, Step::Move { .. });
            if let Err(error) = commit.carry_out(step).await {
                if error.kind() == ErrorKind::PreconditionFailed && fails_cleanly {
                    return Ok(Committed::LostRaceFor(path));
                }
                return Err(commit.take_back(error).await);
            }
        }
        commit.tell_conversation();
        Ok(Committed::Whole)
    })
    .await
}

struct Commit<'a> {
    tools: &'a Tools,
    done: Vec<Done>,
}

impl Commit<'_> {
    async fn carry_out(&mut self, step: Step) -> Result<()> {
        let context = self.tools.context();
        match step {
            Step::Write { path, before, after } => {
                let (old_version, old) =
                    before.map(|file| (file.entry.version, file.bytes)).unzip();
                self.write(path, old, old_version.flatten(), after).await
            }
            Step::Move { file, to, after } => {
                let from = file.entry.path;
                let old_version = file.entry.version;
                let now = self.version(&from, &context).await?;
                Precondition::unchanged(old_version.clone()).check(&from, now.as_ref())?;
                self.rename(&from, &to, &context).await?;
                let moved = self.version(&to, &context).await;
                let version = moved.clone().ok().flatten();
                self.done.push(Done::Moved { from, to: to.clone(), old_version, version });
                if after == file.bytes {
                    return Ok(());
                }
                self.write(to, Some(file.bytes), moved?, after).await
            }
            Step::Delete { file } => {
                let form = RealForm::of(&*self.tools.backend, &file.entry.path, &context).await?;
                self.delete(&file.entry.path, file.entry.version.clone(), &context).await?;
                self.done.push(Done::Deleted { file, form });
                Ok(())
            }
        }
    }

    async fn write(
        &mut self,
        path: VirtualPath,
        old: Option<Bytes>,
        old_version: Option<Version>,
        new: Bytes,
    ) -> Result<()> {
        let version = self.put(&path, new, old_version.clone(), &self.tools.context()).await?;
        self.done.push(Done::Wrote { path, old, old_version, version });
        Ok(())
    }

    /// Gives `error`, with what became of the changes before it.
    async fn take_back(self, error: Error) -> Error {
        // Each of these only reverses a change that the rules allowed, so nobody is asked again.
        let context = self.tools.context().exempt(VirtualPath::root());
        let mut stuck = Vec::new();
        for done in self.done.iter().rev() {
            let (path, undone) = match done {
                Done::Wrote { path, old: Some(old), old_version, version } => {
                    let put = self.put(path, old.clone(), Some(version.clone()), &context).await;
                    (path, put.map(|now| self.tools.saw_restored(path, old_version.as_ref(), &now)))
                }
                Done::Wrote { path, version, .. } => {
                    (path, self.delete(path, Some(version.clone()), &context).await)
                }
                Done::Moved { from, to, .. } => (from, self.rename(to, from, &context).await),
                Done::Deleted { file, form } => {
                    (&file.entry.path, self.restore(file, form, &context).await)
                }
            };
            if let Err(failure) = undone {
                log_failure(&failure);
                stuck.push(path.as_str());
            }
        }
        if !stuck.is_empty() {
            // With its own kind, it could be taken for a patch that may be tried again.
            let message = format!(
                "{error}. The rest was taken back, but these could not be, and are patched: {}",
                stuck.join(", ")
            );
            return Error::new(ErrorKind::Other, message).with_source(error);
        }
        match error.kind() {
            ErrorKind::OutcomeUnknown => agentfs_kit::with_note(error, "No other file was changed"),
            _ => nothing_changed(error),
        }
    }

    /// Puts back what was deleted.
    async fn restore(&self, file: &Download, form: &RealForm, context: &CallContext) -> Result<()> {
        let path = &file.entry.path;
        let backend = &self.tools.backend;
        if let RealForm::Link { target } = form {
            let make = Action::MakeLink(target.clone());
            return match backend.perform_on_nodes(path, make, context.clone()).await? {
                Some(_) => Ok(()),
                None => Err(Error::new(ErrorKind::Unsupported, "cannot be made a link").at(path)),
            };
        }
        self.put(path, file.bytes.clone(), None, context).await?;
        if let RealForm::File { mode } = form {
            let mut change = NodeChange::default();
            change.mode = Some(*mode);
            backend.perform_on_nodes(path, Action::Change(change), context.clone()).await?;
        }
        Ok(())
    }

    fn tell_conversation(&self) {
        let tools = self.tools;
        for done in &self.done {
            match done {
                Done::Wrote { path, old_version, version, .. } => {
                    tools.saw_change(path, old_version.as_ref(), version)
                }
                Done::Moved { from, to, old_version, version } => {
                    tools.saw_transfer(from, old_version.as_ref(), to, version.as_ref());
                    tools.forget(from);
                }
                Done::Deleted { file, .. } => tools.forget(&file.entry.path),
            }
        }
    }

    async fn version(&self, path: &VirtualPath, context: &CallContext) -> Result<Option<Version>> {
        Ok(self
            .tools
            .backend
            .stat(path, StatOptions::new().context(context.clone()))
            .await?
            .version)
    }

    async fn put(
        &self,
        path: &VirtualPath,
        bytes: Bytes,
        old_version: Option<Version>,
        context: &CallContext,
    ) -> Result<Version> {
        let file =
            Upload::new(path.clone(), bytes).precondition(Precondition::unchanged(old_version));
        Ok(self
            .tools
            .backend
            .upload_one(file, UploadOptions::new().context(context.clone()))
            .await?
            .version)
    }

    async fn rename(
        &self,
        from: &VirtualPath,
        to: &VirtualPath,
        context: &CallContext,
    ) -> Result<()> {
        let options = TransferOptions::moving().context(context.clone());
        agentfs_kit::transfer(&*self.tools.backend, from, to, options).await.map(drop)
    }

    async fn delete(
        &self,
        path: &VirtualPath,
        old_version: Option<Version>,
        context: &CallContext,
    ) -> Result<()> {
        let options = DeleteOptions::new()
            .precondition(Precondition::unchanged(old_version))
            .context(context.clone());
        self.tools.backend.delete(path, options).await.map(drop)
    }
}
