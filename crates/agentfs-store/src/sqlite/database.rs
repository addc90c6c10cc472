//! Opening the file, and keeping its disk from filling so far that nothing can be deleted.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::{Traffic, private, unblock};
use parking_lot::Mutex;
use sqlx::{
    ConnectOptions, Connection, Executor, SqliteConnection, SqlitePool,
    sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::sync::OnceCell;

use super::errors::{convert, full, not_ours};
use crate::{
    index::Schedule,
    migration::{Format, Migrate, migrate},
};

/// Marks a database file as ours. It is "agfs" in ASCII.
const APPLICATION_ID: i64 = 0x6167_6673;
/// Several attempts must fit in the adapter's timeout.
const BUSY_TIMEOUT: Duration = Duration::from_secs(7);
/// The log is folded into the database when it has 256 pages of 16 KiB, and is then cut back to
/// that size. SQLite's default would let it reach 16 MB, and never shrink it.
const LOG_PAGES: &str = "256";
const LOG_BYTES: u64 = 4 << 20;
/// Left free by every write, for the log of a delete and for opening the database again.
const SPARE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Database {
    path: PathBuf,
    pools: OnceCell<Pools>,
    pub(super) traffic: Traffic,
    pub(super) schedule: Schedule,
}

#[derive(Debug)]
pub(super) struct Pools {
    pub(super) readers: SqlitePool,
    /// One connection, so that this process's writers queue here rather than poll the file's lock.
    pub(super) writer: SqlitePool,
    pub(super) format: Format,
    file: Option<FileId>,
}

/// A device and an inode.
type FileId = (u64, u64);

impl Database {
    pub(super) fn new(path: &Path) -> Result<Self> {
        // An absolute path cannot be mistaken for a `file:` URI or for `:memory:`.
        let path = std::path::absolute(path).map_err(|error| no_directory(path, &error))?;
        Ok(Self {
            path,
            pools: OnceCell::new(),
            traffic: Traffic::new(),
            schedule: Schedule::new(),
        })
    }

    pub(super) async fn pools(&self) -> Result<&Pools> {
        self.pools.get_or_try_init(|| open(self.path.clone())).await
    }

    pub(super) async fn close(&self) {
        if let Some(pools) = self.pools.get() {
            pools.writer.close().await;
            pools.readers.close().await;
        }
    }

    /// Fails unless the path still leads to the open file, and `bytes` more would leave room on the
    /// disk. SQLite would go on committing to a file that has been deleted.
    ///
    /// A write goes to the log first, and later into the database. If it fitted only in the log,
    /// the log could never be emptied, and every later change would fail, a delete too.
    pub(super) async fn make_room(
        &self,
        connection: &mut SqliteConnection,
        bytes: u64,
    ) -> Result<()> {
        let needed = bytes + bytes / 8 + SPARE_BYTES;
        let path = self.path.clone();
        let (file, free) = unblock(move || Ok((file_id(&path), free_bytes(&path)))).await?;
        if file != self.pools().await?.file {
            let message = "the database file was deleted or replaced, so nothing was stored. \
                           Restart agentfs";
            return Err(Error::new(ErrorKind::InvalidConfig, message));
        }
        if free.is_none_or(|free| free >= 2 * (needed + LOG_BYTES)) {
            return Ok(());
        }
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").await.map_err(convert)?;
        let unused =
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
        let unused: u64 =
            sqlx::query_scalar(unused).fetch_one(connection).await.map_err(convert)?;
        let growth = (bytes + bytes / 8).saturating_sub(unused);
        // A write into pages that a delete has freed takes nothing from the disk for good.
        let needed = if growth == 0 { needed - SPARE_BYTES / 2 } else { needed + growth };
        if self.free_bytes().await? >= needed { Ok(()) } else { Err(full()) }
    }

    async fn free_bytes(&self) -> Result<u64> {
        let path = self.path.clone();
        unblock(move || Ok(free_bytes(&path).unwrap_or(u64::MAX))).await
    }
}

/// It does not open the file, since closing it again would release SQLite's locks.
#[cfg(unix)]
fn file_id(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Windows does not let an open database be deleted.
#[cfg(not(unix))]
fn file_id(_: &Path) -> Option<FileId> {
    None
}

/// Some file systems do not say, and report no blocks at all.
#[cfg(unix)]
fn free_bytes(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> Option<u64> {
    None
}

fn no_directory(path: &Path, error: &io::Error) -> Error {
    let message = format!("the database's directory cannot be made: {}", error.kind());
    let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let kind = if is_full { ErrorKind::NoSpace } else { ErrorKind::InvalidConfig };
    Error::new(kind, message).with_source(format!("{}: {error}", path.display()))
}

/// Makes the file and its directories, where they are missing, for this user alone. SQLite would
/// let anyone read a new database, and gives the `-wal` and `-shm` files the database's mode.
fn create_privately(path: &Path) -> Result<()> {
    /// Closing a file releases every lock that the process has on it. So no other store of this
    /// process may get as far as connecting while we have the new file open.
    static CREATING: Mutex<()> = Mutex::new(());

    if let Some(dir) = path.parent() {
        private::create_dir(dir).map_err(|error| no_directory(path, &error))?;
    }
    let _creating = CREATING.lock();
    if !path.exists() {
        // If this fails then so will SQLite, which says why.
        let _ = private::file_options().create(true).append(true).open(path);
    }
    Ok(())
}

async fn open(path: PathBuf) -> Result<Pools> {
    let options = SqliteConnectOptions::new()
        .filename(&path)
        .create_if_missing(true)
        .busy_timeout(BUSY_TIMEOUT)
        // On macOS a plain sync leaves the bytes in the drive's cache.
        .pragma("fullfsync", "ON")
        .disable_statement_logging();
    let new = path.clone();
    unblock(move || create_privately(&new)).await?;

    let mut connection = options.connect().await.map_err(convert)?;
    let started = Instant::now();
    let mut format = migrate(&mut connection).await;
    // Changing the journal mode does not wait for other processes, as other statements do.
    while format.as_ref().is_err_and(Error::is_retryable) && started.elapsed() < BUSY_TIMEOUT {
        tokio::time::sleep(Duration::from_millis(10)).await;
        format = migrate(&mut connection).await;
    }
    let format = format?;

    let options = options
        .synchronous(SqliteSynchronous::Full)
        .pragma("wal_autocheckpoint", LOG_PAGES)
        .pragma("journal_size_limit", LOG_BYTES.to_string())
        .row_buffer_size(1024);
    let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
    // A reader is open before the first connection closes, or closing would fold the log in.
    let readers = pool(8).connect_with(options.clone()).await.map_err(convert)?;
    connection.close().await.map_err(convert)?;
    let file = unblock(move || Ok(file_id(&path))).await?;
    Ok(Pools { readers, writer: pool(1).connect_lazy_with(options), format, file })
}

impl Migrate for SqliteConnection {
    const SCRIPTS: &[&str] = &[
        include_str!("migrations/1.sql"),
        include_str!("migrations/2.sql"),
        include_str!("migrations/3.sql"),
    ];

    async fn format(&mut self) -> Result<Format> {
        let identify = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                        FROM pragma_application_id, pragma_user_version";
        match sqlx::query_as::<_, (i64, i64, i64)>(identify)
            .fetch_one(self)
            .await
            .map_err(convert)?
        {
            (0, 0, 0) => Ok(Format(0)),
            (APPLICATION_ID, format @ 1.., _) => Ok(Format(format)),
            _ => Err(not_ours()),
        }
    }

    async fn begin(&mut self) -> Result<()> {
        // Most files fit in a page of this size, which saves a write to the log for each of the
        // others. Neither pragma changes a database that already has its tables.
        self.run("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE").await
    }

    async fn run(&mut self, script: &'static str) -> Result<()> {
        self.execute(script).await.map(drop).map_err(convert)
    }
}
