mod database;
mod errors;
mod storage;
mod transfer;

use std::{path::Path, sync::Arc};

use agentfs_core::{IntoNamespace, Result};
use agentfs_kit::{Settings, StorageBackend, namespace_key};

use database::Database;
use storage::SqliteStorage;

/// A SQLite database of files, which any number of processes can share. It is cheap to clone.
///
/// The store is itself a backend, on files that belong to no namespace.
#[derive(Debug, Clone)]
pub struct SqliteStore {
    database: Arc<Database>,
    settings: Settings,
    unscoped: StorageBackend,
}

agentfs_core::forward_backend!(SqliteStore, |this| this.unscoped);

impl SqliteStore {
    /// Opens a database, creating it and its directory if need be.
    ///
    /// One that an earlier agentfs wrote is migrated. A file that is anything else, or that a newer
    /// agentfs wrote, is refused untouched.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let store = Self::open_lazy(path)?;
        store.check().await?;
        Ok(store)
    }

    /// As [`open`](Self::open), but the first call opens the file, so the disk may be full now.
    pub fn open_lazy(path: impl AsRef<Path>) -> Result<Self> {
        let database = Arc::new(Database::new(path.as_ref())?);
        let storage = SqliteStorage { database: database.clone(), namespace: String::new() };
        Ok(Self { database, settings: Settings::new(), unscoped: StorageBackend::new(storage) })
    }

    /// Opens the file, and creates, migrates or checks the schema.
    pub async fn check(&self) -> Result<()> {
        self.database.pools().await.map(drop)
    }

    /// Replaces the settings, for this store and the scopes made from it.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { unscoped: self.unscoped.with_settings(settings), settings, ..self }
    }

    /// The files of one namespace.
    pub fn scope(&self, namespace: impl IntoNamespace) -> Result<StorageBackend> {
        let namespace = namespace_key(&namespace.into_namespace()?);
        let storage = SqliteStorage { database: self.database.clone(), namespace };
        Ok(StorageBackend::new(storage).with_settings(self.settings))
    }

    /// Closes every connection. If no other process has the database open, it is then one file.
    pub async fn close(&self) {
        self.database.close().await;
    }
}
