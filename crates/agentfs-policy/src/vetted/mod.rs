//! Shows each write to a judge, as the file it would leave, before it is made.
//!
//! An edit or an append is worked out here, and then stored on the condition that the file is
//! still at the version it was worked out from. So what is judged is what is stored.

mod nodes;
mod transfer;

use std::{fmt::Debug, sync::Arc, time::Instant};

use agentfs_core::{
    Backend, BackendExt, Bytes, CallContext, Capabilities, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, ErrorKind, Executor, GlobOptions,
    GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mover, Nodes, PathFilter,
    Precondition, ReadOptions, ReadResult, Result, StatOptions, TextForm, TransferOptions, Upload,
    UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{Settings, Traffic, append_in_form, text_form, unblock};
use futures::future::BoxFuture;
use tokio::sync::RwLock;

pub(crate) use transfer::Arrival;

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
    let mut stored = if allowed.is_empty() { Vec::new() } else { store(allowed).await }.into_iter();
    let answer = |file: Result<Upload>| match file {
        Ok(_) => stored.next(),
        Err(refusal) => Some(Err(refusal)),
    };
    files.into_iter().filter_map(answer).collect()
}

#[derive(Debug, Clone)]
pub(crate) struct Vetted {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) judge: Arc<dyn Judge>,
    pub(crate) settings: Settings,
    pub(crate) keep_execute: bool,
    /// Edits are worked out here, so here is where they must take turns.
    pub(crate) traffic: Traffic,
    /// Writes share it. A move or a copy holds it alone, so that what was judged is what goes.
    pub(crate) writes: Arc<RwLock<()>>,
}

/// Keeps a write that is not judged from reaching, through a link, where it would be.
#[derive(Debug)]
struct Outside(VirtualPath);

#[deny(clippy::missing_trait_methods)]
impl PathFilter for Outside {
    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.admits(dir) && !self.0.starts_with(dir)
    }

    fn admits(&self, path: &VirtualPath) -> bool {
        !path.starts_with(&self.0)
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.admits(dir)
    }
}

impl Vetted {
    /// Whether a write to `path` needs no judging. If so, `context` is narrowed to keep it that
    /// way.
    fn waves_through(&self, path: &VirtualPath, context: &mut CallContext) -> bool {
        let Some(dir) = self.judge.dir().filter(|_| !self.is_judged(path)) else { return false };
        context.filter = std::mem::take(&mut context.filter).and(Outside(dir.clone()));
        true
    }

    /// Our settings, with the encoding in which the backend reads this file.
    async fn settings_for(&self, file: Option<&Download>, context: &CallContext) -> Settings {
        match file {
            Some(file) => self.settings.for_file(&*self.backend, file, context).await,
            None => self.settings,
        }
    }

    /// The form of a small file that is about to be replaced.
    async fn form_of(&self, path: &VirtualPath, context: &CallContext) -> Option<TextForm> {
        let context = context.clone().never_ask(true);
        let file = self.backend.stat(path, StatOptions::new().context(context.clone())).await.ok();
        file.filter(|file| file.size <= Traffic::FREE_BYTES)?;
        let download = DownloadOptions::new().context(context.clone());
        let file = self.backend.download_one(path, download).await.ok()?;
        text_form(&file.bytes, &self.settings_for(Some(&file), &context).await)
    }

    pub(crate) fn new(backend: Arc<dyn Backend>, judge: impl Judge + 'static) -> Self {
        let (settings, traffic) = (Settings::new(), Traffic::new());
        Self {
            backend,
            judge: Arc::new(judge),
            settings,
            keep_execute: false,
            traffic,
            writes: Arc::default(),
        }
    }

    /// `change` gives the new bytes from the old, and something that is passed on.
    async fn update<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        precondition: &Precondition,
        context: &CallContext,
        change: impl Fn(Option<Bytes>, &Settings) -> Result<(Vec<u8>, T)> + Clone + Send + 'static,
    ) -> Result<(Written, T)> {
        let update = self.update_now(path, precondition, context, change);
        self.traffic.in_turn(path, self.settings.timeout, &context.waiting, update).await
    }

    async fn update_now<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        precondition: &Precondition,
        context: &CallContext,
        change: impl Fn(Option<Bytes>, &Settings) -> Result<(Vec<u8>, T)> + Clone + Send + 'static,
    ) -> Result<(Written, T)> {
        let found = self.backend.stat(path, StatOptions::new().context(context.clone())).await;
        let size = found.map_or(0, |file| file.size);
        let _reserved = self.traffic.reserve(path, size, self.settings.timeout).await?;
        let started = Instant::now();
        while started.elapsed() < self.settings.timeout {
            let old = match self
                .backend
                .download_one(path, DownloadOptions::new().context(context.clone()))
                .await
            {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                file => Some(file?),
            };
            let version = old.as_ref().and_then(|old| old.entry.version.clone());
            let holds = precondition.check(path, version.as_ref());
            if old.is_some() {
                holds.clone()?;
            }
            let (change, settings) =
                (change.clone(), self.settings_for(old.as_ref(), context).await);
            let (bytes, extra) =
                unblock(move || change(old.map(|old| old.bytes), &settings)).await?;
            holds?;
            let upload =
                Upload::new(path.clone(), bytes).precondition(Precondition::unchanged(version));
            match self.store(upload, context).await {
                Err(e)
                    if matches!(
                        e.kind(),
                        ErrorKind::PreconditionFailed | ErrorKind::AlreadyExists
                    ) => {}
                written => return Ok((written?, extra)),
            }
        }
        let message = "is being changed by many writers, and nothing was done. Try again";
        Err(Error::new(ErrorKind::Unavailable, message).at(path))
    }

    async fn store(&self, file: Upload, context: &CallContext) -> Result<Written> {
        self.upload_one(file, UploadOptions::new().context(context.clone())).await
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
        if files.first().is_none_or(|file| self.waves_through(&file.path, &mut options.context)) {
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
impl Backend for Vetted {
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
        if self.waves_through(path, &mut options.context) {
            let _writing = self.writes.read().await;
            return self.backend.write(path, text, options).await;
        }
        let WriteOptions { append, mind_form, precondition, context, .. } = options;
        if !append {
            let write = async {
                let old_form = if mind_form { self.form_of(path, &context).await } else { None };
                let file = Upload::new(path.clone(), text.to_owned()).precondition(precondition);
                Ok(self.store(file, &context).await?.old_form(old_form))
            };
            return self
                .traffic
                .in_turn(path, self.settings.timeout, &context.waiting, write)
                .await;
        }
        let (target, text) = (path.clone(), Arc::<str>::from(text));
        let append = move |old: Option<Bytes>, settings: &Settings| {
            append_in_form(&target, &old.unwrap_or_default(), &text, mind_form, settings)
        };
        let (written, old_form) = self.update(path, &precondition, &context, append).await?;
        Ok(written.old_form(old_form))
    }

    async fn edit(&self, path: &VirtualPath, mut options: EditOptions) -> Result<Edited> {
        if self.waves_through(path, &mut options.context) {
            let _writing = self.writes.read().await;
            return self.backend.edit(path, options).await;
        }
        let (target, replacements) = (path.clone(), Arc::new(options.replacements));
        let edit = move |old: Option<Bytes>, settings: &Settings| {
            agentfs_kit::edit(
                &target,
                &old.ok_or_else(|| Error::not_found(&target))?,
                &replacements,
                settings,
            )
        };
        let (written, count) =
            self.update(path, &options.precondition, &options.context, edit).await?;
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
        self.backend.executor().filter(|_| self.keep_execute)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}
