mod storage;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use agentfs_core::{Error, ErrorKind, IntoNamespace, Result};
use agentfs_kit::{Settings, StorageBackend, namespace_key, unblock};
use sqlx::{
    ConnectOptions, Connection, Executor, SqliteConnection, SqlitePool,
    sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous},
};

use crate::rows;
use storage::SqliteStorage;

const APPLICATION_ID: i64 = 0x6167_6673;
const FORMAT: i64 = 1;
/// The adapter's four attempts must fit in its timeout.
const BUSY_TIMEOUT: Duration = Duration::from_secs(7);

/// A SQLite database of files, which any number of processes can share. It is cheap to clone.
///
/// The store is itself a backend, on files that belong to no namespace.
#[derive(Debug, Clone)]
pub struct SqliteStore {
    pools: Pools,
    settings: Settings,
    unscoped: StorageBackend,
}

agentfs_core::forward_backend!(SqliteStore, |this| this.unscoped);

#[derive(Debug, Clone)]
struct Pools {
    readers: SqlitePool,
    /// One connection, so that this process's writers queue here rather than poll the file's lock.
    writer: SqlitePool,
}

impl SqliteStore {
    /// Opens a database, creating it and its directory if need be.
    ///
    /// A file that is anything else, or that a newer agentfs wrote, is refused untouched.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let path = unblock(move || {
            // An absolute path cannot be mistaken for a `file:` URI or for `:memory:`.
            let made = std::path::absolute(&path).and_then(|path| {
                path.parent().map_or(Ok(()), std::fs::create_dir_all).map(|()| path)
            });
            made.map_err(|error| {
                let message = format!("the database's directory cannot be made: {}", error.kind());
                Error::new(ErrorKind::InvalidConfig, message)
                    .with_source(format!("{}: {error}", path.display()))
            })
        });
        let options = SqliteConnectOptions::new()
            .filename(path.await?)
            .create_if_missing(true)
            .busy_timeout(BUSY_TIMEOUT)
            .disable_statement_logging();

        let mut connection = options.connect().await.map_err(convert)?;
        let (started, mut ready) = (Instant::now(), set_up(&mut connection).await);
        // Changing the journal mode does not wait for other processes, as other statements do.
        while ready.as_ref().is_err_and(Error::is_retryable) && started.elapsed() < BUSY_TIMEOUT {
            tokio::time::sleep(Duration::from_millis(10)).await;
            ready = set_up(&mut connection).await;
        }
        ready?;

        let options = options.synchronous(SqliteSynchronous::Full).row_buffer_size(1024);
        let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
        // A reader is open before the first connection closes, or closing would fold the log in.
        let readers = pool(8).connect_with(options.clone()).await.map_err(convert)?;
        connection.close().await.map_err(convert)?;
        let pools = Pools { readers, writer: pool(1).connect_lazy_with(options) };
        let unscoped =
            StorageBackend::new(SqliteStorage { pools: pools.clone(), namespace: String::new() });
        Ok(Self { pools, settings: Settings::new(), unscoped })
    }

    /// Replaces the settings, for this store and the scopes made from it.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { unscoped: self.unscoped.with_settings(settings), settings, ..self }
    }

    /// The files of one namespace.
    pub fn scope(&self, namespace: impl IntoNamespace) -> Result<StorageBackend> {
        let namespace = namespace_key(&namespace.into_namespace()?);
        let storage = SqliteStorage { pools: self.pools.clone(), namespace };
        Ok(StorageBackend::new(storage).with_settings(self.settings))
    }

    /// Closes every connection. If no other process has the database open, it is then one file.
    pub async fn close(&self) {
        self.pools.writer.close().await;
        self.pools.readers.close().await;
    }
}

async fn set_up(connection: &mut SqliteConnection) -> Result<()> {
    if is_ours(connection).await? {
        return Ok(());
    }
    // Most files then fit in one page, which saves a write to the log for each of the others.
    connection
        .execute("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL")
        .await
        .map_err(convert)?;
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await.map_err(convert)?;
    if !is_ours(&mut transaction).await? {
        transaction.execute(include_str!("schema.sql")).await.map_err(convert)?;
    }
    transaction.commit().await.map_err(convert)
}

/// Whether the database has our schema, as opposed to being empty. Anything else is an error.
async fn is_ours(connection: &mut SqliteConnection) -> Result<bool> {
    let identify = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                    FROM pragma_application_id, pragma_user_version";
    match sqlx::query_as::<_, (i64, i64, i64)>(identify)
        .fetch_one(connection)
        .await
        .map_err(convert)?
    {
        (0, 0, 0) => Ok(false),
        (APPLICATION_ID, format, _) => rows::check_format(format, FORMAT).map(|()| true),
        _ => Err(not_ours()),
    }
}

fn not_ours() -> Error {
    Error::new(
        ErrorKind::Incompatible,
        "the file is not an agentfs database. It was left untouched",
    )
}

fn convert(error: sqlx::Error) -> Error {
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    // The low byte of an extended result code is the primary one.
    match code.map(|code| code & 0xff) {
        Some(5 | 6) => Error::new(ErrorKind::Unavailable, "the database is busy. Try again"),
        Some(8) => Error::new(ErrorKind::PermissionDenied, "the database is read-only"),
        Some(10) => Error::new(ErrorKind::Other, "the disk refused to read or write the database"),
        Some(11) => Error::new(ErrorKind::Incompatible, "the database is damaged"),
        Some(13) => Error::new(ErrorKind::NoSpace, "the disk is full"),
        Some(14) => Error::new(ErrorKind::InvalidConfig, "the database file cannot be opened"),
        Some(18) => Error::new(ErrorKind::TooLarge, "is larger than SQLite can store"),
        Some(26) => not_ours(),
        _ if matches!(error, sqlx::Error::PoolTimedOut) => {
            Error::new(ErrorKind::Unavailable, "the database is busy. Try again")
        }
        _ => Error::new(ErrorKind::Other, "the database failed"),
    }
    .with_source(error)
}
