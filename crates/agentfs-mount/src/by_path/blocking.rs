//! The way to a backend, from threads that are not the runtime's.

use std::sync::{Arc, Mutex};

use agentfs_core::{
    Action, Backend, BackendExt, Bytes, CallContext, Capabilities, Download, DownloadOptions,
    Entry, Error, ErrorKind, Outcome, Precondition, Result, StatOptions, TransferOptions, Upload,
    UploadOptions, Version, VirtualPath,
};
use agentfs_kit::{CallContextExt, OpenDirs, WritesUnheard};
use tokio::runtime::Handle;

use crate::lock;

/// Beyond this many, further refusals are not kept until these have been taken.
const MAX_REFUSALS: usize = 100;

/// A backend whose calls block the thread. It also collects the refusals: the errors whose reasons
/// a program cannot be given, and which are reported with its command instead.
pub(crate) struct BlockingBackend {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) capabilities: Capabilities,
    runtime: Handle,
    refusals: Mutex<Vec<Error>>,
    /// The trace id of the command that began last.
    trace_id: Mutex<Option<Arc<str>>>,
    /// That of every call, but for its trace id.
    context: CallContext,
}

impl BlockingBackend {
    pub(crate) fn new(backend: Arc<dyn Backend>, runtime: Handle) -> Self {
        Self {
            capabilities: backend.capabilities(),
            backend,
            runtime,
            refusals: Mutex::default(),
            trace_id: Mutex::default(),
            // Nobody can be asked for approval in the middle of a system call.
            context: CallContext::new().never_ask(true).may_block(true).from_program(true),
        }
    }

    /// For the guard, whose programs are given real open files, and which lends `open_dirs`.
    pub(crate) fn for_guard(mut self, open_dirs: OpenDirs) -> Self {
        self.context.extensions.set(Some(WritesUnheard));
        self.context.extensions.set(Some(open_dirs));
        self
    }

    pub(crate) fn trace(&self, trace_id: Option<Arc<str>>) {
        *lock(&self.trace_id) = trace_id;
    }

    pub(crate) fn context(&self) -> CallContext {
        let mut context = self.context.clone();
        context.trace_id.clone_from(&lock(&self.trace_id));
        context
    }

    pub(crate) fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }

    /// Gives `None` where the action is allowed, and there are no real files.
    pub(crate) fn perform(&self, path: &VirtualPath, action: Action) -> Result<Option<Outcome>> {
        self.block_on(self.backend.perform_on_nodes(path, action, self.context()))
    }

    pub(crate) fn stat(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        let stat = self.backend.stat(path, StatOptions::new().context(self.context()));
        unless_missing(self.block_on(stat))
    }

    /// It is `None` for a directory, and for what is missing.
    pub(crate) fn version(&self, path: &VirtualPath) -> Result<Option<Version>> {
        Ok(self.stat(path)?.and_then(|file| file.version))
    }

    pub(crate) fn download(&self, path: &VirtualPath) -> Result<Download> {
        let options = DownloadOptions::new().context(self.context());
        self.block_on(self.backend.download_one(path, options))
    }

    pub(crate) fn upload(&self, file: Upload) -> Result<Version> {
        let options = UploadOptions::new().context(self.context());
        Ok(self.block_on(self.backend.upload_one(file, options))?.version)
    }

    /// Stores a file that must not be there yet.
    pub(crate) fn create(&self, path: &VirtualPath, bytes: Bytes) -> Result<()> {
        self.upload(Upload::new(path.clone(), bytes).precondition(Precondition::Absent)).map(drop)
    }

    /// A move that stands for a program's `rename`.
    pub(crate) fn rename(
        &self,
        from: &VirtualPath,
        to: &VirtualPath,
        may_replace: bool,
        dry_run: bool,
    ) -> Result<()> {
        let options = TransferOptions::moving().overwrite(may_replace).dry_run(dry_run);
        let options = options.is_system_call(true).context(self.context());
        self.block_on(agentfs_kit::transfer(&*self.backend, from, to, options)).map(drop)
    }

    /// Keeps a reason that a program is not given, and often would not show (rule F4).
    pub(crate) fn keep_refusal(&self, error: Error) {
        let mut refusals = lock(&self.refusals);
        let is_known =
            |known: &Error| known.path() == error.path() && known.message() == error.message();
        if refusals.len() < MAX_REFUSALS && !refusals.iter().any(is_known) {
            agentfs_kit::log_failure(&error);
            refusals.push(error);
        }
    }

    pub(crate) fn take_refusals(&self) -> Vec<Error> {
        std::mem::take(&mut lock(&self.refusals))
    }
}

/// The system's own error, if that is what went wrong.
pub(crate) fn system_cause(error: &Error) -> Option<&std::io::Error> {
    std::error::Error::source(error)?.downcast_ref()
}

pub(crate) fn unless_missing<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}
