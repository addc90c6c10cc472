//! A backend as entries by path: with modes, links and directories where it has them, and with
//! whole files where it has not.

mod put;
mod read;
mod scan;
mod stream;

use std::{
    collections::HashSet,
    io,
    sync::{Arc, OnceLock},
};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, Entry, Error, ErrorKind, Filter, Node,
    Nodes, Outcome, PathFilter, Result, StatOptions, VirtualPath,
};

pub use read::{Content, Seen, implied_mode};
pub use scan::{Children, Scan};
pub use stream::NewFile;

/// A backend, and the context of every call on it. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Tree<'a> {
    /// The backend.
    pub backend: Arc<dyn Backend + 'a>,
    /// What travels with each call.
    pub context: CallContext,
    nodes: Option<Arc<dyn Nodes>>,
    follows_links: bool,
    capabilities: Arc<OnceLock<Capabilities>>,
}

#[derive(Debug)]
struct Borrowed<'a>(&'a dyn Backend);

agentfs_core::forward_backend!(@impl ['a] Borrowed<'a>, |this| *this.0);

/// A filter under which a call on `path` is refused if a link takes it anywhere else.
pub fn without_links(path: &VirtualPath) -> Filter {
    Filter::default().and(Within(path.clone()))
}

#[derive(Debug)]
struct Within(VirtualPath);

impl PathFilter for Within {
    fn admits(&self, path: &VirtualPath) -> bool {
        path.starts_with(&self.0)
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.admits(dir)
    }
}

/// The same for the files of a batch.
#[derive(Debug)]
struct Among(HashSet<VirtualPath>);

impl PathFilter for Among {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.0.contains(path)
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }
}

/// Whether the system or the storage said no, as opposed to a filter or a link that leads outside.
fn is_forbidden(error: &Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
        && !error.is_filtered()
        && std::error::Error::source(error).is_some()
}

/// Takes every way of saying that nothing is at a path as `None`.
pub fn if_there<T>(answer: Result<T>) -> Result<Option<T>> {
    use ErrorKind::{InvalidPath, NotADirectory, NotFound};
    match answer {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidPath) => Ok(None),
        Err(error) if error.is_filtered() => Ok(None),
        answer => answer.map(Some),
    }
}

impl<'a> Tree<'a> {
    /// The tree as a caller with `context` finds it. The backend follows the links on the way to a
    /// path, within the context's filter.
    pub fn new(backend: Arc<dyn Backend + 'a>, context: CallContext) -> Self {
        Self { backend, context, nodes: None, follows_links: true, capabilities: Arc::default() }
    }

    /// The same, for a backend that is only lent.
    pub fn borrowing(backend: &'a dyn Backend, context: CallContext) -> Self {
        Self::new(Arc::new(Borrowed(backend)), context)
    }

    /// The tree as it is, whatever the context's filter hides. A path behind a link is not there.
    pub fn unfiltered(backend: &Arc<dyn Backend + 'a>, context: &CallContext) -> Self {
        let context = context.clone().filter(Filter::default());
        Self { follows_links: false, ..Self::new(backend.clone(), context) }
    }

    /// Takes `nodes` for the way to the modes and links of a backend that has none itself.
    #[must_use]
    pub fn with_nodes(self, nodes: Arc<dyn Nodes>) -> Self {
        Self { nodes: Some(nodes), ..self }
    }

    /// What the backend declares.
    pub fn capabilities(&self) -> &Capabilities {
        self.capabilities.get_or_init(|| self.backend.capabilities())
    }

    /// The context of a call on `path`.
    pub fn context_at(&self, path: &VirtualPath) -> CallContext {
        let context = self.context.clone();
        if self.follows_links { context } else { context.filter(without_links(path)) }
    }

    pub(crate) fn context_among<'p>(
        &self,
        paths: impl Iterator<Item = &'p VirtualPath>,
    ) -> CallContext {
        let context = self.context.clone();
        if self.follows_links {
            return context;
        }
        context.filter(Filter::default().and(Among(paths.cloned().collect())))
    }

    /// Gives `None` where the action is allowed, but the backend has only files and their bytes.
    pub async fn perform(&self, path: &VirtualPath, action: Action) -> Result<Option<Outcome>> {
        // Only a store lists all at once, and it follows no link.
        let is_flat = matches!(action, Action::ListAll(_));
        let context = if is_flat { self.context.clone() } else { self.context_at(path) };
        match self.nodes.as_deref().or(self.backend.nodes()) {
            Some(nodes) => nodes.perform(path, action, context).await,
            None => Ok(None),
        }
    }

    /// Runs work on an open file, or on many bytes.
    pub async fn blocking<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let done = if self.context.may_block {
            work()
        } else {
            tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()))
        };
        done.map_err(|error| {
            let kind = match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::NoSpace,
                _ => ErrorKind::Other,
            };
            Error::new(kind, error.kind().to_string()).at(path).with_source(error)
        })
    }

    /// Gives `None` where there are only files, and `Some(None)` where nothing is at the path.
    pub async fn describe_node(&self, path: &VirtualPath) -> Result<Option<Option<Node>>> {
        match self.perform(path, Action::Describe).await {
            Ok(Some(Outcome::Node(node))) => Ok(Some(Some(node))),
            Ok(_) => Ok(None),
            // A link on the way leads outside the root.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !is_forbidden(&error) => {
                Ok(Some(None))
            }
            Err(error) => if_there::<()>(Err(error)).map(|_| Some(None)),
        }
    }

    /// What is at `path`. A link there is not followed.
    pub async fn describe(&self, path: &VirtualPath) -> Result<Option<Node>> {
        match self.describe_node(path).await? {
            Some(found) => Ok(found),
            None => Ok(self.stat(path).await?.as_ref().map(Node::from)),
        }
    }

    /// What the tools find at `path`.
    pub async fn stat(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        if_there(self.backend.stat(path, StatOptions::new().context(self.context.clone())).await)
    }

    /// The path with no links in it.
    pub async fn resolve(&self, path: &VirtualPath, follow_last: bool) -> Result<VirtualPath> {
        let action = Action::Resolve { follow_last };
        match self.backend.perform_on_nodes(path, action, self.context.clone()).await? {
            Some(Outcome::Path(real)) => Ok(real),
            _ => Ok(path.clone()),
        }
    }

    /// Whether a file at `path` always has a mode of its own, which a umask may have chosen.
    pub(crate) fn has_own_modes(&self, path: &VirtualPath) -> bool {
        self.nodes.is_some() || self.capabilities().has_real_files_at(path)
    }
}
