use std::{fmt, sync::Arc};

use agentfs_core::{
    Bytes, Capabilities, Capability, Download, Entry, Error, ErrorKind, Precondition, Result,
    Skipped, Version, VirtualPath, async_trait,
};
use agentfs_kit::{Fate, Features, Get, Page, Put, Scan, Storage, Swept, micros};
use futures::TryFutureExt;
use quick_cache::Weighter;

use crate::{
    driver::{self, Condition, Depth, Driver, Fetched, Object},
    stamp::{self, check_format},
};

#[derive(Debug, Clone)]
pub(crate) struct BucketStorage {
    pub(crate) driver: Arc<dyn Driver>,
    /// Empty, or ends in `/`.
    pub(crate) prefix: String,
    pub(crate) cache: Cache,
}

#[derive(Clone)]
pub(crate) struct Cache(Arc<quick_cache::sync::Cache<String, (Object, Bytes), BySize>>);

#[derive(Clone)]
struct BySize;

impl Weighter<String, (Object, Bytes)> for BySize {
    fn weight(&self, key: &String, (_, bytes): &(Object, Bytes)) -> u64 {
        (bytes.len() + 2 * key.len() + 256) as u64
    }
}

impl Cache {
    pub(crate) fn new(bytes: u64) -> Self {
        Self(Arc::new(quick_cache::sync::Cache::with_weighter(1024, bytes, BySize)))
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("bytes", &self.0.weight()).finish()
    }
}

/// Some services quote an ETag in one answer and not in another.
pub(crate) fn version(etag: &str) -> Version {
    Version::new(etag.trim_matches('"'))
}

fn entry(path: VirtualPath, object: &Object) -> Entry {
    // A listing has milliseconds, and a header only seconds.
    let modified = micros::from_time(object.modified) / 1_000_000 * 1_000_000;
    Entry::file(path, object.size, version(&object.etag)).modified(micros::to_time(modified))
}

impl BucketStorage {
    fn key(&self, path: &str) -> String {
        [&self.prefix, path.strip_prefix('/').unwrap_or(path)].concat()
    }

    fn path(&self, key: &str) -> Option<VirtualPath> {
        VirtualPath::parse_exact(&["/", key.strip_prefix(&self.prefix)?].concat()).ok()
    }

    async fn object(&self, path: &VirtualPath) -> Result<Option<Object>> {
        let object = self.driver.head(&self.key(path.as_str())).await?;
        object.iter().try_for_each(check_format)?;
        Ok(object)
    }

    async fn page(&self, dir: &VirtualPath, depth: Depth, token: Option<String>) -> Result<Page> {
        let keys = self.driver.list(&self.key(&dir.dir_prefix()), depth, token).await?;
        // A key that ends in `/` is another program's marker for a directory.
        let objects = keys.objects.iter().filter(|object| !object.key.ends_with('/'));
        let files = objects.map(|object| self.path(&object.key).map(|path| entry(path, object)));
        let dirs = keys.prefixes.iter().map(|key| {
            self.path(key.strip_suffix('/')?).filter(|path| path != dir).map(Entry::dir)
        });
        let mut page = Page::default();
        for found in files.chain(dirs) {
            match found {
                Some(entry) => page.entries.push(entry),
                None => page.skipped = vec![Skipped::unnameable(dir)],
            }
        }
        page.next = keys.next;
        Ok(page)
    }

    async fn delete_keys(&self, keys: Vec<String>) -> Result<()> {
        let total = keys.len();
        keys.iter().for_each(|key| drop(self.cache.0.remove(key)));
        let failed = self.driver.delete(keys).await?;
        let Some(first) = failed.first() else { return Ok(()) };
        let message = format!(
            "the object store refused to delete it ({} of {total} files in its batch)",
            failed.len()
        );
        let error = Error::new(ErrorKind::PermissionDenied, message);
        Err(self.path(first).iter().fold(error, Error::at))
    }
}

#[async_trait]
impl Storage for BucketStorage {
    /// Not every service lists in order, and not every one has a conditional delete.
    fn features(&self) -> Features {
        Features::new().capabilities(Capabilities::standard().without(Capability::AtomicDelete))
    }

    async fn head(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        Ok(self.object(path).await?.map(|object| entry(path.clone(), &object)))
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        let key = self.key(get.path.as_str());
        let cached = self.cache.0.get(&key);
        if let Some((listed, (object, bytes))) = get.listed.as_ref().zip(cached.as_ref())
            && listed.version == Some(version(&object.etag))
        {
            return Ok(Some(Download::new(listed.clone(), bytes.clone())));
        }
        let etag = cached.as_ref().map(|(object, _)| &object.etag[..]);
        let found = match self.driver.get(&key, get.max_bytes, etag).await? {
            Fetched::Missing => None,
            Fetched::Unchanged => cached,
            Fetched::Found(object, bytes) => {
                check_format(&object)?;
                if object.size <= get.max_bytes {
                    // The bytes may be a slice of a far larger buffer, which the cache would pin.
                    self.cache.0.insert(key, (object.clone(), Bytes::copy_from_slice(&bytes)));
                }
                Some((object, bytes))
            }
        };
        Ok(found.map(|(object, bytes)| Download::new(entry(get.path.clone(), &object), bytes)))
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        // Looking first keeps a newer format safe, and MinIO from creating what `If-Match` names.
        let old = self.object(&put.path).await.map_err(|error| match error.kind() {
            ErrorKind::OutcomeUnknown => driver::unreachable().with_source(error),
            _ => error,
        })?;
        put.precondition.check(&put.path, old.as_ref().map(|old| version(&old.etag)).as_ref())?;
        let condition = match &old {
            _ if put.precondition == Precondition::Any => Condition::None,
            Some(old) => Condition::Is(old),
            None => Condition::Absent,
        };
        let key = self.key(put.path.as_str());
        match self
            .driver
            .put(&key, put.bytes.clone(), condition, &stamp::make(put, condition))
            .await?
        {
            Some(etag) => Ok(version(&etag)),
            // A client that retries by itself can be refused by its own first attempt. The probe
            // gets two tries, since MinIO drops the connection on which it has refused a write.
            None => match self.fate(put).or_else(|_| self.fate(put)).await {
                Ok(Fate::Applied(version)) => Ok(version),
                Ok(_) => Err(put.precondition.failure(&put.path)),
                Err(error) => Err(driver::lost().with_source(error)),
            },
        }
    }

    async fn fate(&self, put: &Put) -> Result<Fate> {
        Ok(self.object(&put.path).await?.map_or(Fate::Unknown, |object| stamp::fate(put, &object)))
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let Some(object) = self.object(path).await? else { return Ok(false) };
        precondition.check(path, Some(&version(&object.etag)))?;
        self.delete_keys(vec![object.key]).await.map(|()| true)
    }

    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        let found = self.driver.list(&self.key(&dir.dir_prefix()), Depth::All, None).await?;
        let keys: Vec<_> = found.objects.into_iter().map(|object| object.key).collect();
        let files = keys.iter().filter(|key| !key.ends_with('/')).count() as u64;
        if !keys.is_empty() {
            self.delete_keys(keys).await?;
        }
        Ok(Swept::new(files, found.next.is_none()))
    }

    async fn is_dir(&self, path: &VirtualPath) -> Result<bool> {
        let found = self.driver.list(&self.key(&path.dir_prefix()), Depth::First, None).await?;
        Ok(!found.objects.is_empty())
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        self.page(&scan.dir, Depth::All, scan.after.clone()).await
    }

    async fn children(&self, scan: &Scan) -> Result<Page> {
        let mut all = self.page(&scan.dir, Depth::Children, None).await?;
        while let Some(token) = all.next.take() {
            let page = self.page(&scan.dir, Depth::Children, Some(token)).await?;
            all.entries.extend(page.entries);
            all.skipped.extend(page.skipped);
            all.next = page.next;
        }
        Ok(all)
    }
}
