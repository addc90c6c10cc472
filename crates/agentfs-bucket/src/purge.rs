//! Deleting the old versions of objects, and the markers of their deletes.

use std::collections::HashSet;

use agentfs_core::{ErrorKind, Result, VirtualPath};
use agentfs_kit::{StorageBackend, catalog};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    interface::{ObjectVersion, Versioning, Versions},
    storage::BucketStorage,
};

const PATHS_AT_ONCE: usize = 8;

pub(crate) const UNREACHABLE: &str = "If the bucket keeps old versions, snapshots or soft-deleted \
    objects, it still has the erased files. agentfs cannot reach those, so remove them with the \
    vendor's tools.";
const NOT_LISTED: &str = "If the bucket has versioning, it still has old versions of the erased \
    files. These credentials may not list them, which takes s3:ListBucketVersions.";
const REPLICAS: &str = "If the bucket is replicated, the other bucket keeps its own versions.";

/// The old versions under one store's prefix.
pub(crate) struct OldVersions<'a> {
    pub(crate) storage: &'a BucketStorage,
    pub(crate) versioning: &'a dyn Versioning,
    /// Its timeout and its retries serve for these requests too, each of which is safe to repeat.
    pub(crate) whole: &'a StorageBackend,
}

/// What became of the versions at one path.
enum Purged {
    NotListed,
    Listed { found: usize, refused: usize },
}

impl OldVersions<'_> {
    /// The keys of the namespaces that have any version, old or not.
    pub(crate) async fn keys(&self) -> Result<Vec<String>> {
        let prefix = &self.storage.prefix;
        let dirs = self.list(prefix, true).await?.unwrap_or_default().prefixes;
        let names = dirs.iter().filter_map(|dir| dir.strip_prefix(prefix)?.strip_suffix('/'));
        Ok(names.filter(|name| catalog::is_key(name)).map(str::to_owned).collect())
    }

    /// Gives notes on what remains.
    pub(crate) async fn purge(&self, erased: &[(String, VirtualPath)]) -> Result<Vec<String>> {
        let each: Vec<_> = erased.iter().map(|(key, path)| self.purge_path(key, path)).collect();
        let outcomes: Vec<_> =
            stream::iter(each).buffer_unordered(PATHS_AT_ONCE).try_collect().await?;
        let (mut is_listed, mut all_found, mut all_refused) = (true, 0, 0);
        for outcome in outcomes {
            match outcome {
                Purged::NotListed => is_listed = false,
                Purged::Listed { found, refused } => {
                    all_found += found;
                    all_refused += refused;
                }
            }
        }
        let refusal = format!(
            "The bucket refused to delete {all_refused} of the erased files' old versions and delete \
             markers. They are under an object lock, or these credentials lack s3:DeleteObjectVersion."
        );
        let notes =
            [(!is_listed, NOT_LISTED), (all_refused > 0, &refusal[..]), (all_found > 0, REPLICAS)];
        Ok(notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned()).collect())
    }

    async fn purge_path(&self, key: &str, path: &VirtualPath) -> Result<Purged> {
        let Some(old) = self.old_versions(key, path).await? else { return Ok(Purged::NotListed) };
        let found = old.len();
        // Deleting a marker brings back the version beneath it. So markers go last, and stay
        // wherever a version does.
        let (mut markers, contents): (Vec<_>, Vec<_>) =
            old.into_iter().partition(|it| it.is_marker);
        let left = self.delete(&contents).await?;
        let kept: HashSet<_> = left.iter().collect();
        markers.retain(|marker| !kept.contains(&marker.key));
        let refused = left.len() + self.delete(&markers).await?.len();
        Ok(Purged::Listed { found, refused })
    }

    /// All that is at or beneath `path`, but for the present content of a file that exists.
    async fn old_versions(
        &self,
        key: &str,
        path: &VirtualPath,
    ) -> Result<Option<Vec<ObjectVersion>>> {
        let top = &self.storage.prefix;
        let is_whole = key == catalog::NO_NAMESPACE;
        let namespace = if is_whole { top.clone() } else { format!("{top}{key}/") };
        let own_key = format!("{namespace}{}", path.as_str().trim_start_matches('/'));
        let Some(listed) = self.list(&own_key, false).await? else { return Ok(None) };
        let is_meant = |version: &ObjectVersion| match version.key.strip_prefix(&own_key) {
            // The namespaces are directories among the files that are in none.
            Some(rest) if path.is_root() => {
                !is_whole || !rest.split_once('/').is_some_and(|(dir, _)| catalog::is_key(dir))
            }
            Some(rest) => rest.is_empty() || rest.starts_with('/'),
            None => false,
        };
        let old = listed.versions.into_iter().filter(|it| it.is_marker || !it.is_latest);
        Ok(Some(old.filter(is_meant).collect()))
    }

    /// Every page, before anything is deleted, since a cursor names a version that must still be
    /// there. It gives `None` if listing is not allowed.
    async fn list(&self, prefix: &str, only_children: bool) -> Result<Option<Versions>> {
        let mut all = Versions::default();
        loop {
            let request =
                || self.versioning.list_versions(prefix, only_children, all.next.as_ref());
            let page = match self.whole.ask(&VirtualPath::root(), request).await {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(None),
                page => page?,
            };
            all.versions.extend(page.versions);
            all.prefixes.extend(page.prefixes);
            all.next = page.next;
            if all.next.is_none() {
                return Ok(Some(all));
            }
        }
    }

    /// Gives the key of each version that is left.
    async fn delete(&self, versions: &[ObjectVersion]) -> Result<Vec<String>> {
        let mut left = Vec::new();
        for batch in versions.chunks(self.storage.driver.delete_batch()) {
            let request = || self.versioning.delete_versions(batch);
            match self.whole.ask(&VirtualPath::root(), request).await {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    left.extend(batch.iter().map(|version| version.key.clone()));
                }
                refused => left.extend(refused?),
            }
        }
        Ok(left)
    }
}
