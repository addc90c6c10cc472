//! Shows each write to a judge, as the file it would leave, before it is made.
//!
//! An edit or an append is worked out here, and then stored on the condition that the file is
//! still at the version it was worked out from. So what is judged is what is stored.

mod nodes;
mod transfer;

use std::{fmt::Debug, sync::Arc};

use agentfs_core::{
    Backend, CallContext, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Executor, GlobOptions, GlobResult, GrepOptions, GrepResult,
    Listing, LsOptions, Mover, Nodes, ReadOptions, ReadResult, Result, StatOptions,
    TransferOptions, Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{CallContextExt, Outside, Settings, Traffic, rewrite};
use futures::future::BoxFuture;
use tokio::sync::RwLock;

pub(crate) use transfer::Arrival;

/// Decides which writes may be made. A quota's meter is one, and a write hook is another.
#[async_trait]
pub(crate) trait Judge: Debug + Send + Sync {
    /// Stores those of `files` that it allows, in order, and answers for each.
    async fn judge(&self, files: Vec<Upload>, store: Store<'_>) -> Vec<Result<Written>>;

    /// Fails unless all of these files may be moved or copied. `backend` has them.
    async fn judge_transfer(
        &self,
        backend: &dyn Backend,
        destination: &VirtualPath,
        arrivals: &[Arrival],
        options: &TransferOptions,
    ) -> Result<()>;

    /// Whether the files of a move or a copy must then also go through [`judge`](Self::judge).
    fn must_store_each(&self) -> bool {
        false
    }

    /// The directory whose writes are judged, unless all are. A move within it is not.
    fn dir(&self) -> Option<&VirtualPath> {
        None
    }
}

/// Uploads files for the call that is being judged.
pub(crate) type Store<'a> = &'a (dyn Fn(Vec<Upload>) -> BoxFuture<'a, Vec<Result<Written>>> + Sync);

/// Stores the files that were not refused, as one batch, and answers for all in order.
pub(crate) async fn store_allowed<F: Future<Output = Vec<Result<Written>>>>(
    files: Vec<Result<Upload>>,
    store: impl FnOnce(Vec<Upload>) -> F,
) -> Vec<Result<Written>> {
    let allowed: Vec<_> = files.iter().flatten().cloned().collect();
    let stored = if allowed.is_empty() { Vec::new() } else { store(allowed).await };
    agentfs_kit::merge_refusals(files.into_iter().map(|file| file.map(drop)), stored)
}

/// A backend whose writes go past a [`Judge`].
#[derive(Debug, Clone)]
pub(crate) struct JudgedBackend {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) judge: Arc<dyn Judge>,
    pub(crate) settings: Settings,
    pub(crate) keep_execute: bool,
    /// Edits are worked out here, so here is where they must take turns.
    pub(crate) traffic: Traffic,
    /// Writes share it. A move or a copy holds it alone, so that what was judged is what goes.
    pub(crate) writes: Arc<RwLock<()>>,
}

impl JudgedBackend {
    /// Whether a write to `path` needs no judging. If so, `context` is narrowed, so that no link
    /// can take the write to where it would have been judged.
    fn passes_unjudged(&self, path: &VirtualPath, context: &mut CallContext) -> bool {
        if self.is_judged(path) {
            return false;
        }
        let Some(dir) = self.judge.dir() else { return false };
        context.filter = std::mem::take(&mut context.filter).and(Outside::of([dir.clone()]));
        true
    }

    pub(crate) fn new(backend: Arc<dyn Backend>, judge: impl Judge + 'static) -> Self {
        let settings = Settings::new();
        let traffic = Traffic::new();
        Self {
            backend,
            judge: Arc::new(judge),
            settings,
            keep_execute: false,
            traffic,
            writes: Arc::default(),
        }
    }

    /// Runs `rewrite` in its turn among the file's writers. It must store the new file through our
    /// own `upload`, where that is judged.
    async fn in_turn<T>(
        &self,
        path: &VirtualPath,
        context: &CallContext,
        rewrite: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let update = async {
            let found = self.backend.stat(path, StatOptions::new().context(context.clone())).await;
            let size = found.map_or(0, |file| file.size);
            let _reserved = self.traffic.reserve(path, size, self.settings.timeout).await?;
            rewrite.await
        };
        self.traffic.in_turn(path, self.settings.timeout, &context.waiting(), update).await
    }

    fn is_judged(&self, path: &VirtualPath) -> bool {
        self.judge.dir().is_none_or(|dir| path.starts_with(dir))
    }

    /// Stores files of which either all are judged, or none.
    async fn store_alike(
        &self,
        files: Vec<Upload>,
        mut options: UploadOptions,
    ) -> Vec<Result<Written>> {
        let _writing = self.writes.read().await;
        let is_unjudged = match files.first() {
            Some(file) => self.passes_unjudged(&file.path, &mut options.context),
            None => true,
        };
        if is_unjudged {
            return self.backend.upload(files, options).await;
        }
        let admit = |file: Upload| options.context.filter.check(&file.path).map(|()| file);
        let store = |files| self.backend.upload(files, options.clone());
        store_allowed(files.into_iter().map(admit).collect(), |files| {
            self.judge.judge(files, &store)
        })
        .await
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for JudgedBackend {
    fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        self.backend.stat(path, options).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.backend.ls(path, options).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        self.backend.read(path, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        if self.passes_unjudged(path, &mut options.context) {
            let _writing = self.writes.read().await;
            return self.backend.write(path, text, options).await;
        }
        let write = rewrite::write_through(self, path, text, &options, self.settings);
        self.in_turn(path, &options.context, Box::pin(write)).await
    }

    async fn edit(&self, path: &VirtualPath, mut options: EditOptions) -> Result<Edited> {
        if self.passes_unjudged(path, &mut options.context) {
            let _writing = self.writes.read().await;
            return self.backend.edit(path, options).await;
        }
        let context = options.context.clone();
        let edit =
            rewrite::through(self, path, rewrite::editing(path, options), self.settings, &context);
        let (written, count) = self.in_turn(path, &context, Box::pin(edit)).await?;
        Ok(Edited::new(written, count))
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        self.backend.delete(path, options).await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        self.backend.glob(path, options).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        self.backend.grep(path, options).await
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let mut answers = Vec::with_capacity(files.len());
        for alike in files.chunk_by(|a, b| self.is_judged(&a.path) == self.is_judged(&b.path)) {
            answers.extend(self.store_alike(alike.to_vec(), options.clone()).await);
        }
        answers
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        self.backend.download(paths, options).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        if self.keep_execute { self.backend.executor() } else { None }
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        let is_apart =
            |judged| !crate::rules::overlap_in_mount(&self.backend.capabilities(), dir, judged);
        self.judge.dir().is_some_and(is_apart) && self.backend.may_bypass(dir)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}
