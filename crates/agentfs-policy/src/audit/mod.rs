mod sinks;

use std::{sync::Arc, time::SystemTime};

use agentfs_core::{
    Backend, CallContext, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Error, ErrorKind, ExecuteOptions, Execution, Executor, GlobOptions,
    GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mount, ReadOptions, ReadResult,
    Result, StatOptions, Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};

pub use sinks::{AuditRecord, AuditSink, JsonLines, Tracing};

/// A backend that records every operation, and never any content, pattern or command.
///
/// Put it outermost, so that refusals are recorded too. A call returns once its record is written.
#[derive(Debug, Clone)]
pub struct Audit {
    backend: Arc<dyn Backend>,
    sink: Arc<dyn AuditSink>,
    who: Option<Arc<str>>,
}

impl Audit {
    /// Records the operations on `backend` in `sink`.
    pub fn new(backend: impl Backend + 'static, sink: Arc<dyn AuditSink>) -> Self {
        Self { backend: Arc::new(backend), sink, who: None }
    }

    /// Names the tenant, user or agent in each record.
    #[must_use]
    pub fn who(self, who: impl Into<Arc<str>>) -> Self {
        Self { who: Some(who.into()), ..self }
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
            size: None,
            outcome: "cancelled",
            trace_id: context.trace_id.clone(),
        };
        Entries { sink: self.sink.clone(), records: paths.into_iter().map(record).collect() }
    }
}

/// The records of a call in progress. If the call is dropped, they are written as cancelled.
struct Entries {
    sink: Arc<dyn AuditSink>,
    records: Vec<AuditRecord>,
}

impl Entries {
    async fn end<T>(self, answer: Result<T>, size: fn(&T) -> Option<u64>) -> Result<T> {
        let [answer] = self.end_each([answer], size).await;
        answer
    }

    async fn end_each<T, A: AsRef<[Result<T>]>>(
        mut self,
        answers: A,
        size: fn(&T) -> Option<u64>,
    ) -> A {
        let mut records = std::mem::take(&mut self.records);
        for (record, answer) in records.iter_mut().zip(answers.as_ref()) {
            record.size = answer.as_ref().ok().and_then(size);
            record.outcome = answer.as_ref().map_or_else(|error| error.kind().as_str(), |_| "ok");
        }
        self.sink.record(&records).await;
        answers
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        if !self.records.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (sink, records) = (self.sink.clone(), std::mem::take(&mut self.records));
            runtime.spawn(async move { sink.record(&records).await });
        }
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
        options: WriteOptions,
    ) -> Result<Written> {
        let entries = self.begin(
            if options.append { "append" } else { "write" },
            [Some(path)],
            &options.context,
        );
        entries.end(self.backend.write(path, text, options).await, |file| Some(file.size)).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        let entries = self.begin("edit", [Some(path)], &options.context);
        entries.end(self.backend.edit(path, options).await, |file| Some(file.size)).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        let operation = if options.dry_run { "delete_dry_run" } else { "delete" };
        let entries = self.begin(operation, [Some(path)], &options.context);
        entries.end(self.backend.delete(path, options).await, |_| None).await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        let entries = self.begin("glob", [Some(path)], &options.context);
        entries.end(self.backend.glob(path, options).await, |_| None).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        let entries = self.begin("grep", [Some(path)], &options.context);
        entries.end(self.backend.grep(path, options).await, |_| None).await
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let entries =
            self.begin("upload", files.iter().map(|file| Some(&file.path)), &options.context);
        entries.end_each(self.backend.upload(files, options).await, |file| Some(file.size)).await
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

    fn executor(&self) -> Option<&dyn Executor> {
        self.backend.executor().map(|_| self as _)
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Executor for Audit {
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution> {
        let entries = self.begin("execute", [None], &options.context);
        let answer = match self.backend.executor() {
            Some(executor) => executor.execute(command, options).await,
            None => Err(Error::new(ErrorKind::Unsupported, "this backend cannot run commands")),
        };
        entries.end(answer, |run| Some(run.output.len() as u64)).await
    }

    fn working_dir(&self) -> String {
        self.backend.executor().map(Executor::working_dir).unwrap_or_default()
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        self.backend.executor()?.locate(mount)
    }
}
