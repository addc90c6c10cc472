//! A backend as a store, in which each namespace is the directory that has its key as its name.

use std::sync::Arc;

use agentfs_composite::Subtree;
use agentfs_core::{Backend, Filter, Result, VirtualPath, async_trait};
use agentfs_kit::catalog::{self, Catalog};

#[derive(Debug)]
pub(crate) struct Directories {
    pub(crate) top: Arc<dyn Backend>,
    /// Where the bytes of erased files may remain, as a sentence for the operator.
    pub(crate) remains: Option<&'static str>,
}

#[async_trait]
impl Catalog for Directories {
    async fn keys(&self) -> Result<Vec<String>> {
        catalog::directory_keys(&*self.top).await
    }

    fn files(&self, key: &str) -> Result<Arc<dyn Backend>> {
        if key == catalog::NO_NAMESPACE {
            return Ok(self.top.clone());
        }
        Ok(Arc::new(Subtree::new(self.top.clone(), &format!("/{key}"))?))
    }

    async fn purge(&self, _: &[(String, VirtualPath)]) -> Result<Vec<String>> {
        Ok(Vec::from_iter(self.remains.map(str::to_owned)))
    }

    fn own_paths(&self) -> Filter {
        catalog::outside_directories()
    }
}
