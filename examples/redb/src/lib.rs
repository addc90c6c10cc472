//! An agent's files in a [redb](https://www.redb.org) database.

use std::{path::PathBuf, sync::Arc};

use agentfs_core::{
    Bytes, Download, Entry, Error, ErrorKind, Precondition, Result, Version, VirtualPath,
    async_trait,
};
use agentfs_kit::{Features, Get, Page, Put, Scan, Storage, micros, unblock};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

/// A file's size, its version, and its time in microseconds.
type Row<'a> = (u64, &'a str, i64);

// The bytes are in a table of their own, so that a listing does not read them.
const ENTRIES: TableDefinition<&str, Row> = TableDefinition::new("entries");
const CONTENTS: TableDefinition<&str, &[u8]> = TableDefinition::new("contents");

/// One database, which only one process can have open.
#[derive(Debug, Clone)]
pub struct Redb(Arc<Database>);

type AnyError = Box<dyn std::error::Error + Send + Sync>;

impl Redb {
    /// Opens the database, and creates it if need be.
    pub async fn open(file: PathBuf) -> Result<Self> {
        let create = move || {
            let database = Database::create(file)?;
            let transaction = database.begin_write()?;
            transaction.open_table(ENTRIES)?;
            transaction.open_table(CONTENTS)?;
            transaction.commit()?;
            Ok(Self(Arc::new(database)))
        };
        unblock(|| create().map_err(for_the_model)).await
    }

    /// redb blocks, so it runs off the async runtime's threads.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, AnyError> + Send + 'static,
    ) -> Result<T> {
        let database = self.0.clone();
        unblock(move || work(&database).map_err(for_the_model)).await
    }
}

/// The driver's own message may name a host path, so only the log shows it.
fn for_the_model(error: AnyError) -> Error {
    match error.downcast() {
        Ok(ours) => *ours,
        Err(cause) => Error::new(ErrorKind::Other, "the database failed").with_source(cause),
    }
}

fn entry(path: VirtualPath, (size, version, time): Row) -> Entry {
    Entry::file(path, size, Version::new(version)).modified(micros::to_time(time))
}

#[async_trait]
impl Storage for Redb {
    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        let Get { path, max_bytes, .. } = get.clone();
        self.run(move |database| {
            let snapshot = database.begin_read()?;
            let Some(row) = snapshot.open_table(ENTRIES)?.get_owned(path.as_str())? else {
                return Ok(None);
            };
            let mut bytes = Bytes::new();
            if row.value().0 <= max_bytes
                && let Some(content) = snapshot.open_table(CONTENTS)?.get(path.as_str())?
            {
                bytes = Bytes::copy_from_slice(content.value());
            }
            Ok(Some(Download::new(entry(path, row.value()), bytes)))
        })
        .await
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        let Put { path, bytes, precondition, version, time, .. } = put.clone();
        self.run(move |database| {
            // If the precondition fails, the transaction is dropped, and nothing has changed.
            let transaction = database.begin_write()?;
            let row = (bytes.len() as u64, version.as_str(), micros::from_time(time));
            let mut entries = transaction.open_table(ENTRIES)?;
            let old = entries.insert(path.as_str(), row)?.map(|old| Version::new(old.value().1));
            drop(entries);
            precondition.check(&path, old.as_ref())?;
            transaction.open_table(CONTENTS)?.insert(path.as_str(), &bytes[..])?;
            transaction.commit()?;
            Ok(version)
        })
        .await
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let (path, precondition) = (path.clone(), precondition.clone());
        self.run(move |database| {
            let transaction = database.begin_write()?;
            let mut entries = transaction.open_table(ENTRIES)?;
            let old = entries.remove(path.as_str())?.map(|old| Version::new(old.value().1));
            drop(entries);
            let Some(old) = old else { return Ok(false) };
            precondition.check(&path, Some(&old))?;
            transaction.open_table(CONTENTS)?.remove(path.as_str())?;
            transaction.commit()?;
            Ok(true)
        })
        .await
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        let (range, limit) = (scan.range(), scan.limit.max(1));
        self.run(move |database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let mut entries = Vec::new();
            for found in table.range(&range.start[..]..&range.end[..])?.take(limit) {
                let (path, row) = found?;
                entries.push(entry(VirtualPath::parse_exact(path.value())?, row.value()));
            }
            let last = entries.last().filter(|_| entries.len() == limit);
            let next = last.map(|file| file.path.to_string());
            Ok(Page::new(entries, next))
        })
        .await
    }

    fn features(&self) -> Features {
        // The adapter would send 512 files at once, and here each waits for the disk.
        Features::new().sorted(true).batch_files(64)
    }
}
