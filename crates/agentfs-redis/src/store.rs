use std::sync::Arc;

use agentfs_core::{Backend, IntoNamespace, Result, async_trait};
use agentfs_kit::{
    Settings, StorageBackend,
    catalog::{self, Catalog},
};

use crate::{connection::Server, storage::RedisStorage};

/// Files in Redis. It is cheap to clone, and all its scopes share one connection to each node.
#[derive(Debug, Clone)]
pub struct RedisStore {
    server: Arc<Server>,
    settings: Settings,
}

impl RedisStore {
    /// Connects, and checks that the server will serve.
    ///
    /// The URL is `redis://[user:password@]host[:port][/db]`, or `rediss://` for TLS. For a cluster
    /// it is `redis+cluster://` or `rediss+cluster://`, with one or more nodes, separated by
    /// commas.
    pub async fn connect(url: &str) -> Result<Self> {
        let store = Self::connect_lazy(url)?;
        store.check().await?;
        Ok(store)
    }

    /// As [`connect`](Self::connect), but the first call connects, so the server may be down now.
    pub fn connect_lazy(url: &str) -> Result<Self> {
        Ok(Self { server: Arc::new(Server::new(url)?), settings: Settings::new() })
    }

    /// Replaces the settings, for the scopes made from this store.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Reaches the server, and checks that it can run our scripts.
    pub async fn check(&self) -> Result<()> {
        self.server.check(self.settings.timeout).await
    }

    /// The files of one namespace.
    pub fn scope(&self, namespace: impl IntoNamespace) -> Result<StorageBackend> {
        Ok(StorageBackend::of_namespace(namespace.into_namespace()?, |key| self.by_key(key)))
    }

    fn by_key(&self, key: &str) -> StorageBackend {
        StorageBackend::new(RedisStorage::new(self.server.clone(), key))
            .with_settings(self.settings)
    }
}

#[doc(hidden)]
#[async_trait]
impl Catalog for RedisStore {
    async fn keys(&self) -> Result<Vec<String>> {
        let found = self.server.find_keys("agentfs:{*}:paths", self.settings.timeout).await?;
        let key = |name: &String| {
            Some(name.strip_prefix("agentfs:{")?.strip_suffix("}:paths")?.to_owned())
        };
        Ok(found.iter().filter_map(key).collect())
    }

    fn files(&self, key: &str) -> Result<Arc<dyn Backend>> {
        catalog::require_namespace(key)?;
        Ok(Arc::new(self.by_key(key)))
    }
}
