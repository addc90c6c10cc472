//! Getting deleted rows out of the tables' files.
//!
//! A plain `VACUUM` only marks their room as free. `VACUUM FULL` writes a new file, but locks the
//! table against every other tenant meanwhile, so a large table is left to the operator.

use std::time::Duration;

use agentfs_core::Result;
use sqlx::{AssertSqlSafe, Executor};

use super::{database::Database, errors::before_commit};

/// A table of this size is locked for seconds, which is well within other calls' timeout.
const MAX_TABLE_BYTES: i64 = 256 << 20;
/// How often a table is tried that is in use.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(100);

const BEYOND_REACH: &str = "Postgres keeps erased bytes in its write-ahead log until that is reused, \
    and in its statistics, archives and backups. Rows that an open transaction could still see \
    stay until the next VACUUM FULL.";

struct Table {
    /// With its schema, and quoted.
    name: String,
    /// It changes when the table is rewritten.
    file: i64,
    may_be_rewritten: bool,
}

async fn tables(database: &Database, timeout: Duration) -> Result<Vec<Table>> {
    let query = sqlx::query_as(include_str!("tables.sql")).bind(MAX_TABLE_BYTES);
    let rows = database.fetch(query, timeout).await?.into_iter();
    Ok(rows.map(|(name, file, may_be_rewritten)| Table { name, file, may_be_rewritten }).collect())
}

fn names<'a>(tables: impl IntoIterator<Item = &'a Table>) -> String {
    Vec::from_iter(tables.into_iter().map(|table| &table.name[..])).join(", ")
}

/// Gives notes on what remains.
pub(super) async fn rewrite_tables(database: &Database, timeout: Duration) -> Result<Vec<String>> {
    let mut left = tables(database, timeout).await?;
    for attempt in 0..ATTEMPTS {
        let due = names(left.iter().filter(|table| table.may_be_rewritten));
        if due.is_empty() {
            break;
        }
        if attempt > 0 {
            tokio::time::sleep(PAUSE).await;
        }
        // Waiting for a lock would hold up every statement that came after ours.
        let vacuum = AssertSqlSafe(format!("VACUUM (FULL, ANALYZE, SKIP_LOCKED) {due}"));
        let (mut lease, _) = database.lease(timeout).await?;
        lease.connection()?.execute(vacuum).await.map_err(before_commit)?;
        lease.release();
        // A table that was skipped gets only a warning.
        let now = tables(database, timeout).await?;
        left.retain(|old| now.iter().any(|new| new.name == old.name && new.file == old.file));
    }
    let not_rewritten = (!left.is_empty()).then(|| {
        format!(
            "Erased bytes are still in the free space of tables that are large, in use or another \
             user's. As their owner, and when they may be locked, run: VACUUM (FULL, ANALYZE) {}",
            names(&left)
        )
    });
    Ok(not_rewritten.into_iter().chain([BEYOND_REACH.to_owned()]).collect())
}
