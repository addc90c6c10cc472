//! A disk as a store, in which each namespace is the directory that has its key as its name.

use std::sync::Arc;

use agentfs_composite::Subtree;
use agentfs_core::{Backend, Filter, Result, VirtualPath, async_trait};
use agentfs_disk::Disk;
use agentfs_kit::catalog::{self, Catalog};

#[derive(Debug, Clone)]
pub(super) struct Directories(Disk);

impl Directories {
    pub(super) fn new(disk: Disk) -> Self {
        Self(disk.holds_namespaces(true))
    }

    pub(super) fn by_key(&self, key: &str) -> Result<Subtree> {
        Subtree::new(self.0.clone(), &format!("/{key}"))
    }
}

#[async_trait]
impl Catalog for Directories {
    async fn keys(&self) -> Result<Vec<String>> {
        catalog::directory_keys(&self.0).await
    }

    fn files(&self, key: &str) -> Result<Arc<dyn Backend>> {
        if key == catalog::NO_NAMESPACE {
            return Ok(Arc::new(self.0.clone()));
        }
        Ok(Arc::new(self.by_key(key)?))
    }

    /// A disk keeps nothing beside its files, and its index is only in memory.
    async fn purge(&self, _: &[(String, VirtualPath)]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn own_paths(&self) -> Filter {
        catalog::outside_directories()
    }
}
