//! Writing what a patch was worked out to, and taking all of it back if a write fails.

use agentfs_core::{
    BackendExt, Bytes, CallContext, DeleteOptions, Download, Error, ErrorKind, Precondition,
    Result, StatOptions, TransferOptions, Upload, UploadOptions, Version, VirtualPath, Waiting,
};
use agentfs_kit::{background::see_through, log_failure};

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
    Wrote { path: VirtualPath, old: Option<Bytes>, was: Option<Version>, version: Version },
    Moved { from: VirtualPath, to: VirtualPath, was: Option<Version>, version: Option<Version> },
    Deleted { file: Download },
}

pub(super) fn nothing_changed(error: Error) -> Error {
    agentfs_kit::with_note(error, "Nothing was changed")
}

pub(super) async fn run(tools: &Tools, steps: Vec<Step>) -> Result<()> {
    // Between two writes, no wait makes it safe to drop the patch. So it tells nobody of its waits,
    // and goes on to its end or is taken back.
    let tools = tools.clone().with_waiting(Waiting::default());
    see_through(Waiting::default(), async move {
        let mut commit = Commit { tools: &tools, done: Vec::new() };
        for step in steps {
            if let Err(error) = commit.take(step).await {
                return Err(commit.take_back(error).await);
            }
        }
        commit.tell_conversation();
        Ok(())
    })
    .await
}

struct Commit<'a> {
    tools: &'a Tools,
    done: Vec<Done>,
}

impl Commit<'_> {
    async fn take(&mut self, step: Step) -> Result<()> {
        let context = self.tools.context();
        match step {
            Step::Write { path, before, after } => {
                let (was, old) = before.map(|file| (file.entry.version, file.bytes)).unzip();
                self.write(path, old, was.flatten(), after).await
            }
            Step::Move { file, to, after } => {
                let (from, was) = (file.entry.path, file.entry.version);
                let now = self.version(&from, &context).await?;
                Precondition::unchanged(was.clone()).check(&from, now.as_ref())?;
                self.rename(&from, &to, &context).await?;
                let moved = self.version(&to, &context).await;
                let version = moved.clone().ok().flatten();
                self.done.push(Done::Moved { from, to: to.clone(), was, version });
                if after == file.bytes {
                    return Ok(());
                }
                self.write(to, Some(file.bytes), moved?, after).await
            }
            Step::Delete { file } => {
                self.delete(&file.entry.path, file.entry.version.clone(), &context).await?;
                self.done.push(Done::Deleted { file });
                Ok(())
            }
        }
    }

    async fn write(
        &mut self,
        path: VirtualPath,
        old: Option<Bytes>,
        was: Option<Version>,
        new: Bytes,
    ) -> Result<()> {
        let version = self.put(&path, new, was.clone(), &self.tools.context()).await?;
        self.done.push(Done::Wrote { path, old, was, version });
        Ok(())
    }

    /// Gives `error`, with what became of the changes before it.
    async fn take_back(self, error: Error) -> Error {
        // Each of these only reverses a change that the rules allowed, so nobody is asked again.
        let context = self.tools.context().exempt(VirtualPath::root());
        let mut stuck = Vec::new();
        for done in self.done.iter().rev() {
            let (path, undone) = match done {
                Done::Wrote { path, old: Some(old), was, version } => {
                    let put = self.put(path, old.clone(), Some(version.clone()), &context).await;
                    (path, put.map(|now| self.tools.saw_restored(path, was.as_ref(), &now)))
                }
                Done::Wrote { path, version, .. } => {
                    (path, self.delete(path, Some(version.clone()), &context).await)
                }
                Done::Moved { from, to, .. } => (from, self.rename(to, from, &context).await),
                Done::Deleted { file } => {
                    let path = &file.entry.path;
                    (path, self.put(path, file.bytes.clone(), None, &context).await.map(drop))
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

    fn tell_conversation(&self) {
        let tools = self.tools;
        for done in &self.done {
            match done {
                Done::Wrote { path, was, version, .. } => {
                    tools.saw_change(path, was.as_ref(), version)
                }
                Done::Moved { from, to, was, version } => {
                    tools.saw_transfer(from, was.as_ref(), to, version.as_ref());
                    tools.forget(from);
                }
                Done::Deleted { file } => tools.forget(&file.entry.path),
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
        was: Option<Version>,
        context: &CallContext,
    ) -> Result<Version> {
        let file = Upload::new(path.clone(), bytes).precondition(Precondition::unchanged(was));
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
        was: Option<Version>,
        context: &CallContext,
    ) -> Result<()> {
        let options = DeleteOptions::new()
            .precondition(Precondition::unchanged(was))
            .context(context.clone());
        self.tools.backend.delete(path, options).await.map(drop)
    }
}
