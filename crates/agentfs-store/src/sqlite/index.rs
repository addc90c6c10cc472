//! SQLite's side of searching, and of the index.

use std::ops::Range;

use agentfs_core::Result;
use agentfs_kit::{Probe, Scan, Signature};
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use super::{errors::convert, storage::SqliteStorage};
use crate::{
    index::{
        Built, ChangedPath, PARTS_PER_SEGMENT, Schedule, Segment, SegmentRow, Tables, Thresholds,
    },
    rows::{self, EntryRow},
};

const SEGMENTS: &str = "
    SELECT id, low, high, blocks, files, (
      SELECT group_concat(path, char(10)) FROM (
        SELECT path FROM changes WHERE namespace = ?1 AND path >= low AND path < high LIMIT ?5
      )
    )
    FROM segments WHERE namespace = ?1 AND high > ?2 AND low < ?3 ORDER BY high LIMIT ?4";
/// ?2 is a JSON array of each part's start and length in ?3.
const ADD_PARTS: &str = "
    INSERT INTO segment_parts SELECT ?1 + key, substr(?3, value ->> 0, value ->> 1) FROM json_each(?2)";
const SETTLE: &str = "
    DELETE FROM changes
    WHERE namespace = ?1 AND (path, times) IN (SELECT value ->> 0, value ->> 1 FROM json_each(?2))";

/// The condition under which `probe` admits a signature. It is made of numbers alone.
///
/// SQLite cannot read a bit of a blob. So it looks for the hash's byte among the 128 values in which
/// that bit is set, and those are the parameters ?6 to ?13.
fn admitted(probe: &Probe) -> String {
    let has = |hash: &u32| {
        let values = 6 + (hash & 7);
        let byte = hash >> 3;
        format!(
            "instr(?{values}, substr(signature, ({byte} & (length(signature) - 1)) + 1, 1)) AND "
        )
    };
    let has_all = |hashes: &[u32]| String::from_iter(hashes.iter().map(has)) + "TRUE";
    let any = Vec::from_iter(probe.alternatives().iter().map(|it| has_all(it))).join(" OR ");
    match probe.alternatives() {
        [_] => any,
        // What they have in common rules most files out, and is tested once.
        _ => format!("{} AND ({any})", has_all(probe.hashes())),
    }
}

impl Tables for SqliteStorage {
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
        Ok(self.database.pools().await?.format.has_index())
    }

    async fn scan(
        &self,
        ranges: &[Range<String>],
        scan: &Scan,
        probe: Option<&Probe>,
    ) -> Result<Vec<EntryRow>> {
        let admitted = probe.map_or_else(|| "TRUE".to_owned(), admitted);
        let sql = include_str!("scan.sql").replace("{admitted}", &admitted);
        let ranges = ranges.iter().map(|range| json!([range.start, range.end]));
        let mut query = sqlx::query_as(AssertSqlSafe(sql))
            .persistent(probe.is_none())
            .bind(&self.namespace)
            .bind(ranges.collect::<Value>().to_string())
            .bind(rows::count(scan.limit))
            .bind(&scan.containing)
            .bind(probe.map(|_| Signature::SCHEME));
        if probe.is_some() {
            // These are the parameters ?6 to ?13, which `admitted` explains.
            for bit in 0..8 {
                query =
                    query.bind(Vec::from_iter((0..=u8::MAX).filter(|byte| byte >> bit & 1 == 1)));
            }
        }
        query.fetch_all(self.readers().await?).await.map_err(convert)
    }

    async fn segments(
        &self,
        paths: &Range<String>,
        most: usize,
        most_changes: usize,
    ) -> Result<Vec<SegmentRow>> {
        let query = sqlx::query_as(SEGMENTS)
            .bind(&self.namespace)
            .bind(&paths.start)
            .bind(&paths.end)
            .bind(rows::count(most))
            .bind(rows::count(most_changes));
        query.fetch_all(self.readers().await?).await.map_err(convert)
    }

    async fn parts(&self, keys: &[i64]) -> Result<Vec<(i64, Vec<u8>)>> {
        let parts =
            "SELECT p.key, p.bytes FROM json_each(?1) CROSS JOIN segment_parts p ON p.key = value";
        let query = sqlx::query_as(parts).bind(json!(keys).to_string());
        query.fetch_all(self.readers().await?).await.map_err(convert)
    }

    async fn count(&self, paths: &Range<String>, most: usize) -> Result<i64> {
        let count = "SELECT count(*) FROM \
                     (SELECT 1 FROM files WHERE namespace = ?1 AND path >= ?2 AND path < ?3 LIMIT ?4)";
        let query = sqlx::query_scalar(count)
            .bind(&self.namespace)
            .bind(&paths.start)
            .bind(&paths.end)
            .bind(rows::count(most));
        query.fetch_one(self.readers().await?).await.map_err(convert)
    }

    async fn begin_index(&self) -> Result<()> {
        let begin = "INSERT INTO segments (namespace, low, high) VALUES (?1, '/', '0') \
                     ON CONFLICT DO NOTHING";
        let query = sqlx::query(begin).bind(&self.namespace);
        query.execute(&self.database.pools().await?.writer).await.map(drop).map_err(convert)
    }

    async fn claim(&self, id: i64, now: i64, expired: i64) -> Result<bool> {
        let claim = "UPDATE segments SET claimed = ?2 WHERE id = ?1 AND claimed <= ?3";
        let query = sqlx::query(claim).bind(id).bind(now).bind(expired);
        let claimed = query.execute(&self.database.pools().await?.writer).await.map_err(convert)?;
        Ok(claimed.rows_affected() > 0)
    }

    /// There is one writer at a time, so none can have begun before the index did and end after it.
    async fn changes(&self, paths: &Range<String>, most: usize) -> Result<Vec<ChangedPath>> {
        let changes = "SELECT path, times FROM changes \
                       WHERE namespace = ?1 AND path >= ?2 AND path < ?3 ORDER BY path LIMIT ?4";
        let query = sqlx::query_as(changes)
            .bind(&self.namespace)
            .bind(&paths.start)
            .bind(&paths.end)
            .bind(rows::count(most));
        query.fetch_all(self.readers().await?).await.map_err(convert)
    }

    async fn replace(&self, old: &Segment, new: Built, settled: &[ChangedPath]) -> Result<()> {
        let mut blob = Vec::new();
        let mut places = Vec::new();
        for part in &new.parts {
            // SQLite counts from 1.
            places.push([blob.len() + 1, part.len()]);
            blob.extend_from_slice(part);
        }
        let mut transaction = self.begin_with_room(blob.len() as u64).await?;
        let delete = sqlx::query("DELETE FROM segments WHERE id = ?1").bind(old.id);
        if delete.execute(&mut *transaction).await.map_err(convert)?.rows_affected() == 0 {
            return Ok(());
        }
        let add = "INSERT INTO segments (namespace, low, high, blocks, files) VALUES (?1, ?2, ?3, ?4, ?5)";
        let add = |low: &str, high: &str, blocks: Option<usize>, files: usize| {
            let query = sqlx::query(add).bind(&self.namespace).bind(low).bind(high);
            query.bind(blocks.map(rows::count)).bind(rows::count(files))
        };
        let built = add(&old.paths.start, &new.high, Some(new.blocks), new.files);
        let id = built.execute(&mut *transaction).await.map_err(convert)?.last_insert_rowid();
        let mut statements = vec![
            sqlx::query(ADD_PARTS)
                .bind(id * PARTS_PER_SEGMENT)
                .bind(json!(places).to_string())
                .bind(blob),
            sqlx::query(SETTLE).bind(&self.namespace).bind(json!(settled).to_string()),
        ];
        if new.high < old.paths.end {
            statements.push(add(&new.high, &old.paths.end, None, 0));
        }
        for statement in statements {
            statement.execute(&mut *transaction).await.map_err(convert)?;
        }
        transaction.commit().await.map_err(convert)
    }

    async fn drop_index(&self) -> Result<()> {
        let delete =
            "DELETE FROM segments WHERE namespace = ?1; DELETE FROM changes WHERE namespace = ?1";
        let mut transaction = self.begin_with_room(0).await?;
        sqlx::query(delete)
            .bind(&self.namespace)
            .execute(&mut *transaction)
            .await
            .map_err(convert)?;
        transaction.commit().await.map_err(convert)
    }
}
