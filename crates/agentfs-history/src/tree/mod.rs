//! A backend as states by path: with modes, links and directories where it has real files, and
//! with whole files where it has not.
//!
//! Nothing here follows a link. A path that is behind one is not there.

mod look;
mod many;
mod put;

use std::{io, sync::Arc, time::SystemTime};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Entry, Error, ErrorKind, Filter, GlobOptions, Node,
    NodeKind, Outcome, Result, StatOptions, VirtualPath,
};
use agentfs_kit::{unblock, without_links};

pub(crate) use look::{Content, Seen};
pub(crate) use put::NewFile;

#[derive(Debug, Clone)]
pub(crate) struct Tree {
    pub(crate) backend: Arc<dyn Backend>,
    /// Its filter is open.
    pub(crate) context: CallContext,
}

/// All that is at and beneath a path. A store's directories are left out.
#[derive(Debug, Default)]
pub(crate) struct Walk {
    /// In order, so a directory comes before what it holds.
    pub(crate) nodes: Vec<(VirtualPath, Node)>,
    /// The directories that hold more than could be listed.
    pub(crate) gaps: Vec<VirtualPath>,
}

/// What a real directory holds.
pub(crate) struct Children {
    pub(crate) named: Vec<(String, Option<Node>)>,
    /// How many more there are, which could not be named.
    pub(crate) unnameable: usize,
}

/// Whether the system or the storage said no, as opposed to a filter or a link that leads outside.
fn is_forbidden(error: &Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied && std::error::Error::source(error).is_some()
}

/// Takes every way of saying that nothing is at a path as `None`.
pub(crate) fn if_there<T>(answer: Result<T>) -> Result<Option<T>> {
    use ErrorKind::{InvalidPath, NotADirectory, NotFound, PermissionDenied};
    match answer {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidPath) => Ok(None),
        Err(error) if error.kind() == PermissionDenied && error.is_filtered() => Ok(None),
        answer => answer.map(Some),
    }
}

fn node_of(entry: &Entry) -> Node {
    let kind = if entry.is_dir { NodeKind::Dir } else { NodeKind::File };
    let mut node = Node::new(kind, 0, entry.modified.unwrap_or(SystemTime::UNIX_EPOCH));
    node.size = entry.size;
    node
}

/// Whether it describes a real file on a disk, as opposed to a store's entry.
pub(crate) fn is_real(node: &Node) -> bool {
    node.host_id.is_some()
}

impl Tree {
    pub(crate) fn new(backend: &Arc<dyn Backend>, context: &CallContext) -> Self {
        Self { backend: backend.clone(), context: context.clone().filter(Filter::default()) }
    }

    pub(crate) fn context_at(&self, path: &VirtualPath) -> CallContext {
        self.context.clone().filter(without_links(path))
    }

    pub(crate) async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
    ) -> Result<Option<Outcome>> {
        self.backend.perform_on_nodes(path, action, self.context_at(path)).await
    }

    /// Runs work on an open file, or on many bytes.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let done = if self.context.may_block { work() } else { unblock(|| Ok(work())).await? };
        done.map_err(|error| {
            let kind = match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::NoSpace,
                _ => ErrorKind::Other,
            };
            Error::new(kind, error.kind().to_string()).at(path).with_source(error)
        })
    }

    /// Gives `None` where there are no real files, and `Some(None)` where nothing is at the path.
    pub(crate) async fn describe_real(&self, path: &VirtualPath) -> Result<Option<Option<Node>>> {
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

    pub(crate) async fn describe(&self, path: &VirtualPath) -> Result<Option<Node>> {
        match self.describe_real(path).await? {
            Some(found) => Ok(found),
            None => Ok(self.stat(path).await?.as_ref().map(node_of)),
        }
    }

    pub(crate) async fn stat(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        if_there(self.backend.stat(path, StatOptions::new().context(self.context.clone())).await)
    }

    /// The path with no links in it. It is `None` where there are no real files.
    pub(crate) async fn resolve(
        &self,
        path: &VirtualPath,
        follow_last: bool,
    ) -> Result<Option<VirtualPath>> {
        let action = Action::Resolve { follow_last };
        match self.backend.perform_on_nodes(path, action, self.context.clone()).await? {
            Some(Outcome::Path(real)) => Ok(Some(real)),
            _ => Ok(None),
        }
    }

    /// Gives `None` where there are no real files.
    pub(crate) async fn children(&self, dir: &VirtualPath) -> Result<Option<Children>> {
        match self.perform(dir, Action::List).await? {
            Some(Outcome::Children { children, unnameable }) => {
                Ok(Some(Children { named: children, unnameable }))
            }
            _ => Ok(None),
        }
    }

    /// It stays out of other mounts, and of the directories for which `enters` says no.
    pub(crate) async fn walk(
        &self,
        top: &VirtualPath,
        enters: impl Fn(&VirtualPath) -> bool,
    ) -> Result<Walk> {
        let mut walk = Walk::default();
        let mut pending = Vec::from_iter(self.describe(top).await?.map(|node| (top.clone(), node)));
        let mut capabilities = None;
        while let Some((path, node)) = pending.pop() {
            if node.kind == NodeKind::Dir {
                let capabilities = capabilities.get_or_insert_with(|| self.backend.capabilities());
                let is_ours = |path: &_| capabilities.mount_of(path) == capabilities.mount_of(top);
                if !is_ours(&path) || !enters(&path) {
                    continue;
                }
                let mut found = self.look_inside(&path, &mut walk.gaps).await?;
                found.retain(|(child, _)| is_ours(child));
                pending.append(&mut found);
            }
            if node.kind != NodeKind::Dir || is_real(&node) {
                walk.nodes.push((path, node));
            }
        }
        walk.nodes.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(walk)
    }

    /// A real directory's children, or all the files beneath a store's.
    async fn look_inside(
        &self,
        dir: &VirtualPath,
        gaps: &mut Vec<VirtualPath>,
    ) -> Result<Vec<(VirtualPath, Node)>> {
        let children = match self.children(dir).await {
            Err(error) if is_forbidden(&error) => Some(Children { named: vec![], unnameable: 1 }),
            Err(error) => return if_there::<()>(Err(error)).map(|_| Vec::new()),
            Ok(children) => children,
        };
        let Some(children) = children else {
            let all = GlobOptions::all().context(self.context.clone());
            let found = if_there(self.backend.glob(dir, all).await)?.unwrap_or_default();
            gaps.extend(found.gaps.skipped.into_iter().map(|skipped| skipped.path));
            return Ok(found.files.iter().map(|file| (file.path.clone(), node_of(file))).collect());
        };
        if children.unnameable > 0 {
            gaps.push(dir.clone());
        }
        let mut found = Vec::new();
        for (name, node) in children.named {
            let path = dir.join(&name)?;
            let node = match node {
                Some(node) => Some(node),
                None => self.describe(&path).await?,
            };
            if let Some(node) = node {
                found.push((path, node));
            }
        }
        Ok(found)
    }
}
