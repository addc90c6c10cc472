//! Knowing which of the tree's files were begun by an append.
//!
//! A copy does not tell whether a program appended to a new file or wrote it whole, so two writers
//! that each make the same file are in conflict. But if the other one appended, its text belongs
//! after the program's either way.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use agentfs_changes::ContentId;
use agentfs_core::{Backend, Executor, Result, VirtualPath, WriteOptions, Written, async_trait};
use agentfs_kit::{Change, Layer};
use tokio::sync::RwLock;

use crate::lock;

/// A file matters only until the next sync, so the latest few are enough.
const MAX_FILES: usize = 1024;

/// The first text of each such file, by its length and hash. Clones share it.
#[derive(Debug, Clone, Default)]
pub(super) struct FirstAppends(Arc<Mutex<VecDeque<(VirtualPath, usize, ContentId)>>>);

impl FirstAppends {
    fn note(&self, path: &VirtualPath, text: &[u8]) {
        let first = (path.clone(), text.len(), ContentId::of(text));
        let mut files = lock(&self.0);
        files.push_front(first);
        files.truncate(MAX_FILES);
    }

    /// Whether `content` starts with what an append began the file with.
    pub(super) fn began(&self, path: &VirtualPath, content: &[u8]) -> bool {
        let first = lock(&self.0).iter().find(|(known, ..)| known == path).cloned();
        first.is_some_and(|(_, length, id)| content.get(..length).map(ContentId::of) == Some(id))
    }
}

/// A tree that tells a sync of its appends.
#[derive(Debug)]
pub(super) struct NotingAppends {
    pub(super) tree: Arc<dyn Backend>,
    pub(super) first_appends: FirstAppends,
    pub(super) between_syncs: Arc<RwLock<()>>,
}

#[async_trait]
impl Layer for NotingAppends {
    const FILTERS: bool = false;

    fn inner(&self) -> &dyn Backend {
        &*self.tree
    }

    fn allow_change(&self, _: &VirtualPath, _: Change) -> Result<()> {
        Ok(())
    }

    fn allow_read(&self, _: &VirtualPath) -> Result<()> {
        Ok(())
    }

    fn executor(&self) -> Option<&dyn Executor> {
        self.tree.executor()
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.tree.may_bypass(dir)
    }

    async fn write(
        self: &Arc<Self>,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        let appends = options.append && !text.is_empty();
        // In the middle of a sync it would come too late to be merged, and so be a conflict.
        let _no_sync = if appends { Some(self.between_syncs.read().await) } else { None };
        let written = self.tree.write(path, text, options).await?;
        if appends && written.size == text.len() as u64 {
            self.first_appends.note(path, text.as_bytes());
        }
        Ok(written)
    }
}
