//! Shows each write to a gate, as the file it would leave, before it is made.
//!
//! An edit or an append is worked out here, and then stored on the condition that the file is
//! still at the version it was worked out from. So what is judged is what is stored.

use std::{fmt::Debug, sync::Arc};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, EditOptions, Edited, Entry, Error, ErrorKind,
    Executor, GlobOptions, Outcome, PathFilter, Proposal, Result, StatOptions, TransferOptions,
    Transferred, Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{
    CallContextExt, Change, Layer, Layered, Outside, Settings, Settled, Traffic, check_rest,
    rewrite, send_allowed, transfer_by_copying,
};
use futures::future::BoxFuture;
use tokio::sync::RwLock;

use crate::rules::overlap_in_mount;

/// Decides which files may be stored. A quota's meter is one, and a write hook is another.
#[async_trait]
pub(crate) trait Gate: Debug + Send + Sync {
    /// Stores those of `files` that it allows, in order, and answers for each.
    async fn store(&self, files: Vec<Upload>, store: Store<'_>) -> Vec<Result<Written>>;

    /// What it would refuse of `changes`, taken as a whole.
    async fn check(&self, changes: &[&Proposal]) -> Vec<Error>;

    /// Fails unless all of these files may be moved or copied. `backend` has them.
    async fn admit_transfer(
        &self,
        backend: &dyn Backend,
        destination: &VirtualPath,
        arrivals: &[Arrival],
        options: &TransferOptions,
    ) -> Result<()>;

    /// Whether the files of a move or a copy must then also go through [`store`](Self::store).
    fn must_store_each(&self) -> bool {
        false
    }

    /// Whether it lets files that are `settled` be stored without a look.
    fn accepts(&self, settled: Settled) -> bool {
        settled == Settled::TakenBack
    }

    /// Tells it that files have been stored without a look.
    async fn note_unjudged(&self) {}

    /// The directory that it guards, unless it guards all. A move within it is not looked at.
    fn dir(&self) -> Option<&VirtualPath> {
        None
    }
}

/// A file that a move or a copy would bring to a guarded path.
pub(crate) struct Arrival {
    pub(crate) file: Entry,
    pub(crate) to: VirtualPath,
}

/// Uploads files for the call that is being judged.
pub(crate) type Store<'a> = &'a (dyn Fn(Vec<Upload>) -> BoxFuture<'a, Vec<Result<Written>>> + Sync);

/// The layer that takes writes past a [`Gate`].
#[derive(Debug, Clone)]
pub(crate) struct Gated {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) gate: Arc<dyn Gate>,
    pub(crate) settings: Settings,
    pub(crate) keep_execute: bool,
    /// Edits are worked out here, so here is where they must take turns.
    pub(crate) traffic: Traffic,
    /// Writes share it. A move or a copy holds it alone, so that what was judged is what goes.
    pub(crate) writes: Arc<RwLock<()>>,
}

impl Gated {
    pub(crate) fn new(backend: Arc<dyn Backend>, gate: impl Gate + 'static) -> Self {
        let settings = Settings::new();
        let traffic = Traffic::new();
        Self {
            backend,
            gate: Arc::new(gate),
            settings,
            keep_execute: false,
            traffic,
            writes: Arc::default(),
        }
    }

    /// Whether a write to `path` needs no judging. If so, `context` is narrowed, so that no link
    /// can take the write to where it would have been judged.
    fn passes_ungated(&self, path: &VirtualPath, context: &mut CallContext) -> bool {
        if self.is_settled(context) {
            return true;
        }
        if self.is_gated(path) {
            return false;
        }
        let Some(dir) = self.gate.dir() else { return false };
        context.narrow(Outside::of([dir.clone()]));
        true
    }

    fn is_settled(&self, context: &CallContext) -> bool {
        context.extensions.get().is_some_and(|settled| self.gate.accepts(*settled))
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

    fn is_apart_from(&self, dir: &VirtualPath) -> bool {
        let is_apart = |gated| !overlap_in_mount(&self.backend.capabilities(), dir, gated);
        self.gate.dir().is_some_and(is_apart)
    }

    fn is_gated(&self, path: &VirtualPath) -> bool {
        self.gate.dir().is_none_or(|dir| path.starts_with(dir))
    }

    async fn arrivals(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: &TransferOptions,
    ) -> Result<Vec<Arrival>> {
        let context = options.source_context();
        let top = match self.backend.stat(source, StatOptions::new().context(context.clone())).await
        {
            // The dry run found something, so it is a link that leads nowhere.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            top => top?,
        };
        let mut files = vec![top];
        if files[0].is_dir {
            let all = GlobOptions::all().context(context);
            let found = self.backend.glob(source, all).await?;
            if let Some(gap) = found.gaps.skipped.first() {
                let message = format!("{}, so it cannot be checked", gap.reason);
                return Err(Error::new(ErrorKind::Unsupported, message).at(&gap.path));
            }
            files = found.files;
        }
        let mut arrivals = Vec::new();
        for file in files {
            let to = file.path.rebase(source, destination)?;
            if self.is_gated(&to) {
                arrivals.push(Arrival { file, to });
            }
        }
        Ok(arrivals)
    }

    /// Stores files of which either all are judged, or none.
    async fn store_alike(
        &self,
        files: Vec<Upload>,
        mut options: UploadOptions,
    ) -> Vec<Result<Written>> {
        let _writing = self.writes.read().await;
        if self.is_settled(&options.context) {
            let answers = self.backend.upload(files, options).await;
            self.gate.note_unjudged().await;
            return answers;
        }
        let is_ungated = match files.first() {
            Some(file) => self.passes_ungated(&file.path, &mut options.context),
            None => true,
        };
        if is_ungated {
            return self.backend.upload(files, options).await;
        }
        let admit = |file: Upload| options.context.filter.check(&file.path).map(|()| file);
        let store = |files| self.backend.upload(files, options.clone());
        send_allowed(files.into_iter().map(admit).collect(), |files| self.gate.store(files, &store))
            .await
    }
}

#[async_trait]
impl Layer for Gated {
    const FILTERS: bool = false;

    fn inner(&self) -> &dyn Backend {
        &*self.backend
    }

    /// It is content that a gate decides on, and the methods below show it that.
    fn allow_change(&self, _: &VirtualPath, _: Change) -> Result<()> {
        Ok(())
    }

    fn allow_read(&self, _: &VirtualPath) -> Result<()> {
        Ok(())
    }

    async fn write(
        self: &Arc<Self>,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        if self.passes_ungated(path, &mut options.context) {
            let _writing = self.writes.read().await;
            return self.backend.write(path, text, options).await;
        }
        let this = Layered(self.clone());
        let write = rewrite::write_through(&this, path, text, &options, self.settings);
        self.in_turn(path, &options.context, Box::pin(write)).await
    }

    async fn edit(
        self: &Arc<Self>,
        path: &VirtualPath,
        mut options: EditOptions,
    ) -> Result<Edited> {
        if self.passes_ungated(path, &mut options.context) {
            let _writing = self.writes.read().await;
            return self.backend.edit(path, options).await;
        }
        let context = options.context.clone();
        let this = Layered(self.clone());
        let edit =
            rewrite::through(&this, path, rewrite::editing(path, options), self.settings, &context);
        let (written, count) = self.in_turn(path, &context, Box::pin(edit)).await?;
        Ok(Edited::new(written, count))
    }

    async fn upload(
        self: &Arc<Self>,
        files: Vec<Upload>,
        options: UploadOptions,
    ) -> Vec<Result<Written>> {
        let mut answers = Vec::with_capacity(files.len());
        for alike in files.chunk_by(|a, b| self.is_gated(&a.path) == self.is_gated(&b.path)) {
            answers.extend(self.store_alike(alike.to_vec(), options.clone()).await);
        }
        answers
    }

    async fn check(self: &Arc<Self>, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        let is_gates = |it: &&Proposal| self.is_gated(&it.path) && context.filter.admits(&it.path);
        let refusals = self.gate.check(&Vec::from_iter(changes.iter().filter(is_gates))).await;
        check_rest(self.inner(), changes, refusals, context).await
    }

    /// The gate is shown the files that would arrive, and the backend then moves or copies them in
    /// its own way (rule V4).
    async fn transfer(
        self: &Arc<Self>,
        source: &VirtualPath,
        destination: &VirtualPath,
        mut options: TransferOptions,
    ) -> Result<Transferred> {
        let run = |options| agentfs_kit::transfer(&*self.backend, source, destination, options);
        // A check does not count renames, so only one that is taken back is settled.
        if options.context.extensions.get() == Some(&Settled::TakenBack) {
            let moved = run(options).await;
            self.gate.note_unjudged().await;
            return moved;
        }
        if let Some(dir) = self.gate.dir() {
            if !destination.starts_with(dir) && !dir.starts_with(destination) {
                options.destination_filter =
                    options.destination_filter.and(Outside::of([dir.clone()]));
                return run(options).await;
            }
            // What stays in the directory adds nothing to it, even when it is full.
            if options.is_move && source.starts_with(dir) {
                options.source_filter = options.source_filter.and(Inside(dir.clone()));
                return run(options).await;
            }
        }
        let no_writes = options.context.waiting().during(self.writes.write()).await;
        let counted = run(options.clone().dry_run(true)).await?;
        if options.dry_run {
            return Ok(counted);
        }
        let arrivals = self.arrivals(source, destination, &options).await?;
        self.gate.admit_transfer(&*self.backend, destination, &arrivals, &options).await?;

        // A disk's modes and links would not survive the trip through memory.
        let capabilities = self.backend.capabilities();
        let is_on_disk = |path| capabilities.has_real_files_at(path);
        if self.gate.must_store_each() && !(is_on_disk(source) && is_on_disk(destination)) {
            drop(no_writes);
            let this = Layered(self.clone());
            return Box::pin(transfer_by_copying(&this, source, destination, options)).await;
        }
        run(options).await
    }

    /// What is written to an open file cannot be judged. So a file that is judged is not opened for
    /// writing, and gets no second name. Its bytes then come as an upload.
    async fn perform(
        self: &Arc<Self>,
        path: &VirtualPath,
        action: Action,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        let is_gated = match &action {
            Action::Open(_) if action.writes() => !self.passes_ungated(path, &mut context),
            Action::Expose => !self.is_apart_from(path),
            Action::HardLink(original) => {
                self.is_gated(original) || !self.passes_ungated(path, &mut context)
            }
            _ => false,
        };
        if is_gated {
            return Ok(None);
        }
        self.backend.perform_on_nodes(path, action, context).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        if self.keep_execute { self.backend.executor() } else { None }
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.is_apart_from(dir) && self.backend.may_bypass(dir)
    }
}

/// Keeps a move that is taken to stay in a directory from starting, through a link, outside it.
#[derive(Debug)]
struct Inside(VirtualPath);

impl PathFilter for Inside {
    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.admits(dir)
    }

    fn admits(&self, path: &VirtualPath) -> bool {
        path.starts_with(&self.0)
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.admits(dir) || self.0.starts_with(dir)
    }
}
