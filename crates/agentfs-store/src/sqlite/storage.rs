use std::sync::Arc;

use agentfs_core::{
    Download, Entry, Error, Precondition, Result, Tally, Version, VirtualPath, async_trait,
};
use agentfs_kit::{
    Ends, Features, Get, Page, Probe, Put, Scan, Signature, Storage, Swept, Transfer, micros,
};
use serde_json::{Value, json};
use sqlx::{Sqlite, SqliteConnection, SqlitePool, Transaction};

use super::{database::Database, errors::convert, transfer};
use crate::{
    index::{self, Thresholds},
    rows,
};

/// About what a file takes besides its content and its signature.
const ROW_BYTES: u64 = 512;

#[derive(Debug, Clone)]
pub(super) struct SqliteStorage {
    pub(super) database: Arc<Database>,
    pub(super) namespace: String,
    pub(super) limits: Thresholds,
}

impl SqliteStorage {
    pub(super) async fn readers(&self) -> Result<&SqlitePool> {
        Ok(&self.database.pools().await?.readers)
    }

    /// Begins a change that stores `puts`, if the disk has room for them.
    async fn begin(&self, puts: &[Put]) -> Result<Transaction<'static, Sqlite>> {
        self.begin_with_room(puts.iter().map(|put| put.bytes.len() as u64 + ROW_BYTES).sum()).await
    }

    pub(super) async fn begin_with_room(&self, bytes: u64) -> Result<Transaction<'static, Sqlite>> {
        let mut connection =
            self.database.pools().await?.writer.acquire().await.map_err(convert)?;
        if bytes > 0 {
            self.database.make_room(&mut connection, bytes).await?;
        }
        // It takes the write lock at once. Upgrading from a read would fail rather than wait.
        let immediate = sqlx::SqlSafeStr::into_sql_str("BEGIN IMMEDIATE");
        Transaction::begin(connection, Some(immediate)).await.map_err(convert)
    }

    async fn version(
        &self,
        connection: &mut SqliteConnection,
        path: &VirtualPath,
    ) -> Result<Option<Version>> {
        let found = self.inspect(connection, &[path]).await?.pop();
        Ok(found.and_then(|(version, ..)| version).map(Version::new))
    }

    /// For each path: the file's version, whether it is a directory, and whether a parent is a
    /// file.
    async fn inspect(
        &self,
        connection: &mut SqliteConnection,
        paths: &[&VirtualPath],
    ) -> Result<Vec<(Option<String>, bool, bool)>> {
        let with_parents = |path: &&VirtualPath| {
            json!([vec![(*path).clone()], path.ancestors().collect()].concat())
        };
        let query = sqlx::query_as(include_str!("inspect.sql"))
            .bind(&self.namespace)
            .bind(paths.iter().map(with_parents).collect::<Value>().to_string());
        query.fetch_all(connection).await.map_err(convert)
    }

    async fn insert(&self, connection: &mut SqliteConnection, puts: &[&Put]) -> Result<()> {
        // SQLite counts from 1, and takes any part of an empty blob to be NULL.
        let mut blob = Vec::with_capacity(puts.iter().map(|put| put.bytes.len() * 9 / 8).sum());
        blob.push(0);
        let mut add = |bytes: &[u8]| {
            blob.extend_from_slice(bytes);
            (blob.len() - bytes.len() + 1, bytes.len())
        };
        let mut describe = |put: &&Put| {
            let (start, length) = add(&put.bytes);
            let signature = put.signature.as_ref().map(|it| add(it.as_bytes()));
            let (signature_start, signature_length) = signature.unzip();
            json!([
                put.path,
                put.version,
                micros::from_time(put.time),
                start,
                length,
                signature_start,
                signature_length
            ])
        };
        let files = puts.iter().map(&mut describe).collect::<Value>().to_string();
        let query = sqlx::query(include_str!("put.sql"))
            .bind(&self.namespace)
            .bind(files)
            .bind(blob)
            .bind(Signature::SCHEME);
        query.execute(connection).await.map(drop).map_err(convert)
    }

    async fn delete_range(
        &self,
        connection: &mut SqliteConnection,
        low: &str,
        high: &str,
    ) -> Result<u64> {
        let deleted =
            sqlx::query("DELETE FROM files WHERE namespace = ?1 AND path >= ?2 AND path < ?3")
                .bind(&self.namespace)
                .bind(low)
                .bind(high)
                .execute(connection);
        Ok(deleted.await.map_err(convert)?.rows_affected())
    }
}

#[async_trait]
impl Storage for SqliteStorage {
    fn features(&self) -> Features {
        rows::features(self.database.traffic.scope(&self.namespace))
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        rows::only(self.get_many(std::slice::from_ref(get)).await?)
    }

    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let found = sqlx::query_as(include_str!("get.sql"))
            .bind(&self.namespace)
            .bind(gets.iter().map(|get| get.path.as_str()).collect::<Value>().to_string())
            .bind(rows::max_bytes(gets))
            .fetch_all(self.readers().await?);
        rows::downloads(found.await.map_err(convert)?, gets)
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        rows::only(self.put_many(std::slice::from_ref(put)).await?)
    }

    async fn put_many(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        let mut transaction = self.begin(puts).await?;
        let found = self
            .inspect(&mut transaction, &Vec::from_iter(puts.iter().map(|put| &put.path)))
            .await?;
        let answer =
            |(put, (version, is_dir, under_file)): (&Put, (Option<String>, bool, bool))| {
                put.precondition.check(&put.path, version.map(Version::new).as_ref())?;
                if is_dir {
                    return Err(Error::is_a_directory(&put.path));
                }
                if under_file {
                    return Err(Error::parent_is_a_file(&put.path));
                }
                Ok(put.version.clone())
            };
        let answers: Vec<_> = puts.iter().zip(found).map(answer).collect();
        let allowed: Vec<_> = puts
            .iter()
            .zip(&answers)
            .filter(|(_, answer)| answer.is_ok())
            .map(|(put, _)| put)
            .collect();
        self.insert(&mut transaction, &allowed).await?;
        transaction.commit().await.map_err(convert)?;
        Ok(answers)
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let mut transaction = self.begin(&[]).await?;
        let Some(version) = self.version(&mut transaction, path).await? else { return Ok(false) };
        precondition.check(path, Some(&version))?;
        // A path has no control character, so this range holds only the path itself.
        self.delete_range(&mut transaction, path.as_str(), &format!("{path}\u{1}")).await?;
        transaction.commit().await.map_err(convert)?;
        Ok(true)
    }

    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        let range = Scan::new(dir.clone(), 0).range();
        let mut transaction = self.begin(&[]).await?;
        let files = self.delete_range(&mut transaction, &range.start, &range.end).await?;
        transaction.commit().await.map_err(convert)?;
        index::erase_after_delete(self, dir).await;
        Ok(Swept::new(files, true))
    }

    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        let delete =
            "DELETE FROM files WHERE namespace = ?1 AND path IN (SELECT value FROM json_each(?2))";
        let paths = rows::file_paths(entries).collect::<Value>().to_string();
        let mut transaction = self.begin(&[]).await?;
        let deleted =
            sqlx::query(delete).bind(&self.namespace).bind(paths).execute(&mut *transaction);
        let files = deleted.await.map_err(convert)?.rows_affected();
        transaction.commit().await.map_err(convert)?;
        Ok(files)
    }

    async fn transfer(&self, request: &Transfer) -> Result<Option<u64>> {
        let contents = if request.is_move { 0 } else { request.bytes() };
        let mut transaction =
            self.begin_with_room(contents + request.files.len() as u64 * ROW_BYTES).await?;
        let files = transfer::run(&mut transaction, &self.namespace, request).await?;
        transaction.commit().await.map_err(convert)?;
        Ok(Some(files))
    }

    async fn tally(&self, dir: &VirtualPath) -> Result<Option<Tally>> {
        let range = Scan::new(dir.clone(), 0).range();
        let count = "SELECT count(*), coalesce(sum(size), 0) FROM files \
                     WHERE namespace = ?1 AND path >= ?2 AND path < ?3 AND instr(path, ?4) = 0";
        let query = sqlx::query_as(count).bind(&self.namespace).bind(range.start).bind(range.end);
        let query = query.bind(rows::in_records());
        Ok(Some(rows::tally(query.fetch_one(self.readers().await?).await.map_err(convert)?)))
    }

    async fn ends(&self, path: &VirtualPath) -> Result<Option<Ends>> {
        let pools = self.database.pools().await?;
        if !pools.format.has_appends() {
            return Ok(None);
        }
        let found = sqlx::query_as(include_str!("ends.sql"))
            .bind(&self.namespace)
            .bind(path.as_str())
            .bind(rows::count(Ends::BYTES))
            .bind(Signature::SCHEME)
            .fetch_optional(&pools.readers);
        found.await.map_err(convert)?.map(rows::ends).transpose()
    }

    async fn append(&self, put: &Put) -> Result<Version> {
        let mut transaction = self.begin(std::slice::from_ref(put)).await?;
        let version = self.version(&mut transaction, &put.path).await?;
        put.precondition.check(&put.path, version.as_ref())?;
        let append = sqlx::query(include_str!("append.sql"))
            .bind(&self.namespace)
            .bind(put.path.as_str())
            .bind(&put.bytes[..])
            .bind(rows::APPEND_BLOCK)
            .bind(put.version.as_str())
            .bind(micros::from_time(put.time))
            .bind(put.signature.as_ref().map(Signature::as_bytes));
        append.execute(&mut *transaction).await.map_err(convert)?;
        transaction.commit().await.map_err(convert)?;
        Ok(put.version.clone())
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        index::page(self, scan, None).await
    }

    async fn candidates(&self, scan: &Scan, probe: &Probe) -> Result<Page> {
        index::page(self, scan, Some(probe)).await
    }

    async fn children(&self, scan: &Scan) -> Result<Page> {
        let range = scan.children_range();
        let found = sqlx::query_as(include_str!("children.sql"))
            .bind(&self.namespace)
            .bind(scan.dir.dir_prefix())
            .bind(range.start)
            .bind(range.end)
            .bind(rows::count(scan.limit))
            .fetch_all(self.readers().await?);
        rows::children(found.await.map_err(convert)?, scan)
    }
}
