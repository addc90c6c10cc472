//! Keeping a copy of a backend's directories, for programs that cannot be given a mount (rule F6).
//!
//! The *tree* is the backend under its policies, and the *copy* is what programs work on. Each is
//! scanned, and compared with how it looked when the two last agreed. The tree's changes are brought
//! in as far as they can be. The copy's are sent back as one change set: all of it, or none.

mod appends;
mod area;
mod branches;
mod bring_in;
mod canary;
mod conflicts;
mod databases;
mod diff;
mod git_index;
mod hidden;
mod owner;
mod park;
mod parking;
mod send_back;
mod sides;

use std::{fmt, sync::Arc};

use agentfs_changes::Tree;
use agentfs_core::{Backend, CallContext, Nodes, Result, VirtualPath};
use agentfs_kit::{CallContextExt, Layered, WithReservedName, unblock};
use tokio::{
    runtime::Handle,
    sync::{Mutex, RwLock},
};

use appends::{FirstAppends, NotingAppends};
use area::Area;
use owner::Token;
pub use parking::Parking;
use sides::Sides;
pub use sides::SyncReport;

/// A backend whose directories are about to be copied.
#[derive(Debug)]
#[must_use]
pub struct SyncBuilder {
    tree: Arc<dyn Backend>,
    dirs: Vec<VirtualPath>,
    parking: Arc<dyn Parking>,
    left_out: Vec<VirtualPath>,
    max_bytes: u64,
    is_shared: bool,
    nodes: Option<Arc<dyn Nodes>>,
}

/// A copy of some directories, which is brought up to date before a program runs, and whose changes
/// are sent back afterwards. Clones share it.
#[derive(Clone)]
pub struct Synced {
    sides: Arc<Mutex<Sides>>,
    first_appends: FirstAppends,
    /// A sync holds it alone.
    between_syncs: Arc<RwLock<()>>,
}

impl SyncBuilder {
    /// Starts with the backend, under whatever policies it has, the directories to copy, and the place
    /// for changes that it refuses. Each directory must be in one mount, apart from the others and
    /// those that are [left out](Self::leave_out).
    pub fn new(
        tree: impl Backend + 'static,
        dirs: impl IntoIterator<Item = VirtualPath>,
        parking: Arc<dyn Parking>,
    ) -> Self {
        Self {
            tree: Arc::new(tree),
            dirs: dirs.into_iter().collect(),
            parking,
            left_out: Vec::new(),
            max_bytes: 4 << 30,
            is_shared: false,
            nodes: None,
        }
    }

    /// Passes over these directories on both sides.
    pub fn leave_out(mut self, dirs: impl IntoIterator<Item = VirtualPath>) -> Self {
        self.left_out.extend(dirs);
        self
    }

    /// The most that one directory may hold. The default is 4 GiB. It may also hold 200,000 files.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Says that the place for the copy may hold somebody's files, or be given to another copy.
    /// Each directory is then marked as ours, and one that holds other files is left alone.
    pub fn is_shared(self, is_shared: bool) -> Self {
        Self { is_shared, ..self }
    }

    /// Gives the way to the modes and links of a copy whose backend has only files.
    pub fn modes_and_links(self, nodes: Arc<dyn Nodes>) -> Self {
        Self { nodes: Some(nodes), ..self }
    }

    /// Keeps the copy in `copy`, at the same paths. Nothing is copied yet.
    pub fn in_backend(mut self, copy: impl Backend + 'static) -> Synced {
        // Nobody can be asked for approval in the middle of a command.
        let context = CallContext::new().never_ask(true).may_block(true).from_program(true);
        let mut copy = Tree::new(Arc::new(copy), context.clone());
        copy.context.extensions.set(Some(WithReservedName));
        if let Some(nodes) = self.nodes {
            copy = copy.with_nodes(nodes);
        }
        self.dirs.sort();
        let area = |top| Area::new(top, self.dirs.iter().chain(&self.left_out));
        let first_appends = FirstAppends::default();
        let sides = Sides {
            tree: Tree::new(self.tree, context),
            copy,
            areas: self.dirs.iter().map(area).collect(),
            agreed: Default::default(),
            indexes: Default::default(),
            databases: Default::default(),
            first_appends: first_appends.clone(),
            token: self.is_shared.then(Token::new),
            max_bytes: self.max_bytes,
            parking: self.parking,
            parked_bytes: 0,
            report: SyncReport::default(),
        };
        Synced { sides: Arc::new(Mutex::new(sides)), first_appends, between_syncs: Arc::default() }
    }
}

impl Synced {
    /// The same `tree`, for other writers to use. If one of them begins a file with an append while a
    /// program makes it in the copy, both texts are then kept.
    pub fn noting_appends(&self, tree: Arc<dyn Backend>) -> Arc<dyn Backend> {
        let Self { first_appends, between_syncs, .. } = self.clone();
        Arc::new(Layered::new(NotingAppends { tree, first_appends, between_syncs }))
    }

    /// Brings the copy up to date, after sending back whatever has changed in it. The calls on the
    /// backend carry the context's trace id.
    pub async fn bring_in(&self, context: &CallContext) -> Result<SyncReport> {
        self.sync(context, async |sides| {
            sides.send_back().await;
            sides.bring_in().await;
            Ok(())
        })
        .await
    }

    /// Sends the copy's changes through the backend. If one is refused, or another writer has changed
    /// its file, none is stored. They are then parked, and the next [`bring_in`](Self::bring_in) takes
    /// them out of the copy.
    pub async fn send_back(&self, context: &CallContext) -> Result<SyncReport> {
        self.sync(context, async |sides| {
            sides.send_back().await;
            Ok(())
        })
        .await
    }

    /// Sends back once more, and ends the syncing.
    pub async fn close(self) -> Result<SyncReport> {
        self.sync(&CallContext::new(), async |sides| {
            sides.send_back().await;
            let areas = std::mem::take(&mut sides.areas);
            // A copy in a shared place is deleted, unless it holds changes that were not saved.
            if sides.token.is_some() && sides.report.refusals.is_empty() {
                for area in areas.iter().rev().filter(|area| area.is_ours) {
                    owner::delete(&sides.copy, &area.top).await?;
                }
            }
            Ok(())
        })
        .await
    }

    /// A sync is very many small calls on a disk, so it has a thread of its own. There it also runs
    /// to its end, even if it is dropped.
    async fn sync(
        &self,
        context: &CallContext,
        work: impl AsyncFnOnce(&mut Sides) -> Result<()> + Send + 'static,
    ) -> Result<SyncReport> {
        let (sides, runtime) = (self.sides.clone(), Handle::current());
        let between_syncs = self.between_syncs.clone();
        let trace_id = context.trace_id.clone();
        unblock(move || {
            let mut sides = sides.blocking_lock();
            let _no_appends = between_syncs.blocking_write();
            sides.tree.context.trace_id = trace_id;
            runtime.block_on(Box::pin(work(&mut sides)))?;
            Ok(std::mem::take(&mut sides.report))
        })
        .await
    }
}

impl fmt::Debug for Synced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Synced").finish_non_exhaustive()
    }
}
