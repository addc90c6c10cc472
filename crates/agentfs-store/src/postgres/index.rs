//! Postgres's side of searching, and of the index.
//!
//! What a search runs is in functions. The rest is rare, so it is unnamed and planned each time.

use std::{ops::Range, time::Duration};

use agentfs_core::Result;
use agentfs_kit::{Probe, Scan, Signature};

use super::storage::{PostgresStorage, column};
use crate::{
    index::{Built, ChangedPath, Schedule, Segment, SegmentRow, Tables, Thresholds},
    rows::{self, EntryRow},
};

/// The transactions that may be changing files now, among those in $1 unless that is NULL.
const WRITERS: &str = "
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = 'agentfs_files'::regclass AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND ($1::text[] IS NULL OR virtualtransaction = ANY ($1))";

impl PostgresStorage {
    /// Scans with `agentfs_scan`, which databases of every format have.
    async fn scan_one_range(
        &self,
        range: &Range<String>,
        scan: &Scan,
        probe: Option<&Probe>,
    ) -> Result<Vec<EntryRow>> {
        // The function has a fixed number of tests, so the hashes are repeated to fill them.
        let hashes = probe.map(Probe::hashes).unwrap_or_default().iter().cycle();
        let hashes = hashes.take(Probe::MAX_HASHES).map(|hash| hash.cast_signed());
        let query = sqlx::query_as("SELECT * FROM agentfs_scan($1, $2, $3, $4, $5, $6, $7)")
            .bind(&self.namespace)
            .bind(&range.start)
            .bind(&range.end)
            .bind(rows::count(scan.limit))
            .bind(&scan.containing)
            .bind(probe.map(|_| i16::from(Signature::SCHEME)))
            .bind(hashes.collect::<Vec<_>>());
        self.database.fetch(query, self.timeout).await
    }

    /// A writer that looked for the index just before it began has noted nothing. Waiting for those
    /// under way, as `CREATE INDEX CONCURRENTLY` does, holds none of them up.
    async fn wait_for_writers(&self) -> Result<()> {
        let mut awaited: Option<Vec<String>> = None;
        loop {
            let query = sqlx::query_as(WRITERS).bind(&awaited).persistent(false);
            let writers: Vec<(String,)> = self.database.fetch(query, self.timeout).await?;
            if writers.is_empty() {
                return Ok(());
            }
            awaited = Some(writers.into_iter().map(|(writer,)| writer).collect());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Tables for PostgresStorage {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn limits(&self) -> Thresholds {
        self.limits
    }

    fn schedule(&self) -> &Schedule {
        &self.database.schedule
    }

    async fn has_tables(&self) -> Result<bool> {
        Ok(self.database.server(self.timeout).await?.format.has_index())
    }

    async fn scan(
        &self,
        ranges: &[Range<String>],
        scan: &Scan,
        probe: Option<&Probe>,
    ) -> Result<Vec<EntryRow>> {
        let alternatives = probe.map(Probe::alternatives).unwrap_or_default();
        if let [range] = ranges
            && (alternatives.len() <= 1 || !self.has_tables().await?)
        {
            return self.scan_one_range(range, scan, probe).await;
        }
        let mut numbered = Vec::new();
        for (number, hashes) in (0_i32..).zip(alternatives) {
            numbered.extend(hashes.iter().map(|hash| (hash.cast_signed(), number)));
        }
        let query = sqlx::query_as("SELECT * FROM agentfs_search($1, $2, $3, $4, $5, $6, $7, $8)")
            .bind(&self.namespace)
            .bind(column(ranges, |range| &range.start[..]))
            .bind(column(ranges, |range| &range.end[..]))
            .bind(rows::count(scan.limit))
            .bind(&scan.containing)
            .bind(probe.map(|_| i16::from(Signature::SCHEME)))
            .bind(column(&numbered, |(hash, _)| *hash))
            .bind(column(&numbered, |(_, number)| *number));
        self.database.fetch(query, self.timeout).await
    }

    async fn segments(
        &self,
        paths: &Range<String>,
        most: usize,
        most_changes: usize,
    ) -> Result<Vec<SegmentRow>> {
        let query = sqlx::query_as("SELECT * FROM agentfs_find_segments($1, $2, $3, $4, $5)")
            .bind(&self.namespace)
            .bind(&paths.start)
            .bind(&paths.end)
            .bind(rows::count(most))
            .bind(rows::count(most_changes));
        self.database.fetch(query, self.timeout).await
    }

    async fn parts(&self, keys: &[i64]) -> Result<Vec<(i64, Vec<u8>)>> {
        let query = sqlx::query_as("SELECT * FROM agentfs_get_parts($1)").bind(keys);
        self.database.fetch(query, self.timeout).await
    }

    async fn count(&self, paths: &Range<String>, most: usize) -> Result<i64> {
        let count = "SELECT count(*) FROM (SELECT FROM agentfs_files \
                     WHERE namespace = $1 AND path >= $2 AND path < $3 ORDER BY path LIMIT $4) AS f";
        let query = sqlx::query_as(count)
            .bind(&self.namespace)
            .bind(&paths.start)
            .bind(&paths.end)
            .bind(rows::count(most));
        let counts: Vec<(i64,)> =
            self.database.fetch(query.persistent(false), self.timeout).await?;
        Ok(counts.iter().map(|(count,)| count).sum())
    }

    /// Every index has a segment that ends at `0`, so a second one conflicts.
    async fn begin_index(&self) -> Result<()> {
        let begin = "INSERT INTO agentfs_segments (namespace, low, high) \
                     SELECT $1, '/', '0' FROM agentfs_lock_index($1) ON CONFLICT DO NOTHING";
        let query = sqlx::query_as::<_, ()>(begin).bind(&self.namespace).persistent(false);
        self.database.fetch(query, self.timeout).await.map(drop)
    }

    async fn claim(&self, id: i64, now: i64, expired: i64) -> Result<bool> {
        let claim =
            "UPDATE agentfs_segments SET claimed = $2 WHERE id = $1 AND claimed <= $3 RETURNING id";
        let query = sqlx::query_as::<_, (i64,)>(claim).bind(id).bind(now).bind(expired);
        Ok(!self.database.fetch(query.persistent(false), self.timeout).await?.is_empty())
    }

    async fn changes(&self, paths: &Range<String>, most: usize) -> Result<Vec<ChangedPath>> {
        self.wait_for_writers().await?;
        let changes = "SELECT path, times FROM agentfs_changes \
                       WHERE namespace = $1 AND path >= $2 AND path < $3 ORDER BY path LIMIT $4";
        let query = sqlx::query_as(changes)
            .bind(&self.namespace)
            .bind(&paths.start)
            .bind(&paths.end)
            .bind(rows::count(most));
        self.database.fetch(query.persistent(false), self.timeout).await
    }

    async fn replace(&self, old: &Segment, new: Built, settled: &[ChangedPath]) -> Result<()> {
        let replace = "SELECT agentfs_replace_segment($1, $2, $3, $4, $5, $6, $7, $8)";
        let query = sqlx::query_as::<_, (bool,)>(replace)
            .bind(&self.namespace)
            .bind(old.id)
            .bind(new.high)
            .bind(rows::count(new.blocks))
            .bind(rows::count(new.files))
            .bind(new.parts)
            .bind(column(settled, |(path, _)| &path[..]))
            .bind(column(settled, |(_, times)| *times));
        self.database.fetch(query, self.timeout).await.map(drop)
    }

    async fn drop_index(&self) -> Result<()> {
        let query = sqlx::query_as::<_, (bool,)>("SELECT agentfs_drop_index($1)");
        self.database.fetch(query.bind(&self.namespace), self.timeout).await.map(drop)
    }
}
