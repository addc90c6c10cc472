use std::sync::Arc;

use agentfs_core::{
    Capabilities, Capability, Download, Entry, Error, ErrorKind, Precondition, Result, Skipped,
    Version, VirtualPath, async_trait,
};
use agentfs_kit::{
    Fate, Features, Get, Page, Probe, Put, Scan, Storage, Swept, Traffic, micros, unblock,
};
use futures::{StreamExt, TryFutureExt, stream};

use crate::{
    cache::Cache,
    interface::{self, Condition, Copied, Driver, Fetched, Keys, List, Object, nothing_sent},
    landmarks::Landmarks,
    signatures::Signatures,
    stamp::{self, check_format, version},
};

/// The most keys in one page of a listing.
const FULL_PAGE: usize = 1000;
/// Each file is a request of its own, and a batch of them must fit in one timeout.
const BATCH_FILES: usize = 128;
const GETS_AT_ONCE: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct BucketStorage {
    pub(crate) driver: Arc<dyn Driver>,
    /// Empty, or ends in `/`.
    pub(crate) prefix: String,
    pub(crate) cache: Cache,
    pub(crate) signatures: Arc<Signatures>,
    pub(crate) landmarks: Arc<Landmarks>,
    pub(crate) traffic: Traffic,
}

fn entry(path: VirtualPath, object: &Object) -> Entry {
    // A listing has milliseconds, and a header only seconds.
    let modified = micros::from_time(object.modified) / 1_000_000 * 1_000_000;
    Entry::file(path, object.size, version(&object.etag)).modified(micros::to_time(modified))
}

/// The error for a write that is refused though its condition holds. If that were taken for a lost
/// race, the write would be tried again until the timeout.
fn locked() -> Error {
    let message = "was refused by the object store, though nobody has changed it. It may be locked";
    Error::new(ErrorKind::Unavailable, message)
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
        if let Some(object) = &object {
            check_format(object)?;
        }
        Ok(object)
    }

    fn list_of(&self, dir: &VirtualPath, wanted: usize) -> List {
        let max_keys = (wanted < FULL_PAGE).then_some(wanted);
        List { prefix: self.key(&dir.dir_prefix()), max_keys, ..List::default() }
    }

    /// The first page that has any object. A store that is stepping over deleted ones gives empty
    /// pages, which do not mean the end.
    async fn first_objects(&self, mut list: List) -> Result<Keys> {
        loop {
            let keys = self.driver.list(&list).await?;
            if !keys.objects.is_empty() || keys.next.is_none() {
                return Ok(keys);
            }
            list.token = keys.next;
        }
    }

    /// A key that ends in `/` is another program's marker for a directory. It is left out unless
    /// the scan wants everything.
    fn page(&self, scan: &Scan, keys: Keys) -> Page {
        let dir = &scan.dir;
        let prefix = self.key(&scan.dir.dir_prefix());
        let (markers, objects): (Vec<_>, Vec<_>) =
            keys.objects.iter().partition(|object| object.key.ends_with('/'));
        let files =
            objects.iter().map(|object| self.path(&object.key).map(|path| entry(path, object)));
        let markers = markers.iter().map(|marker| &marker.key);
        let markers = markers.filter(|key| scan.everything && **key != prefix);
        let dirs = keys.prefixes.iter().chain(markers).map(|key| {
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
        page
    }

    /// Keeps the signatures of the files that a search has fetched.
    async fn sign(&self, gets: &[Get], answers: &[Result<Option<Download>>]) -> Result<()> {
        let mut new = Vec::new();
        for (get, answer) in gets.iter().zip(answers).filter(|(get, _)| get.listed.is_some()) {
            let key = self.key(get.path.as_str());
            if let Ok(Some(Download { entry, bytes, .. })) = answer
                && entry.size == bytes.len() as u64
                && let Some(version) = &entry.version
                && !self.signatures.has(&key, Some(version))
            {
                new.push((key, version.clone(), bytes.clone()));
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        let signatures = self.signatures.clone();
        unblock(move || {
            signatures.add(new);
            Ok(())
        })
        .await
    }

    /// Says why a conditional write was refused, unless it was in fact made.
    async fn refused_put(&self, put: &Put) -> Result<Version> {
        // The probe gets two tries, since MinIO drops the connection on which it has refused a write.
        let now = self.object(&put.path).or_else(|_| self.object(&put.path)).await;
        let now = now.map_err(|error| interface::lost().with_source(error))?;
        // A client that retries by itself can be refused by its own first attempt.
        if let Some(Fate::Applied(version)) = now.as_ref().map(|now| stamp::fate(put, now)) {
            return Ok(version);
        }
        put.precondition.check(&put.path, now.map(|now| version(&now.etag)).as_ref())?;
        Err(locked())
    }

    async fn delete_keys(&self, keys: Vec<String>) -> Result<()> {
        let total = keys.len();
        for key in &keys {
            self.cache.remove(key);
            self.signatures.remove(key);
        }
        let failed = self.driver.delete(keys).await?;
        let Some(first) = failed.first() else { return Ok(()) };
        let message = format!(
            "the object store refused to delete it ({} of {total} files in its batch)",
            failed.len()
        );
        let error = Error::new(ErrorKind::PermissionDenied, message);
        match self.path(first) {
            Some(path) => Err(error.at(&path)),
            None => Err(error),
        }
    }
}

#[async_trait]
impl Storage for BucketStorage {
    /// Not every service lists in order, and not every one has a conditional delete.
    fn features(&self) -> Features {
        Features::new()
            .capabilities(Capabilities::standard().without(Capability::AtomicDelete))
            .batch_files(BATCH_FILES)
            .batch_deletes(self.driver.delete_batch())
            .traffic(self.traffic.scope(&self.prefix))
    }

    async fn head(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        Ok(self.object(path).await?.map(|object| entry(path.clone(), &object)))
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        let key = self.key(get.path.as_str());
        let cached = self.cache.get(&key);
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
                    self.cache.insert(key, object.clone(), &bytes);
                }
                Some((object, bytes))
            }
        };
        Ok(found.map(|(object, bytes)| Download::new(entry(get.path.clone(), &object), bytes)))
    }

    /// The kit's default, and then signing. An override has no way to call the default.
    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let requests: Vec<_> = gets.iter().map(|get| self.get(get)).collect();
        let answers: Vec<_> = stream::iter(requests).buffered(GETS_AT_ONCE).collect().await;
        self.sign(gets, &answers).await?;
        Ok(answers)
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        // Looking first keeps a newer format safe, and MinIO from creating what `If-Match` names.
        let old = self.object(&put.path).await.map_err(nothing_sent)?;
        put.precondition.check(&put.path, old.as_ref().map(|old| version(&old.etag)).as_ref())?;
        let condition = match &old {
            _ if put.precondition == Precondition::Any => Condition::None,
            Some(old) => Condition::Is(old),
            None => Condition::Absent,
        };
        let key = self.key(put.path.as_str());
        let stamp = stamp::make(put, condition);
        match self.driver.put(&key, put.bytes.clone(), condition, old.as_ref(), &stamp).await? {
            Some(etag) => Ok(version(&etag)),
            None => self.refused_put(put).await,
        }
    }

    async fn copy(
        &self,
        from: &Entry,
        to: &VirtualPath,
        precondition: &Precondition,
    ) -> Result<Option<Entry>> {
        // Looking first keeps a newer format safe, and a store that ignores conditions on a copy.
        let look = async || {
            let (source, old) = futures::try_join!(self.object(&from.path), self.object(to))?;
            precondition.check(to, old.map(|old| version(&old.etag)).as_ref())?;
            let source = source.ok_or_else(|| Error::not_found(&from.path))?;
            let is_as_listed = Precondition::unchanged(from.version.clone());
            is_as_listed.check(&from.path, Some(&version(&source.etag))).map(|()| source)
        };
        let source = look().await.map_err(nothing_sent)?;
        let overwrite = *precondition != Precondition::Absent;
        match self.driver.copy(&source, &self.key(to.as_str()), overwrite).await? {
            Copied::Unsupported => Ok(None),
            Copied::Refused => {
                // A second look finds the reason, if either object has changed.
                look().await?;
                Err(locked())
            }
            Copied::Done => {
                let copy =
                    self.head(to).await.map_err(|error| interface::lost().with_source(error))?;
                copy.map(Some).ok_or_else(|| Error::not_found(to))
            }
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
        let found = self.first_objects(self.list_of(dir, self.driver.delete_batch())).await?;
        let keys: Vec<_> = found.objects.into_iter().map(|object| object.key).collect();
        let files = keys.iter().filter(|key| !key.ends_with('/')).count() as u64;
        if !keys.is_empty() {
            self.delete_keys(keys).await?;
        }
        Ok(Swept::new(files, found.next.is_none()))
    }

    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        self.delete_keys(entries.iter().map(|entry| self.key(&entry.to_string())).collect())
            .await?;
        Ok(entries.iter().filter(|entry| !entry.is_dir).count() as u64)
    }

    async fn is_dir(&self, path: &VirtualPath) -> Result<bool> {
        Ok(!self.first_objects(self.list_of(path, 1)).await?.objects.is_empty())
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        let list = List { token: scan.after.clone(), ..self.list_of(&scan.dir, scan.limit) };
        let request = |list: List| async move { self.driver.list(&list).await };
        let keys = if self.driver.is_sorted() {
            self.landmarks.list(&request, list).await?
        } else {
            request(list).await?
        };
        Ok(self.page(scan, keys))
    }

    async fn candidates(&self, scan: &Scan, probe: &Probe) -> Result<Page> {
        if self.signatures.is_saved() {
            let signatures = self.signatures.clone();
            let landmarks = self.landmarks.clone();
            let load = move || {
                landmarks.guess_from(signatures.load());
                Ok(())
            };
            unblock(load).await?;
        }
        let mut page = self.list(scan).await?;
        page.entries.retain(|file| {
            self.signatures.admits(&self.key(file.path.as_str()), file.version.as_ref(), probe)
        });
        Ok(page)
    }

    async fn children(&self, scan: &Scan) -> Result<Page> {
        let mut list = List { only_children: true, ..self.list_of(&scan.dir, FULL_PAGE) };
        let is_sorted = self.driver.is_sorted();
        // A name with a control character cannot be sent, and no path has one.
        let after =
            scan.after.as_ref().filter(|after| is_sorted && !after.contains(char::is_control));
        list.after = after.map(|after| [&list.prefix, &after[..]].concat());

        let mut first = Page::default();
        loop {
            let page = self.page(scan, self.driver.list(&list).await?);
            let is_wanted = |child: &Entry| Some(child.listed_name()) > scan.after;
            first.entries.extend(page.entries.into_iter().filter(is_wanted));
            first.skipped.extend(page.skipped);
            list.token = page.next;
            if list.token.is_none() || (is_sorted && first.entries.len() > scan.limit) {
                return Ok(first);
            }
            // An unsorted store is listed to its end, so only the first names are kept on the way.
            if first.entries.len() / 2 > scan.limit {
                first.entries.sort_by_cached_key(Entry::listed_name);
                first.entries.dedup();
                first.entries.truncate(scan.limit);
            }
        }
    }
}
