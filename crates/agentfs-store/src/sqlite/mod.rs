mod database;
mod errors;
mod index;
mod purge;
mod storage;
mod transfer;

use std::{path::Path, sync::Arc};

use agentfs_core::{Backend, Result, VirtualPath, async_trait};
use agentfs_kit::{IntoNamespace, Settings, StorageBackend, catalog::Catalog, namespace_key};

use crate::index::{Thresholds, erase_for_purge, update_now};
use database::Database;
use storage::SqliteStorage;

/// A SQLite database of files, which any number of processes can share. It is cheap to clone.
///
/// The store is itself a backend, on files that belong to no namespace.
#[derive(Debug, Clone)]
pub struct SqliteStore {
    database: Arc<Database>,
    settings: Settings,
    limits: Thresholds,
    unscoped: StorageBackend,
}

agentfs_core::forward_backend!(SqliteStore, |this| this.unscoped);

impl SqliteStore {
    /// Opens a database, creating it and its directory if need be, for this user alone.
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
        Ok(Self::assemble(database, Settings::new(), Thresholds::default()))
    }

    fn assemble(database: Arc<Database>, settings: Settings, limits: Thresholds) -> Self {
        let storage =
            SqliteStorage { database: database.clone(), namespace: String::new(), limits };
        let unscoped = StorageBackend::new(storage).with_settings(settings);
        Self { database, settings, limits, unscoped }
    }

    /// Opens the file, and creates, migrates or checks the schema.
    pub async fn check(&self) -> Result<()> {
        self.database.pools().await.map(drop)
    }

    /// Replaces the settings, for this store and the scopes made from it.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self::assemble(self.database, settings, self.limits)
    }

    /// Sets how many files a namespace must have to be indexed. The default is 20,000.
    #[must_use]
    pub fn index_from(self, files: usize) -> Self {
        Self::assemble(self.database, self.settings, Thresholds { min_files: files, ..self.limits })
    }

    /// Whether a search may start work on an index, which writes to the database. The default is yes.
    #[must_use]
    pub fn index_in_background(self, in_background: bool) -> Self {
        Self::assemble(self.database, self.settings, Thresholds { in_background, ..self.limits })
    }

    /// Brings a namespace's index up to date, as searches otherwise do in the background. Says
    /// whether it is large enough to have one.
    pub async fn update_index(&self, namespace: impl IntoNamespace) -> Result<bool> {
        update_now(&self.storage(&namespace_key(&namespace.into_namespace()?))).await
    }

    /// The files of one namespace.
    pub fn scope(&self, namespace: impl IntoNamespace) -> Result<StorageBackend> {
        Ok(StorageBackend::of_namespace(namespace.into_namespace()?, |key| self.by_key(key)))
    }

    fn by_key(&self, key: &str) -> StorageBackend {
        StorageBackend::new(self.storage(key)).with_settings(self.settings)
    }

    fn storage(&self, key: &str) -> SqliteStorage {
        SqliteStorage {
            database: self.database.clone(),
            namespace: key.into(),
            limits: self.limits,
        }
    }

    /// Closes every connection. If no other process has the database open, it is then one file.
    pub async fn close(&self) {
        self.database.close().await;
    }
}

#[async_trait]
impl Catalog for SqliteStore {
    async fn keys(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar("SELECT DISTINCT namespace FROM files");
        query.fetch_all(&self.database.pools().await?.readers).await.map_err(errors::convert)
    }

    fn files(&self, key: &str) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(self.by_key(key)))
    }

    async fn past_keys(&self) -> Result<Vec<String>> {
        let pools = self.database.pools().await?;
        if !pools.format.has_index() {
            return Ok(Vec::new());
        }
        let indexed = "SELECT namespace FROM segments UNION SELECT namespace FROM changes";
        sqlx::query_scalar(indexed).fetch_all(&pools.readers).await.map_err(errors::convert)
    }

    async fn purge(&self, erased: &[(String, VirtualPath)]) -> Result<Vec<String>> {
        erase_for_purge(self.past_keys().await?, erased, |key| self.storage(key)).await?;
        purge::rewrite(&self.database).await?;
        Ok(Vec::new())
    }
}
