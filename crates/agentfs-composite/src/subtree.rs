use std::sync::Arc;

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, DeleteOptions, Deleted, Entry, Error, ErrorKind,
    Filter, GlobOptions, GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mover, NodeKind,
    Nodes, Outcome, Precondition, Proposal, Result, StatOptions, TransferOptions, Transferred,
    VirtualPath, async_trait,
};
use agentfs_kit::{Change, Layer, Layered};

use crate::shifted::Shifted;

/// How a [`Subtree`] gives the real files of its backend, if that has any.
#[derive(Debug, Clone, Copy)]
pub enum RealFiles {
    /// The root always exists, as any backend's does. This is the default.
    UnderARoot,
    /// The root is a directory like any other, which the caller must make.
    AsTheyAre,
    /// It behaves as a store does. That is sound only if the directory holds no links.
    Hidden,
}

/// One directory of a backend, as a whole backend. Links cannot lead out of it.
///
/// It cannot execute, since commands would reach the rest. Its paths are shorter than others may
/// be, by the length of the directory's own.
#[derive(Debug, Clone)]
pub struct Subtree(Layered<Rooted>);

agentfs_core::forward_backend!(Subtree, |this| this.0);

/// Makes a directory behave as a root does: it always exists, and is never a file.
#[derive(Debug, Clone)]
struct Rooted {
    shifted: Shifted,
    real_files: RealFiles,
}

impl Subtree {
    /// Makes `dir` the root. It need not exist yet.
    pub fn new(backend: impl Backend + 'static, dir: &str) -> Result<Self> {
        let inner = VirtualPath::parse(dir)?;
        let backend = Arc::new(backend);
        let outer = VirtualPath::root();
        let shifted = Shifted { backend, outer, inner, guard: None };
        Ok(Self(Layered::new(Rooted { shifted, real_files: RealFiles::UnderARoot })))
    }

    /// Chooses how it gives the backend's real files.
    #[must_use]
    pub fn real_files(mut self, real_files: RealFiles) -> Self {
        Arc::make_mut(&mut self.0.0).real_files = real_files;
        self
    }
}

/// A root always exists, though the directory that stands for it may not.
fn or_root<T>(path: &VirtualPath, answer: Result<T>, empty: impl FnOnce() -> T) -> Result<T> {
    match answer {
        Err(error) if path.is_root() && error.kind() == ErrorKind::NotFound => Ok(empty()),
        answer => answer,
    }
}

/// Refuses the root where a file is needed. The backend beneath does not know it for a root.
fn check_not_root(path: &VirtualPath) -> Result<()> {
    if path.is_root() { Err(Error::is_a_directory(path)) } else { Ok(()) }
}

#[async_trait]
impl Layer for Rooted {
    const FILTERS: bool = false;

    fn inner(&self) -> &dyn Backend {
        &self.shifted
    }

    fn allow_change(&self, path: &VirtualPath, _: Change) -> Result<()> {
        check_not_root(path)
    }

    fn allow_read(&self, path: &VirtualPath) -> Result<()> {
        check_not_root(path)
    }

    async fn stat(self: &Arc<Self>, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        or_root(path, self.shifted.stat(path, options).await, || Entry::dir(path.clone()))
    }

    async fn ls(self: &Arc<Self>, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        or_root(path, self.shifted.ls(path, options).await, Listing::new)
    }

    async fn delete(
        self: &Arc<Self>,
        path: &VirtualPath,
        options: DeleteOptions,
    ) -> Result<Deleted> {
        if options.precondition != Precondition::Any {
            check_not_root(path)?;
        }
        or_root(path, self.shifted.delete(path, options).await, || Deleted::new(0))
    }

    async fn glob(
        self: &Arc<Self>,
        path: &VirtualPath,
        options: GlobOptions,
    ) -> Result<GlobResult> {
        or_root(path, self.shifted.glob(path, options).await, GlobResult::new)
    }

    async fn grep(
        self: &Arc<Self>,
        path: &VirtualPath,
        options: GrepOptions,
    ) -> Result<GrepResult> {
        or_root(path, self.shifted.grep(path, options).await, GrepResult::new)
    }

    async fn check(self: &Arc<Self>, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        self.shifted.check(changes, context).await
    }

    async fn transfer(
        self: &Arc<Self>,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        self.shifted.transfer(source, destination, options).await
    }

    /// A history or a draft that could not see the real files would take each link for the thing
    /// that it leads to.
    async fn perform(
        self: &Arc<Self>,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        match self.real_files {
            RealFiles::Hidden => return Ok(None),
            RealFiles::AsTheyAre => return self.shifted.perform(path, action, context).await,
            RealFiles::UnderARoot if path.is_root() => {
                return self.perform_on_root(action, context).await;
            }
            RealFiles::UnderARoot => {}
        }
        let is_at_top = path.parent().is_some_and(|dir| dir.is_root());
        // If the original of a hard link exists, so does the root.
        if !is_at_top || !action.creates() || matches!(action, Action::HardLink(_)) {
            return self.shifted.perform(path, action, context).await;
        }
        match self.shifted.perform(path, action.clone(), context.clone()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.make_root(&context).await.map_err(|error| error.at(path))?;
                self.shifted.perform(path, action, context).await
            }
            answer => answer,
        }
    }
}

impl Rooted {
    /// Until its directory is made, the root is not real, and the caller asks the other methods.
    async fn perform_on_root(
        &self,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        use Action::{Change, Describe, List, ListAll, Resolve};
        // A root is never made, opened or removed.
        if !matches!(action, Describe | List | ListAll(_) | Resolve { .. } | Change(_)) {
            return Ok(None);
        }
        match self.shifted.perform(&VirtualPath::root(), action, context).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok(Some(Outcome::Node(node))) if node.kind != NodeKind::Dir => Ok(None),
            answer => answer,
        }
    }

    async fn make_root(&self, context: &CallContext) -> Result<()> {
        // The caller's filter is about the paths inside, and has already admitted its own.
        let context = context.clone().filter(Filter::default());
        let mut dir = VirtualPath::root();
        for name in self.shifted.inner.segments() {
            dir = dir.join(name)?;
            let make = Action::MakeDir(0o777);
            match self.shifted.backend.perform_on_nodes(&dir, make, context.clone()).await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
