use std::sync::Arc;

use agentfs_core::{Download, Result};
use agentfs_kit::{Get, Settings, StorageBackend};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use crate::{
    json,
    storage::{TreeHolder, TreeStorage},
    tree::{File, FileMap},
};

/// A backend in memory. Clones share their files; a [fork](Self::fork) does not.
#[derive(Debug, Clone)]
pub struct State {
    memory: Memory,
    settings: Settings,
    backend: StorageBackend,
}

agentfs_core::forward_backend!(State, |this| this.backend);

/// The files of a [`State`] at one moment. The default has none.
#[derive(Clone, Default)]
pub struct Snapshot(pub(crate) FileMap);

#[derive(Clone)]
struct Memory {
    tree: Arc<Mutex<FileMap>>,
    is_scratch: bool,
    max_bytes: u64,
}

impl Default for State {
    fn default() -> Self {
        Self::from(Snapshot::default())
    }
}

impl From<Snapshot> for State {
    fn from(snapshot: Snapshot) -> Self {
        Self::from_tree(snapshot.0, true)
    }
}

impl State {
    /// A state with no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the settings.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { backend: self.backend.with_settings(settings), settings, ..self }
    }

    /// Refuses a write that would make the files larger than this together. The default is no limit.
    #[must_use]
    pub fn with_max_bytes(self, max_bytes: u64) -> Self {
        Self::from_memory(Memory { max_bytes, ..self.memory }).with_settings(self.settings)
    }

    /// Whether it has no files.
    pub fn is_empty(&self) -> bool {
        self.tree().is_empty()
    }

    /// The files as they are now.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.tree().clone())
    }

    /// Puts the files back as they were, for this state and all its clones.
    pub fn restore(&self, snapshot: &Snapshot) {
        // The old tree is freed after the lock is released.
        let _old = std::mem::replace(&mut *self.tree(), snapshot.0.clone());
    }

    /// A state that starts with these files and then goes its own way.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self::from(self.snapshot())
            .with_settings(self.settings)
            .with_max_bytes(self.memory.max_bytes)
    }

    /// Applies an update in Deep Agents' `files` form, in which `null` deletes. It is all or none.
    pub fn apply_json(&self, update: &Value) -> Result<()> {
        let changes = json::parse(update, &self.settings)?;
        let mut tree = self.tree();
        *tree = tree.with(&changes)?;
        Ok(())
    }

    pub(crate) fn from_tree(tree: FileMap, is_scratch: bool) -> Self {
        Self::from_memory(Memory {
            tree: Arc::new(Mutex::new(tree)),
            is_scratch,
            max_bytes: u64::MAX,
        })
    }

    fn from_memory(memory: Memory) -> Self {
        let backend = StorageBackend::new(TreeStorage(memory.clone()));
        Self { memory, settings: Settings::new(), backend }
    }

    pub(crate) fn tree(&self) -> MutexGuard<'_, FileMap> {
        self.memory.tree.lock()
    }
}

impl Snapshot {
    /// Reads Deep Agents' `files` form, or its older one in which content is a list of lines.
    pub fn from_json(files: &Value) -> Result<Self> {
        FileMap::default().with(&json::parse(files, &Settings::new())?).map(Self)
    }

    /// Every file, in Deep Agents' `files` form.
    pub fn to_json(&self) -> Value {
        self.json_since(&Self::default())
    }

    /// The update that turns `older` into this snapshot, with `null` for a deleted file.
    pub fn json_since(&self, older: &Self) -> Value {
        json::render(&self.0.changes_since(&older.0))
    }
}

impl TreeHolder for Memory {
    fn is_scratch(&self) -> bool {
        self.is_scratch
    }

    async fn tree(&self) -> Result<FileMap> {
        Ok(self.tree.lock().clone())
    }

    fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    async fn fetch(&self, gets: &[Get]) -> Result<Vec<Option<Download>>> {
        let tree = self.tree.lock().clone();
        let download = |file: &Arc<File>| Download::new(file.entry.clone(), file.bytes.clone());
        Ok(gets.iter().map(|get| tree.get(&get.path).map(download)).collect())
    }

    async fn change<T: Send>(
        &self,
        change: impl Fn(&mut FileMap) -> Result<T> + Send,
    ) -> Result<T> {
        change(&mut self.tree.lock())
    }
}

// Content stays out of logs.
agentfs_kit::debug_only!(Memory {});

agentfs_kit::debug_only!(Snapshot {});
