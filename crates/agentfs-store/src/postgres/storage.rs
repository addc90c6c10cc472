use std::{sync::Arc, time::Duration};

use agentfs_core::{
    Download, Entry, Error, Precondition, Result, Tally, Version, VirtualPath, async_trait,
};
use agentfs_kit::{
    Ends, Features, Get, Page, Probe, Put, Scan, Signature, Storage, Swept, Transfer, micros,
};

use super::database::Database;
use crate::{
    index::{self, Thresholds},
    rows,
};

/// Each method is one statement, most of them a call of a function in `migrations`.
#[derive(Debug, Clone)]
pub(super) struct PostgresStorage {
    pub(super) database: Arc<Database>,
    pub(super) namespace: String,
    pub(super) timeout: Duration,
    pub(super) limits: Thresholds,
}

/// The version that the functions expect: NULL for any, and empty for no file. A version that
/// cannot be ours is sent as `never`, so that the condition fails.
fn expected(precondition: &Precondition) -> Option<&str> {
    match precondition {
        Precondition::Any => None,
        Precondition::Absent => Some(""),
        Precondition::Matches(version) if is_ours(version) => Some(version.as_str()),
        _ => Some("never"),
    }
}

/// A caller may make a version up, and Postgres cannot even be asked about one with a NUL.
fn is_ours(version: &Version) -> bool {
    !version.as_str().is_empty() && !version.as_str().contains('\0')
}

/// One field of each item, as an array for a function to take.
pub(super) fn column<'a, I, T>(items: &'a [I], field: impl Fn(&'a I) -> T) -> Vec<T> {
    items.iter().map(field).collect()
}

#[async_trait]
impl Storage for PostgresStorage {
    fn features(&self) -> Features {
        rows::features(self.database.traffic.scope(&self.namespace))
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        rows::only(self.get_many(std::slice::from_ref(get)).await?)
    }

    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let query = sqlx::query_as("SELECT * FROM agentfs_get($1, $2, $3)")
            .bind(&self.namespace)
            .bind(gets.iter().map(|get| get.path.as_str()).collect::<Vec<_>>())
            .bind(rows::max_bytes(gets));
        rows::downloads(self.database.fetch(query, self.timeout).await?, gets)
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        rows::only(self.put_many(std::slice::from_ref(put)).await?)
    }

    async fn put_many(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        let query = sqlx::query_as("SELECT * FROM agentfs_put($1, $2, $3, $4, $5, $6, $7, $8)")
            .bind(&self.namespace)
            .bind(column(puts, |put| put.path.as_str()))
            .bind(column(puts, |put| expected(&put.precondition)))
            .bind(column(puts, |put| put.version.as_str()))
            .bind(column(puts, |put| micros::from_time(put.time)))
            .bind(column(puts, |put| &put.bytes[..]))
            .bind(column(puts, |put| put.signature.as_ref().map(|_| i16::from(Signature::SCHEME))))
            .bind(column(puts, |put| put.signature.as_ref().map(Signature::as_bytes)));
        let outcomes: Vec<(String,)> = self.database.fetch(query, self.timeout).await?;
        let answers = puts.iter().zip(outcomes).map(|(put, (outcome,))| match &outcome[..] {
            "stored" => Ok(put.version.clone()),
            "directory" => Err(Error::is_a_directory(&put.path)),
            "parent" => Err(Error::parent_is_a_file(&put.path)),
            _ => Err(put.precondition.failure(&put.path)),
        });
        Ok(answers.collect())
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let query = sqlx::query_as("SELECT agentfs_delete($1, $2, $3)")
            .bind(&self.namespace)
            .bind(path.as_str())
            .bind(expected(precondition));
        let outcome: Vec<(String,)> = self.database.fetch(query, self.timeout).await?;
        match outcome.first().map(|(outcome,)| &outcome[..]) {
            Some("deleted") => Ok(true),
            Some("missing") => Ok(false),
            _ => Err(precondition.failure(path)),
        }
    }

    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        let range = Scan::new(dir.clone(), 0).range();
        let query = sqlx::query_as("SELECT agentfs_delete_range($1, $2, $3)")
            .bind(&self.namespace)
            .bind(range.start)
            .bind(range.end);
        let counts: Vec<(i64,)> = self.database.fetch(query, self.timeout).await?;
        index::erase_after_delete(self, dir).await;
        Ok(Swept::new(counts.iter().map(|(count,)| count.unsigned_abs()).sum(), true))
    }

    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        // Unnamed, so that it is planned for the tables as they are now.
        let query = sqlx::query_as(include_str!("delete_many.sql"))
            .bind(&self.namespace)
            .bind(rows::file_paths(entries).collect::<Vec<_>>())
            .persistent(false);
        let counts: Vec<(i64,)> = self.database.fetch(query, self.timeout).await?;
        Ok(counts.iter().map(|(count,)| count.unsigned_abs()).sum())
    }

    async fn transfer(&self, transfer: &Transfer) -> Result<Option<u64>> {
        if !self.database.server(self.timeout).await?.format.has_transfer_function() {
            return Ok(None);
        }
        let parents = transfer.parents();
        let query = sqlx::query_as("SELECT * FROM agentfs_transfer($1, $2, $3, $4, $5, $6, $7)")
            .bind(&self.namespace)
            .bind(column(&transfer.files, |file| file.from.path.as_str()))
            .bind(column(&transfer.files, |file| file.to.as_str()))
            .bind(column(&transfer.files, |file| file.version.as_str()))
            .bind(parents.iter().map(VirtualPath::as_str).collect::<Vec<_>>())
            .bind((!transfer.overwrite).then_some(transfer.destination.as_str()))
            .bind((!transfer.is_move).then(|| micros::from_time(transfer.time)));
        let outcomes: Vec<(i64, Option<String>, Option<String>)> =
            self.database.fetch(query, self.timeout).await?;
        match rows::only(outcomes.into_iter().map(Ok).collect())? {
            (_, Some(what), Some(path)) => Err(transfer.obstacle(&what, &path)),
            (files, ..) => Ok(Some(files.unsigned_abs())),
        }
    }

    async fn tally(&self, dir: &VirtualPath) -> Result<Option<Tally>> {
        let range = Scan::new(dir.clone(), 0).range();
        let count = "SELECT count(*), coalesce(sum(size), 0)::bigint FROM agentfs_files \
                     WHERE namespace = $1 AND path >= $2 AND path < $3 AND strpos(path, $4) = 0";
        let query = sqlx::query_as(count).bind(&self.namespace).bind(range.start).bind(range.end);
        let query = query.bind(rows::in_records()).persistent(false);
        Ok(self.database.fetch(query, self.timeout).await?.pop().map(rows::tally))
    }

    async fn ends(&self, path: &VirtualPath) -> Result<Option<Ends>> {
        if !self.database.server(self.timeout).await?.format.has_appends() {
            return Ok(None);
        }
        let query = sqlx::query_as("SELECT * FROM agentfs_ends($1, $2, $3, $4)")
            .bind(&self.namespace)
            .bind(path.as_str())
            .bind(Ends::BYTES as i32)
            .bind(i16::from(Signature::SCHEME));
        self.database.fetch(query, self.timeout).await?.pop().map(rows::ends).transpose()
    }

    async fn append(&self, put: &Put) -> Result<Version> {
        let query = sqlx::query_as("SELECT agentfs_append($1, $2, $3, $4, $5, $6, $7, $8)")
            .bind(&self.namespace)
            .bind(put.path.as_str())
            .bind(expected(&put.precondition))
            .bind(put.version.as_str())
            .bind(micros::from_time(put.time))
            .bind(&put.bytes[..])
            .bind(put.signature.as_ref().map(Signature::as_bytes))
            .bind(rows::APPEND_BLOCK);
        match self.database.fetch(query, self.timeout).await?[..] {
            [(true,)] => Ok(put.version.clone()),
            _ => Err(put.precondition.failure(&put.path)),
        }
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        index::page(self, scan, None).await
    }

    async fn candidates(&self, scan: &Scan, probe: &Probe) -> Result<Page> {
        index::page(self, scan, Some(probe)).await
    }

    async fn children(&self, scan: &Scan) -> Result<Page> {
        let range = scan.children_range();
        let query = sqlx::query_as("SELECT * FROM agentfs_children($1, $2, $3, $4, $5)")
            .bind(&self.namespace)
            .bind(scan.dir.dir_prefix())
            .bind(range.start)
            .bind(range.end)
            .bind(rows::count(scan.limit));
        rows::children(self.database.fetch(query, self.timeout).await?, scan)
    }
}
