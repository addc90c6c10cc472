use std::{fmt, sync::Arc, time::Duration};

use agentfs_core::{Backend, Error, ErrorKind, Namespace, Result, VirtualPath};
use agentfs_kit::{StorageBackend, namespace_key};
use tokio::sync::Mutex;

use crate::{
    Snapshot, State,
    checkpoint::{Archive, Checkpoint},
    storage::{Home, TreeStorage},
    tree::Tree,
};

/// Keeps threads across runs, under `/threads/` in a backend. A checkpoint writes only what
/// changed.
///
/// ```
/// # use agentfs_core::BackendExt;
/// # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
/// let threads = agentfs_state::Checkpointer::in_memory();
/// let thread = threads.load("chat-7").await?;
/// thread.write_text("/plan.md", "Ship it.\n").await?;
/// thread.save().await?;
///
/// assert!(threads.load("chat-7").await?.exists("/plan.md").await?);
/// assert!(!threads.load("chat-8").await?.exists("/plan.md").await?);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Checkpointer {
    backend: Arc<dyn Backend>,
}

impl Checkpointer {
    /// Keeps threads in `backend`.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend) }
    }

    /// Keeps threads for as long as this value or a clone of it lives.
    pub fn in_memory() -> Self {
        Self::new(State::new())
    }

    /// Loads a thread, which is empty if it is new. Its changes last once it is
    /// [saved](Thread::save).
    pub async fn load(&self, thread_id: &str) -> Result<Thread> {
        let thread = Thread {
            state: State::holding(Tree::default(), false),
            link: Arc::new(self.link(thread_id)?),
        };
        thread.reload().await?;
        Ok(thread)
    }

    /// A thread that saves each change before acknowledging it, and sees those of other processes.
    pub fn write_through(&self, thread_id: &str) -> Result<StorageBackend> {
        Ok(StorageBackend::new(TreeStorage(self.link(thread_id)?)))
    }

    /// Deletes a thread, and says whether there was one.
    pub async fn remove(&self, thread_id: &str) -> Result<bool> {
        self.link(thread_id)?.archive.remove().await
    }

    fn link(&self, thread_id: &str) -> Result<Link> {
        let name = Namespace::new([thread_id]).map_err(|error| {
            let message = "a thread id has from 1 to 4,096 bytes, and no '*' or '?'";
            Error::new(ErrorKind::InvalidInput, message).with_source(error)
        })?;
        let dir = VirtualPath::parse("/threads")?.join(&namespace_key(&name))?;
        Ok(Link {
            archive: Archive { backend: self.backend.clone(), dir },
            saved: Mutex::default(),
        })
    }
}

/// A [`State`] that is tied to its checkpoints. Clones share it.
#[derive(Debug, Clone)]
pub struct Thread {
    state: State,
    link: Arc<Link>,
}

agentfs_core::forward_backend!(Thread, |this| this.state);

impl Thread {
    /// The files, for snapshots and JSON.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Saves what has changed, atomically, and takes in what other processes have saved.
    ///
    /// If both have changed one file, this fails with
    /// [`PreconditionFailed`](ErrorKind::PreconditionFailed) at that path, and both sides keep what
    /// they have. To go on, take a snapshot, [`reload`](Self::reload), and redo the change.
    pub async fn save(&self) -> Result<()> {
        let mut saved = self.link.saved.lock().await;
        loop {
            let latest = self.link.archive.pull(&saved).await?;
            let merged = merge(&saved.tree, &mut self.state.tree(), &latest.tree)?;
            *saved = latest;
            if let Some(next) = self.link.archive.push(&saved, merged).await? {
                *saved = next;
                return Ok(());
            }
        }
    }

    /// Drops any unsaved changes, and loads the latest checkpoint.
    pub async fn reload(&self) -> Result<()> {
        self.state.restore(&Snapshot(self.link.tree().await?));
        Ok(())
    }
}

/// Brings into `ours` what `theirs` has changed since `base`, and returns the result.
fn merge(base: &Tree, ours: &mut Tree, theirs: &Tree) -> Result<Tree> {
    let conflict = |path: Option<&VirtualPath>| {
        let message = "was also changed by another process on this thread, so nothing was saved";
        let error = Error::new(ErrorKind::PreconditionFailed, message);
        path.into_iter().fold(error, Error::at)
    };
    let changes = theirs.changes_since(base);
    for (path, file) in &changes {
        if ours.get(path) != base.get(path) && ours.get(path) != file.as_ref() {
            return Err(conflict(Some(path)));
        }
    }
    *ours = ours.with(&changes).map_err(|clash| conflict(clash.path()))?;
    Ok(ours.clone())
}

/// One process's hold on a thread.
struct Link {
    archive: Archive,
    saved: Mutex<Checkpoint>,
}

impl Home for Link {
    fn is_scratch(&self) -> bool {
        false
    }

    async fn tree(&self) -> Result<Tree> {
        let mut saved = self.saved.lock().await;
        *saved = self.archive.pull(&saved).await?;
        Ok(saved.tree.clone())
    }

    async fn change<T: Send>(
        &self,
        change: impl Fn(&mut Tree) -> Result<T> + Send + Sync,
    ) -> Result<T> {
        let mut saved = self.saved.lock().await;
        // The adapter's timeout bounds this loop.
        loop {
            *saved = self.archive.pull(&saved).await?;
            let mut tree = saved.tree.clone();
            let answer = change(&mut tree)?;
            if let Some(next) = self.archive.push(&saved, tree).await? {
                *saved = next;
                return Ok(answer);
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..50))).await;
        }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.archive.fmt(f)
    }
}
