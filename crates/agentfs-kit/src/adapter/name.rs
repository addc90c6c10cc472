//! Keeping the name of a namespace whose key is only a hash, so that it can be listed (rule N4).

use std::sync::Arc;

use agentfs_core::Result;

use super::StorageBackend;
use crate::{Namespace, catalog, namespace_key};

#[derive(Debug)]
pub(super) struct LongName {
    namespace: Namespace,
    names: StorageBackend,
}

impl StorageBackend {
    /// The backend of one namespace of a store. `by_key` gives the files under any key.
    pub fn of_namespace(namespace: Namespace, by_key: impl Fn(&str) -> Self) -> Self {
        let key = namespace_key(&namespace);
        let long_name = catalog::is_hash(&key)
            .then(|| Arc::new(LongName { namespace, names: by_key(catalog::NAMES) }));
        Self { long_name, ..by_key(&key) }
    }

    /// It looks before every write, since the namespace may have been erased since the last.
    pub(super) async fn record_name(&self) -> Result<()> {
        match &self.long_name {
            Some(long_name) => catalog::record_name(&long_name.names, &long_name.namespace).await,
            None => Ok(()),
        }
    }
}
