use std::{fmt::Debug, sync::Arc};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, Executor, GlobOptions, GlobResult,
    GrepOptions, GrepResult, Listing, LsOptions, Outcome, PathFilter, Proposal, Proposed,
    ReadOptions, ReadResult, Result, StatOptions, TransferOptions, Transferred, Upload,
    UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};

use super::partial::{check_rest, send_allowed};
use crate::transfer;

/// What a call would do at a path, whichever way it comes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// A file, a link or a directory is made there, or its content, mode or times change.
    Write,
    /// What is there is deleted, or is moved away.
    Remove,
}

/// A wrapper that only says what it allows. [`Layered`](crate::Layered) makes a [`Backend`] of it.
///
/// Every call is put to the two hooks: a move, a copy, a program's system call and a
/// [check](Backend::check) too. They travel down with it as a filter, so they are also asked about
/// where a link leads, and about each file in a directory that is searched, moved or deleted. A hook
/// may therefore be asked several times in one call, and must be quick.
///
/// The other methods have the names of [`Backend`]'s. One that is overridden asks no hook.
#[async_trait]
pub trait Layer: Debug + Send + Sync + Sized + 'static {
    /// Whether the hooks need to see each path that a call reaches. A layer whose answers do not
    /// depend on that can say no. It is then asked only about the paths that a call names, and the
    /// backend keeps its quick ways with whole directories.
    const FILTERS: bool = true;

    /// The backend beneath.
    fn inner(&self) -> &dyn Backend;

    /// Fails unless this may be done at `path`.
    fn allow_change(&self, path: &VirtualPath, change: Change) -> Result<()>;

    /// Fails unless the file at `path` may be seen. Listings and searches leave out one that may not.
    fn allow_read(&self, path: &VirtualPath) -> Result<()>;

    /// As [`Backend::capabilities`].
    fn capabilities(&self) -> Capabilities {
        self.inner().capabilities()
    }

    /// The default is none, since the inner backend's commands would go round the layer.
    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    /// As [`Backend::may_bypass`]. The default is no.
    fn may_bypass(&self, _dir: &VirtualPath) -> bool {
        false
    }

    /// A read.
    async fn stat(self: &Arc<Self>, path: &VirtualPath, mut options: StatOptions) -> Result<Entry> {
        let screen = Screen::admit(self, READ, path, &mut options.context)?;
        screen.explain(self.inner().stat(path, options).await)
    }

    /// A read.
    async fn ls(self: &Arc<Self>, path: &VirtualPath, mut options: LsOptions) -> Result<Listing> {
        let screen = Screen::admit(self, READ, path, &mut options.context)?;
        screen.explain(self.inner().ls(path, options).await)
    }

    /// A read.
    async fn read(
        self: &Arc<Self>,
        path: &VirtualPath,
        mut options: ReadOptions,
    ) -> Result<ReadResult> {
        let screen = Screen::admit(self, READ, path, &mut options.context)?;
        screen.explain(self.inner().read(path, options).await)
    }

    /// A read.
    async fn glob(
        self: &Arc<Self>,
        path: &VirtualPath,
        mut options: GlobOptions,
    ) -> Result<GlobResult> {
        let screen = Screen::admit(self, READ, path, &mut options.context)?;
        screen.explain(self.inner().glob(path, options).await)
    }

    /// A read.
    async fn grep(
        self: &Arc<Self>,
        path: &VirtualPath,
        mut options: GrepOptions,
    ) -> Result<GrepResult> {
        let screen = Screen::admit(self, READ, path, &mut options.context)?;
        screen.explain(self.inner().grep(path, options).await)
    }

    /// A write. An append is a read too, since its answer tells of what the file held.
    async fn write(
        self: &Arc<Self>,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        let need = Need { reads: options.append, ..WRITE };
        let screen = Screen::admit(self, need, path, &mut options.context)?;
        screen.explain(self.inner().write(path, text, options).await)
    }

    /// A read and a write.
    async fn edit(
        self: &Arc<Self>,
        path: &VirtualPath,
        mut options: EditOptions,
    ) -> Result<Edited> {
        let screen = Screen::admit(self, REWRITE, path, &mut options.context)?;
        screen.explain(self.inner().edit(path, options).await)
    }

    /// A removal.
    async fn delete(
        self: &Arc<Self>,
        path: &VirtualPath,
        mut options: DeleteOptions,
    ) -> Result<Deleted> {
        let screen = Screen::admit(self, REMOVE, path, &mut options.context)?;
        screen.explain(self.inner().delete(path, options).await)
    }

    /// A write of each file.
    async fn upload(
        self: &Arc<Self>,
        files: Vec<Upload>,
        mut options: UploadOptions,
    ) -> Vec<Result<Written>> {
        let screen = Screen::new(self, WRITE).narrowing(&mut options.context);
        let files = files.into_iter().map(|file| screen.allow_named(&file.path).map(|()| file));
        let answers = send_allowed(files.collect(), |files| self.inner().upload(files, options));
        answers.await.into_iter().map(|answer| screen.explain(answer)).collect()
    }

    /// A read of each file.
    async fn download(
        self: &Arc<Self>,
        paths: &[VirtualPath],
        mut options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let screen = Screen::new(self, READ).narrowing(&mut options.context);
        let paths = paths.iter().map(|path| screen.allow_named(path).map(|()| path.clone()));
        let send = |paths: Vec<_>| async move { self.inner().download(&paths, options).await };
        let answers = send_allowed(paths.collect(), send);
        answers.await.into_iter().map(|answer| screen.explain(answer)).collect()
    }

    /// A write or a removal for each change.
    async fn check(self: &Arc<Self>, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        let refusal = |Proposal { path, change }: &Proposal| {
            let removes = matches!(change, Proposed::Remove | Proposed::RemoveDir);
            Screen::new(self, if removes { REMOVE } else { WRITE }).allow(path).err()
        };
        let refusals = changes.iter().filter_map(refusal).collect();
        check_rest(self.inner(), changes, refusals, context).await
    }

    /// A read of the source and a write of the destination. A move removes its source too.
    async fn transfer(
        self: &Arc<Self>,
        source: &VirtualPath,
        destination: &VirtualPath,
        mut options: TransferOptions,
    ) -> Result<Transferred> {
        let taken =
            Screen::new(self, Need { change: options.is_move.then_some(Change::Remove), ..READ });
        let written = Screen::new(self, WRITE);
        written.allow_named(destination)?;
        taken.allow_named(source)?;
        if Self::FILTERS {
            options.source_filter = options.source_filter.and(taken);
            options.destination_filter = options.destination_filter.and(written);
        }
        transfer(self.inner(), source, destination, options).await
    }

    /// An action on a real file, as [`Nodes::perform`](agentfs_core::Nodes::perform).
    async fn perform(
        self: &Arc<Self>,
        path: &VirtualPath,
        action: Action,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        let need = match &action {
            Action::Remove | Action::RemoveDir => REMOVE,
            // Whatever may be done under one name can then be done to the file under the other.
            Action::HardLink(_) => REWRITE,
            _ if action.writes() => Need { reads: action.reads(), ..WRITE },
            _ => READ,
        };
        let screen = Screen::admit(self, need, path, &mut context)?;
        if let Action::HardLink(original) = &action {
            screen.allow(original)?;
        }
        screen.explain(self.inner().perform_on_nodes(path, action, context).await)
    }
}

/// What a call needs to be allowed at each path that it reaches.
#[derive(Debug, Clone, Copy)]
struct Need {
    reads: bool,
    change: Option<Change>,
}

const READ: Need = Need { reads: true, change: None };
const WRITE: Need = Need { reads: false, change: Some(Change::Write) };
const REWRITE: Need = Need { reads: true, ..WRITE };
const REMOVE: Need = Need { reads: false, change: Some(Change::Remove) };

/// A layer's hooks, as the filter of one call.
#[derive(Debug)]
struct Screen<L> {
    layer: Arc<L>,
    need: Need,
}

impl<L: Layer> Screen<L> {
    fn new(layer: &Arc<L>, need: Need) -> Self {
        Self { layer: layer.clone(), need }
    }

    /// Lets a call on one path go on beneath the layer.
    fn admit(
        layer: &Arc<L>,
        need: Need,
        path: &VirtualPath,
        context: &mut CallContext,
    ) -> Result<Self> {
        let screen = Self::new(layer, need);
        screen.allow_named(path)?;
        Ok(screen.narrowing(context))
    }

    fn narrowing(self, context: &mut CallContext) -> Self {
        if L::FILTERS {
            context.narrow(Self::new(&self.layer, self.need));
        }
        self
    }

    fn allow(&self, path: &VirtualPath) -> Result<()> {
        let change = self.need.change.map_or(Ok(()), |it| self.layer.allow_change(path, it));
        let read = || if self.need.reads { self.layer.allow_read(path) } else { Ok(()) };
        change.and_then(|()| read()).map_err(|refusal| refusal.at(path))
    }

    /// A path that a call names may be a directory, which only the backend can tell. So a read is
    /// left to the filter, where there is one.
    fn allow_named(&self, path: &VirtualPath) -> Result<()> {
        Self::new(&self.layer, Need { reads: self.need.reads && !L::FILTERS, ..self.need })
            .allow(path)
    }

    /// A backend cannot say why a filter refused, so the hooks are asked for their own words.
    fn explain<T>(&self, answer: Result<T>) -> Result<T> {
        answer.map_err(|error| {
            let path = error.path().filter(|_| L::FILTERS && error.is_filtered());
            match path.map(|path| self.allow(path)) {
                Some(Err(own)) => error.reworded(own.message().to_owned()),
                _ => error,
            }
        })
    }
}

impl<L: Layer> PathFilter for Screen<L> {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.allow(path).is_ok()
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }
}
