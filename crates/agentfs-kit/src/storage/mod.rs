//! The small interface that a store implements to become a backend.

mod requests;
mod transfer;

use std::fmt;

use agentfs_core::{
    Download, Entry, Error, ErrorKind, Precondition, Result, Tally, Version, VirtualPath,
    async_trait,
};
use futures::{StreamExt, stream};

use crate::Probe;

pub use requests::{Ends, Fate, Features, Get, Page, Put, Scan, Swept};
pub use transfer::{Transfer, TransferredFile};

/// How many requests the default batch methods have in flight.
const CONCURRENCY: usize = 16;

/// A map from paths to bytes. [`StorageBackend`](crate::StorageBackend) makes it a whole backend.
///
/// Four methods are required. The rest have defaults built on those, for a store to override when
/// it can do better.
///
/// The adapter adds timeouts and retries, and relies on two kinds of error. Return
/// [`Unavailable`](agentfs_core::ErrorKind::Unavailable) when a request surely did not apply, and
/// [`OutcomeUnknown`](agentfs_core::ErrorKind::OutcomeUnknown) when it was sent and may have. For
/// throttling, return [`Error::busy`], which is waited out.
#[async_trait]
pub trait Storage: fmt::Debug + Send + Sync + 'static {
    /// Fetches a file, if there is one.
    async fn get(&self, get: &Get) -> Result<Option<Download>>;

    /// Checks the precondition and stores the file, as one atomic step.
    ///
    /// Returns the file's new version, which is [`Put::version`] unless the store makes its own.
    async fn put(&self, put: &Put) -> Result<Version>;

    /// Checks the precondition and deletes one file, as one atomic step.
    ///
    /// Returns `false`, whatever the precondition, if there is no such file.
    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool>;

    /// Lists one page of the files at any depth beneath a directory, in any order.
    async fn list(&self, scan: &Scan) -> Result<Page>;

    /// What the store does beyond the minimum.
    fn features(&self) -> Features {
        Features::new()
    }

    /// Describes a file, if there is one. The default is a `get` that asks for no bytes.
    async fn head(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        Ok(self.get(&Get::new(path.clone(), 0)).await?.map(|file| file.entry))
    }

    /// Whether there is anything beneath `path`.
    async fn is_dir(&self, path: &VirtualPath) -> Result<bool> {
        let mut scan = Scan::new(path.clone(), 1);
        loop {
            let page = self.list(&scan).await?;
            if !page.is_empty() || page.next.is_none() {
                return Ok(!page.is_empty());
            }
            scan.after = page.next;
        }
    }

    /// Lists the files and directories directly in `scan.dir`.
    ///
    /// Here `scan.after` is a [listed name](Entry::listed_name). The page must hold the first
    /// `scan.limit` children after it. It may hold others too, in any order, and has no `next`.
    async fn children(&self, scan: &Scan) -> Result<Page> {
        let mut children = Page::default();
        let mut whole = Scan::new(scan.dir.clone(), 1000);
        loop {
            let page = self.list(&whole).await?;
            children.skipped.extend(page.skipped.into_iter().filter(|it| it.path == scan.dir));
            for file in page.entries {
                children.push_child(scan, file);
            }
            whole.after = page.next;
            if whole.after.is_none() {
                return Ok(children);
            }
        }
    }

    /// Lists as [`list`](Self::list) does, less any files whose signature `probe` does not admit.
    async fn candidates(&self, scan: &Scan, probe: &Probe) -> Result<Page> {
        let _ = probe;
        self.list(scan).await
    }

    /// Fetches several files, and answers for each in order. It may fail as a whole instead.
    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let requests: Vec<_> = gets.iter().map(|get| self.get(get)).collect();
        Ok(stream::iter(requests).buffered(CONCURRENCY).collect().await)
    }

    /// Stores several files, and answers for each in order. It may fail as a whole instead.
    ///
    /// No path in the batch is another's, or beneath it, so the order of the writes is free.
    async fn put_many(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        let requests: Vec<_> = puts.iter().map(|put| self.put(put)).collect();
        Ok(stream::iter(requests).buffered(CONCURRENCY).collect().await)
    }

    /// Deletes some or all of the files beneath `dir`. It is called until it reports being done.
    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        let mut scan = Scan::new(dir.clone(), 256);
        loop {
            let page = self.list(&scan).await?;
            if page.entries.is_empty() && page.next.is_some() {
                scan.after = page.next;
                continue;
            }
            let mut files = 0;
            for file in &page.entries {
                files += u64::from(self.delete(&file.path, &Precondition::Any).await?);
            }
            return Ok(Swept::new(files, page.next.is_none()));
        }
    }

    /// Deletes what a listing gave, and nothing that has appeared since. Says how many files went.
    ///
    /// A directory comes after all that it holds. Delete it only if the store keeps such a thing,
    /// and it is empty. The default deletes one file after another.
    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        let mut files = 0;
        for file in entries.iter().filter(|entry| !entry.is_dir) {
            files += u64::from(self.delete(&file.path, &Precondition::Any).await?);
        }
        Ok(files)
    }

    /// Counts the files beneath `dir`, or gives `None` if that is no quicker than listing them.
    async fn tally(&self, dir: &VirtualPath) -> Result<Option<Tally>> {
        let _ = dir;
        Ok(None)
    }

    /// Describes a large file for [`append`](Self::append), or gives `None` to have the whole file
    /// read and written instead, as the default does.
    async fn ends(&self, path: &VirtualPath) -> Result<Option<Ends>> {
        let _ = path;
        Ok(None)
    }

    /// As [`put`](Self::put), but adds the bytes to the end of the file. The signature is that of
    /// the whole, and the precondition is the version that [`ends`](Self::ends) gave.
    async fn append(&self, put: &Put) -> Result<Version> {
        Err(Error::new(ErrorKind::Unsupported, "this storage cannot append").at(&put.path))
    }

    /// Checks the destination and moves or copies the files, as one atomic step. Says how many.
    ///
    /// With `None`, the default, nothing has changed, and the files go one by one instead.
    async fn transfer(&self, transfer: &Transfer) -> Result<Option<u64>> {
        let _ = transfer;
        Ok(None)
    }

    /// Copies one file inside the store, if `precondition` holds for `to`, and describes the copy.
    ///
    /// With `None`, the default, nothing has changed, and the file is read and written instead.
    async fn copy(
        &self,
        from: &Entry,
        to: &VirtualPath,
        precondition: &Precondition,
    ) -> Result<Option<Entry>> {
        let _ = (from, to, precondition);
        Ok(None)
    }

    /// What became of a write whose reply was lost.
    ///
    /// The default knows a write only while the file still has [`Put::version`]. A store that makes
    /// its own versions, or that remembers earlier writes, should override it.
    async fn fate(&self, put: &Put) -> Result<Fate> {
        let version = self.head(&put.path).await?.and_then(|file| file.version);
        Ok(version.filter(|version| *version == put.version).map_or(Fate::Unknown, Fate::Applied))
    }
}
