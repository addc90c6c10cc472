//! Leaving nothing in the database's files but the rows that exist.
//!
//! `secure_delete` would not do: it slows every write, and misses what was freed while it was off.

use std::time::Duration;

use agentfs_core::{Error, ErrorKind, Result};
use sqlx::{Executor, SqliteConnection};

use super::{database::Database, errors::convert};

/// How often the log is tried. Each try waits for other processes for as long as any statement does.
const ATTEMPTS: u32 = 2;

/// Builds the database anew from its rows. Other writers wait meanwhile, and readers do not.
pub(super) async fn rewrite(database: &Database) -> Result<()> {
    let mut connection = database.pools().await?.writer.acquire().await.map_err(convert)?;
    let rebuilt = connection.execute("VACUUM").await.map_err(convert);
    // Even after a failure, since the log may by then have filled the disk.
    let emptied = empty_log(&mut connection).await;
    rebuilt.and(emptied)
}

/// The new pages are in the log. Only this puts them over the old ones, and cuts both files short.
async fn empty_log(connection: &mut SqliteConnection) -> Result<()> {
    for _ in 0..ATTEMPTS {
        let checkpoint = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)");
        let is_blocked: bool = checkpoint.fetch_one(&mut *connection).await.map_err(convert)?;
        if !is_blocked {
            return Ok(());
        }
        // Another process's checkpoint is the one obstacle that SQLite does not wait for.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let message = "another program keeps a transaction open on the database";
    Err(Error::new(ErrorKind::Unavailable, message))
}
