use std::sync::Arc;

use agentfs_core::{Backend, Result, VirtualPath, async_trait};
use agentfs_kit::{
    IntoNamespace, Settings, StorageBackend,
    catalog::{self, Catalog},
};

use crate::{connection::Server, purge, storage::RedisStorage};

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

    /// The key of each namespace that has this one of its five Redis keys.
    async fn keys_with(&self, part: &str) -> Result<Vec<String>> {
        let ending = format!("}}:{part}");
        let pattern = format!("agentfs:{{*{ending}");
        let found = self.server.find_keys(&pattern, self.settings.timeout).await?;
        let keys =
            found.iter().filter_map(|it| it.strip_prefix("agentfs:{")?.strip_suffix(&ending));
        Ok(keys.map(str::to_owned).collect())
    }
}

#[async_trait]
impl Catalog for RedisStore {
    async fn keys(&self) -> Result<Vec<String>> {
        self.keys_with("paths").await
    }

    async fn past_keys(&self) -> Result<Vec<String>> {
        self.keys_with("receipts").await
    }

    fn files(&self, key: &str) -> Result<Arc<dyn Backend>> {
        catalog::require_namespace(key)?;
        Ok(Arc::new(self.by_key(key)))
    }

    async fn purge(&self, erased: &[(String, VirtualPath)]) -> Result<Vec<String>> {
        for (key, path) in erased {
            let storage = RedisStorage::new(self.server.clone(), key);
            self.by_key(key).ask(path, || Box::pin(storage.forget_if_empty())).await?;
        }
        purge::rewrite_files(&self.server, self.settings.timeout).await
    }
}
