mod connection;
mod storage;

use std::{fmt, sync::Arc, time::Duration};

use agentfs_core::{Error, ErrorKind, IntoNamespace, Result};
use agentfs_kit::{Settings, StorageBackend, namespace_key};
use sqlx::{
    ConnectOptions, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use connection::Database;
use storage::PostgresStorage;

/// sqlx keeps trying a server that refuses connections for this long, and the adapter tries four
/// times, so this bounds how long an outage takes to report.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(2);

/// Files in a Postgres database, version 12 or later. It is cheap to clone.
///
/// On first use it creates tables and functions named `agentfs_*` in the connection's current
/// schema. That needs no extension and no superuser, and is safe when many processes start at once.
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
}

impl PostgresStore {
    /// Connects with a `postgres://` URL, and checks the schema. `sslmode` in the URL sets up TLS.
    pub async fn connect(url: &str) -> Result<Self> {
        let store = Self::connect_lazy(url)?;
        store.check().await?;
        Ok(store)
    }

    /// As [`connect`](Self::connect), but the first call connects, so the server may be down now.
    /// It must be called within a Tokio runtime.
    pub fn connect_lazy(url: &str) -> Result<Self> {
        let options: PgConnectOptions = url.parse().map_err(|error| {
            Error::new(ErrorKind::InvalidConfig, "not a valid Postgres URL").with_source(error)
        })?;
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::new(ErrorKind::InvalidConfig, "a Tokio runtime must be running"));
        }
        let pool = PgPoolOptions::new().acquire_timeout(ACQUIRE_TIMEOUT);
        Ok(Self::from_pool(pool.connect_lazy_with(options.disable_statement_logging())))
    }

    /// Uses the application's own pool, which must run at the default isolation, read committed.
    pub fn from_pool(pool: PgPool) -> Self {
        Self { database: Arc::new(Database::new(pool)), settings: Settings::new() }
    }

    /// Replaces the settings, for the scopes made from this store.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Reaches the server, and creates or checks the schema.
    pub async fn check(&self) -> Result<()> {
        match tokio::time::timeout(self.settings.timeout, self.database.acquire()).await {
            Ok(connection) => connection.map(connection::Lease::release),
            Err(elapsed) => Err(connection::unreachable().with_source(elapsed)),
        }
    }

    /// The files of one namespace.
    pub fn scope(&self, namespace: impl IntoNamespace) -> Result<StorageBackend> {
        let namespace = namespace_key(&namespace.into_namespace()?);
        let storage = PostgresStorage { database: self.database.clone(), namespace };
        Ok(StorageBackend::new(storage).with_settings(self.settings))
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").field("settings", &self.settings).finish_non_exhaustive()
    }
}
