mod database;
mod errors;
mod index;
mod pool;
mod purge;
mod setup;
mod storage;
mod url;

use std::sync::Arc;

use agentfs_core::{Backend, Result, VirtualPath, async_trait};
use agentfs_kit::{
    IntoNamespace, Settings, StorageBackend,
    catalog::{self, Catalog},
    namespace_key,
};
use sqlx::PgPool;

use crate::index::{Thresholds, erase_for_purge, update_now};
use database::Database;
use pool::Pool;
use storage::PostgresStorage;
use url::Address;

/// Files in a Postgres database, version 12 or later. It is cheap to clone.
///
/// On first use it creates tables and functions named `agentfs_*` in the connection's current
/// schema, or migrates those of an earlier release. That needs no extension and no superuser, and
/// is safe when many processes start at once. A pooler such as PgBouncer is noticed, and needs no
/// setting.
///
/// ```no_run
/// # use agentfs_core::BackendExt;
/// # async fn example() -> agentfs_core::Result<()> {
/// let store = agentfs_store::PostgresStore::connect("postgres://db.example/agents").await?;
/// store.scope(["acme", "ann"])?.write_text("/notes.md", "Prefers tabs.\n").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PostgresStore {
    database: Arc<Database>,
    settings: Settings,
    limits: Thresholds,
}

impl PostgresStore {
    /// Connects with a `postgres://` URL, and checks the schema.
    ///
    /// Besides libpq's usual options, such as `sslmode`, the URL can have these:
    ///
    /// | Option | Sets | Default |
    /// |---|---|---|
    /// | `schema` | where the tables are. It is created if it is missing | the search path |
    /// | `pool_size` | the most connections | 10 |
    /// | `idle_timeout` | the seconds after which an unused connection is closed | 60 |
    /// | `connect_timeout` | the seconds that connecting may take | the request's timeout |
    pub async fn connect(url: &str) -> Result<Self> {
        let store = Self::connect_lazy(url)?;
        store.check().await?;
        Ok(store)
    }

    /// As [`connect`](Self::connect), but the first call connects, so the server may be down now.
    /// It must be called within a Tokio runtime.
    pub fn connect_lazy(url: &str) -> Result<Self> {
        let address = Address::parse(url)?;
        let schema = address.schema.clone();
        let is_pooled = address.is_pooled;
        Ok(Self::new(Database::new(Pool::new(address)?, schema, is_pooled)))
    }

    /// Uses the application's own pool, which must run at the default isolation, read committed.
    pub fn from_pool(pool: PgPool) -> Self {
        Self::new(Database::new(Pool::Lent(pool), None, false))
    }

    fn new(database: Database) -> Self {
        Self {
            database: Arc::new(database),
            settings: Settings::new(),
            limits: Thresholds::default(),
        }
    }

    /// Replaces the settings, for the scopes made from this store.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets how many files a namespace must have to be indexed. The default is 20,000.
    #[must_use]
    pub fn index_from(self, files: usize) -> Self {
        Self { limits: Thresholds { min_files: files, ..self.limits }, ..self }
    }

    /// Whether a search may start work on an index, which writes to the database. The default is yes.
    #[must_use]
    pub fn index_in_background(self, in_background: bool) -> Self {
        Self { limits: Thresholds { in_background, ..self.limits }, ..self }
    }

    /// Brings a namespace's index up to date, as searches otherwise do in the background. Says
    /// whether it is large enough to have one.
    pub async fn update_index(&self, namespace: impl IntoNamespace) -> Result<bool> {
        update_now(&self.storage(&namespace_key(&namespace.into_namespace()?))).await
    }

    /// Reaches the server, and creates, migrates or checks the schema.
    pub async fn check(&self) -> Result<()> {
        let timeout = self.settings.timeout;
        match tokio::time::timeout(timeout, self.database.check(timeout)).await {
            Ok(checked) => checked.map(drop),
            Err(elapsed) => Err(errors::unreachable().with_source(elapsed)),
        }
    }

    /// Whether agentfs has its tables there. Unlike every other call, this does not create them.
    pub async fn has_tables(&self) -> Result<bool> {
        self.database.has_tables(self.settings.timeout).await
    }

    /// The files of one namespace.
    pub fn scope(&self, namespace: impl IntoNamespace) -> Result<StorageBackend> {
        Ok(StorageBackend::of_namespace(namespace.into_namespace()?, |key| self.by_key(key)))
    }

    fn by_key(&self, key: &str) -> StorageBackend {
        StorageBackend::new(self.storage(key)).with_settings(self.settings)
    }

    fn storage(&self, key: &str) -> PostgresStorage {
        let database = self.database.clone();
        let timeout = self.settings.timeout;
        PostgresStorage { database, namespace: key.into(), timeout, limits: self.limits }
    }
}

#[async_trait]
impl Catalog for PostgresStore {
    async fn keys(&self) -> Result<Vec<String>> {
        let mut keys: Vec<String> = Vec::new();
        loop {
            let after = keys.last().cloned().unwrap_or_default();
            let query = sqlx::query_as(include_str!("keys.sql")).bind(after);
            let page: Vec<(String,)> = self.database.fetch(query, self.settings.timeout).await?;
            if page.is_empty() {
                return Ok(keys);
            }
            keys.extend(page.into_iter().map(|(key,)| key));
        }
    }

    fn files(&self, key: &str) -> Result<Arc<dyn Backend>> {
        catalog::require_namespace(key)?;
        Ok(Arc::new(self.by_key(key)))
    }

    async fn past_keys(&self) -> Result<Vec<String>> {
        let timeout = self.settings.timeout;
        if !self.database.server(timeout).await?.format.has_index() {
            return Ok(Vec::new());
        }
        let indexed =
            "SELECT namespace FROM agentfs_segments UNION SELECT namespace FROM agentfs_changes";
        let keys: Vec<(String,)> = self.database.fetch(sqlx::query_as(indexed), timeout).await?;
        Ok(keys.into_iter().map(|(key,)| key).collect())
    }

    async fn purge(&self, erased: &[(String, VirtualPath)]) -> Result<Vec<String>> {
        erase_for_purge(self.past_keys().await?, erased, |key| self.storage(key)).await?;
        purge::rewrite_tables(&self.database, self.settings.timeout).await
    }
}

agentfs_kit::debug_only!(PostgresStore { settings });
