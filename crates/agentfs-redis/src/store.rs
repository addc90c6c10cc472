use std::sync::Arc;

use agentfs_core::{IntoNamespace, Result};
use agentfs_kit::{Settings, StorageBackend, namespace_key};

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
        let storage =
            RedisStorage::new(self.server.clone(), &namespace_key(&namespace.into_namespace()?));
        Ok(StorageBackend::new(storage).with_settings(self.settings))
    }
}
