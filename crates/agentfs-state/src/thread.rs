use std::{collections::BTreeMap, sync::Arc};

use agentfs_core::{Backend, Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::{Namespace, StorageBackend};

use crate::{
    Snapshot, State,
    link::{Location, ThreadLink},
    owner::Owner,
    storage::{TreeHolder, TreeStorage},
    tree::FileMap,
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
pub struct Checkpointer(Location);

impl Checkpointer {
    /// Keeps threads in `backend`.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self(Location { backend: Arc::new(backend), owner: None, mount: None })
    }

    /// Keeps the threads of whoever these variables describe apart from those of anyone else.
    ///
    /// A thread that was stored with no owner goes to the first owner who opens it.
    #[must_use]
    pub fn owned_by(self, variables: &BTreeMap<String, String>) -> Self {
        Self(Location { owner: Some(Owner::new(variables)), ..self.0 })
    }

    /// Leaves a thread that was stored with no owner alone, as a server for strangers must.
    #[must_use]
    pub fn never_adopting(mut self) -> Self {
        if let Some(owner) = &mut self.0.owner {
            owner.adopts = false;
        }
        self
    }

    /// Keeps the files that each thread has in a second state, which is mounted at `prefix`.
    ///
    /// They are removed along with the thread.
    pub fn for_mount(self, prefix: &VirtualPath) -> Result<Self> {
        let mount = if prefix.is_root() { None } else { Some(Namespace::new(prefix.segments())?) };
        Ok(Self(Location { mount, ..self.0 }))
    }

    /// Keeps threads for as long as this value or a clone of it lives.
    pub fn in_memory() -> Self {
        Self::new(State::new())
    }

    /// Loads a thread, which is empty if it is new. Its changes last once it is
    /// [saved](Thread::save).
    pub async fn load(&self, thread_id: &str) -> Result<Thread> {
        let thread = Thread {
            state: State::from_tree(FileMap::default(), false),
            link: Arc::new(ThreadLink::new(self.0.clone(), parse_id(thread_id)?, true)),
        };
        thread.reload().await?;
        Ok(thread)
    }

    /// A thread that saves each change before acknowledging it, and sees those of other processes.
    ///
    /// It keeps only names in memory, and fetches a file's bytes when they are wanted.
    pub fn write_through(&self, thread_id: &str) -> Result<StorageBackend> {
        Ok(StorageBackend::new(TreeStorage(self.link(thread_id)?)))
    }

    /// Deletes a thread, and says whether there was one.
    pub async fn remove(&self, thread_id: &str) -> Result<bool> {
        self.link(thread_id)?.archive().await?.remove().await
    }

    /// The directory of the backend that has, or would have, all of a thread.
    pub async fn dir_of(&self, thread_id: &str) -> Result<VirtualPath> {
        Ok(self.link(thread_id)?.archive().await?.dir.clone())
    }

    /// The ids of the [owner's](Self::owned_by) threads. One of over 50 bytes may be left out, since
    /// its directory is named by a hash.
    pub async fn thread_ids(&self) -> Result<Vec<String>> {
        match &self.0.owner {
            Some(owner) => owner.thread_ids(&*self.0.backend).await,
            None => Ok(Vec::new()),
        }
    }

    fn link(&self, thread_id: &str) -> Result<ThreadLink> {
        Ok(ThreadLink::new(self.0.clone(), parse_id(thread_id)?, false))
    }
}

fn parse_id(thread_id: &str) -> Result<Namespace> {
    Namespace::new([thread_id]).map_err(|error| {
        let message = "a thread id has from 1 to 4,096 bytes, and no '*' or '?'";
        Error::new(ErrorKind::InvalidInput, message).with_source(error)
    })
}

/// A [`State`] that is tied to its checkpoints. Clones share it.
#[derive(Debug, Clone)]
pub struct Thread {
    state: State,
    link: Arc<ThreadLink>,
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
        let archive = self.link.archive().await?;
        let mut saved = self.link.saved.lock().await;
        loop {
            let latest = archive.pull(&saved).await?;
            let merged = merge(&saved.tree, &mut self.state.tree(), &latest.tree)?;
            *saved = latest;
            if let Some(next) = archive.push(&saved, merged).await? {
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
fn merge(base: &FileMap, ours: &mut FileMap, theirs: &FileMap) -> Result<FileMap> {
    let conflict = |path: Option<&VirtualPath>| {
        let message = "was also changed by another process on this thread, so nothing was saved";
        let error = Error::new(ErrorKind::PreconditionFailed, message);
        match path {
            Some(path) => error.at(path),
            None => error,
        }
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
