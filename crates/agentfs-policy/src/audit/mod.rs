mod sinks;
mod unfinished;

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, ErrorKind, ExecuteOptions, Execution,
    Executor, GlobOptions, GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mount, Mover,
    Nodes, Outcome, Proposal, Proposed, ReadOptions, ReadResult, Result, StatOptions,
    TransferOptions, Transferred, Upload, UploadOptions, VirtualPath, WriteOptions, Written,
    async_trait,
};
use agentfs_kit::{CallContextExt, background::see_through};

pub use sinks::{AuditRecord, AuditSink, JsonLines, Tracing};
use unfinished::Entries;

/// A backend that records every operation, and never any content or pattern, nor a command's text
/// unless it is asked to.
///
/// Put it outermost, so that refusals are recorded too. A call returns once its record is written.
/// A change that is dropped once it has begun is finished in the
/// [background](agentfs_kit::background), so that its record says what happened.
#[derive(Debug, Clone)]
pub struct Audit {
    backend: Arc<dyn Backend>,
    sink: Arc<dyn AuditSink>,
    who: Option<Arc<str>>,
    command_text: bool,
}

impl Audit {
    /// Records the operations on `backend` in `sink`.
    pub fn new(backend: impl Backend + 'static, sink: Arc<dyn AuditSink>) -> Self {
        Self { backend: Arc::new(backend), sink, who: None, command_text: false }
    }

    /// Names the tenant, user or agent in each record.
    #[must_use]
    pub fn who(self, who: impl Into<Arc<str>>) -> Self {
        Self { who: Some(who.into()), ..self }
    }

    /// Records the text of each command too, which may hold secrets. The default is no.
    #[must_use]
    pub fn command_text(self, command_text: bool) -> Self {
        Self { command_text, ..self }
    }

    fn begin<'a>(
        &self,
        operation: &'static str,
        paths: impl IntoIterator<Item = Option<&'a VirtualPath>>,
        context: &CallContext,
    ) -> Entries {
        let record = |path: Option<&VirtualPath>| AuditRecord {
            time: SystemTime::now(),
            who: self.who.clone(),
            operation,
            path: path.cloned(),
            destination: None,
            size: None,
            exit_code: None,
            command: None,
            outcome: "cancelled",
            trace_id: context.trace_id.clone(),
        };
        Entries { sink: self.sink.clone(), records: paths.into_iter().map(record).collect() }
    }
}

fn operation_of(change: &Proposed) -> &'static str {
    match change {
        Proposed::File(_) | Proposed::LargeFile(_) => "upload",
        Proposed::Link(_) => "link",
        Proposed::Dir => "make_dir",
        Proposed::Mode(_) => "change",
        Proposed::Remove | Proposed::RemoveDir => "delete",
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Audit {
    fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        let entries = self.begin("stat", [Some(path)], &options.context);
        entries.end(self.backend.stat(path, options).await, |_| None).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        let entries = self.begin("ls", [Some(path)], &options.context);
        entries.end(self.backend.ls(path, options).await, |_| None).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        let entries = self.begin("read", [Some(path)], &options.context);
        entries.end(self.backend.read(path, options).await, |read| Some(read.entry.size)).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        let entries = self.begin(
            if options.append { "append" } else { "write" },
            [Some(path)],
            &options.context,
        );
        let backend = self.backend.clone();
        let path = path.clone();
        let text = text.to_owned();
        see_through(options.context.nest_waiting(), async move {
            entries.end(backend.write(&path, &text, options).await, |file| Some(file.size)).await
        })
        .await
    }

    async fn edit(&self, path: &VirtualPath, mut options: EditOptions) -> Result<Edited> {
        let entries = self.begin("edit", [Some(path)], &options.context);
        let backend = self.backend.clone();
        let path = path.clone();
        see_through(options.context.nest_waiting(), async move {
            entries.end(backend.edit(&path, options).await, |file| Some(file.size)).await
        })
        .await
    }

    async fn delete(&self, path: &VirtualPath, mut options: DeleteOptions) -> Result<Deleted> {
        let operation = if options.dry_run { "delete_dry_run" } else { "delete" };
        let entries = self.begin(operation, [Some(path)], &options.context);
        let backend = self.backend.clone();
        let path = path.clone();
        see_through(options.context.nest_waiting(), async move {
            entries.end(backend.delete(&path, options).await, |_| None).await
        })
        .await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        let entries = self.begin("glob", [Some(path)], &options.context);
        entries.end(self.backend.glob(path, options).await, |_| None).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        let entries = self.begin("grep", [Some(path)], &options.context);
        entries.end(self.backend.grep(path, options).await, |_| None).await
    }

    async fn upload(&self, files: Vec<Upload>, mut options: UploadOptions) -> Vec<Result<Written>> {
        let entries =
            self.begin("upload", files.iter().map(|file| Some(&file.path)), &options.context);
        let backend = self.backend.clone();
        see_through(options.context.nest_waiting(), async move {
            entries.end_each(backend.upload(files, options).await, |file| Some(file.size)).await
        })
        .await
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let entries = self.begin("download", paths.iter().map(Some), &options.context);
        entries
            .end_each(self.backend.download(paths, options).await, |file| Some(file.entry.size))
            .await
    }

    async fn check(&self, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        let refusals = self.backend.check(changes, context.clone()).await;
        if refusals.is_empty() {
            return refusals;
        }
        // Each is recorded as the change itself would have been, had it been tried.
        let operations: HashMap<_, _> =
            changes.iter().map(|it| (&it.path, operation_of(&it.change))).collect();
        let mut entries = self.begin("check", refusals.iter().map(Error::path), &context);
        for record in &mut entries.records {
            if let Some(operation) = record.path.as_ref().and_then(|path| operations.get(path)) {
                record.operation = operation;
            }
        }
        let answers = Vec::from_iter(refusals.iter().cloned().map(Err::<(), _>));
        entries.end_each(answers, |()| None).await;
        refusals
    }

    fn executor(&self) -> Option<&dyn Executor> {
        self.backend.executor().map(|_| self as _)
    }

    fn may_bypass(&self, _: &VirtualPath) -> bool {
        false
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}

#[async_trait]
impl Nodes for Audit {
    /// A program looks at names by the thousand, so a look is recorded only if it is refused.
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        // The file has been recorded as it was opened.
        if matches!(action, Action::WillWrite) {
            return self.backend.perform_on_nodes(path, action, context).await;
        }
        if matches!(action, Action::Expose) {
            let mut outcome = self.backend.perform_on_nodes(path, action, context).await?;
            if let Some(Outcome::Exposed { hears_reads, .. }) = &mut outcome {
                *hears_reads = true;
            }
            return Ok(outcome);
        }
        let mut entries = self.begin(action.name(), [Some(path)], &context);
        let is_look = !action.reads() && !action.writes();
        let answer = self.backend.perform_on_nodes(path, action, context).await;
        let is_recorded = match &answer {
            Ok(outcome) => outcome.is_some() && !is_look,
            Err(error) => !is_look || error.kind() != ErrorKind::NotFound,
        };
        if !is_recorded {
            entries.records.clear();
            return answer;
        }
        entries.end(answer, |_| None).await
    }
}

#[async_trait]
impl Mover for Audit {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        mut options: TransferOptions,
    ) -> Result<Transferred> {
        let operation = match (options.dry_run, options.is_move) {
            (true, true) => "move_dry_run",
            (true, false) => "copy_dry_run",
            (false, _) => options.verb(),
        };
        let mut entries = self.begin(operation, [Some(source)], &options.context);
        for record in &mut entries.records {
            record.destination = Some(destination.clone());
        }
        let backend = self.backend.clone();
        let from = source.clone();
        let to = destination.clone();
        see_through(options.context.nest_waiting(), async move {
            entries.end(agentfs_kit::transfer(&*backend, &from, &to, options).await, |_| None).await
        })
        .await
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Executor for Audit {
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution> {
        let mut entries = self.begin("execute", [None], &options.context);
        for record in &mut entries.records {
            record.command = self.command_text.then(|| command.to_owned());
        }
        let answer = match self.backend.executor() {
            Some(executor) => executor.execute(command, options).await,
            None => Err(Error::new(ErrorKind::Unsupported, "this backend cannot run commands")),
        };
        for record in &mut entries.records {
            record.exit_code = answer.as_ref().ok().map(|run| run.exit_code);
        }
        entries.end(answer, |run| Some(run.output.len() as u64)).await
    }

    fn working_dir(&self) -> String {
        self.backend.executor().map(Executor::working_dir).unwrap_or_default()
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        self.backend.executor()?.locate(mount)
    }

    fn has_network(&self) -> bool {
        self.backend.executor().is_some_and(Executor::has_network)
    }

    fn keeps_background_jobs(&self) -> bool {
        self.backend.executor().is_some_and(Executor::keeps_background_jobs)
    }
}
