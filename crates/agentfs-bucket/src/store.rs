use std::{path::PathBuf, sync::Arc};

use agentfs_core::{
    Backend, Error, ErrorKind, Filter, Result, StatOptions, VirtualPath, async_trait,
};
use agentfs_kit::{
    IntoNamespace, Settings, StorageBackend, Traffic,
    catalog::{self, Catalog},
    unblock,
};

use crate::{
    cache::Cache,
    interface::Driver,
    purge::{self, OldVersions},
    signatures::Signatures,
    storage::BucketStorage,
};

/// With a namespace and the longest path, a key then fits the 1,024 bytes that S3 allows.
const MAX_PREFIX_BYTES: usize = 94;
const DEFAULT_CACHE_BYTES: u64 = 256 << 20;

/// The objects under one prefix of a bucket. It is cheap to clone.
///
/// The store is itself a backend on all of them. Each namespace is one of its directories, so give
/// a tenant a [scope](Self::scope), never the store.
#[derive(Debug, Clone)]
pub struct BucketStore {
    storage: BucketStorage,
    settings: Settings,
    whole: StorageBackend,
}

agentfs_core::forward_backend!(BucketStore, |this| this.whole);

/// The objects under `prefix`, for the crates that implement a driver.
pub fn store(driver: impl Driver + 'static, prefix: &str) -> Result<BucketStore> {
    BucketStore::new(Arc::new(driver), prefix)
}

impl BucketStore {
    fn new(driver: Arc<dyn Driver>, prefix: &str) -> Result<Self> {
        let invalid = |why: &str| {
            Error::new(ErrorKind::InvalidConfig, format!("the key prefix is not valid: {why}"))
        };
        let path =
            VirtualPath::root().join(prefix.trim_matches('/')).map_err(|e| invalid(e.message()))?;
        let prefix = path.dir_prefix().split_off(1);
        if prefix.len() > MAX_PREFIX_BYTES + 1 {
            return Err(invalid(&format!("it is longer than {MAX_PREFIX_BYTES} bytes")));
        }
        let cache = Cache::new(DEFAULT_CACHE_BYTES);
        let signatures = Signatures::new(None);
        let landmarks = Arc::default();
        let traffic = Traffic::new();
        let storage = BucketStorage { driver, prefix, cache, signatures, landmarks, traffic };
        Ok(Self::assemble(storage, Settings::new()))
    }

    fn assemble(storage: BucketStorage, settings: Settings) -> Self {
        let whole = StorageBackend::new(storage.clone()).with_settings(settings);
        Self { storage, settings, whole }
    }

    /// Replaces the settings, for this store and the scopes made from it.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self::assemble(self.storage, settings)
    }

    /// Sets how much content is cached, across all scopes. The default is 256 MiB.
    ///
    /// A cached file is used only after the store has confirmed its ETag.
    #[must_use]
    pub fn with_cache_bytes(self, bytes: u64) -> Self {
        Self::assemble(BucketStorage { cache: Cache::new(bytes), ..self.storage }, self.settings)
    }

    /// Saves the signatures of the files that searches fetch, so that a later process need not fetch
    /// them again. Give each bucket a directory of its own. It may be deleted at any time.
    #[must_use]
    pub fn with_cache_dir(self, dir: impl Into<PathBuf>) -> Self {
        let signatures = Signatures::new(Some(dir.into()));
        Self::assemble(BucketStorage { signatures, ..self.storage }, self.settings)
    }

    /// Reaches the bucket, and checks that it can be listed.
    pub async fn check(&self) -> Result<()> {
        let probe = VirtualPath::parse("/.agentfs-check")?;
        match self.stat(&probe, StatOptions::new()).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Error::new(error.kind(), error.message().to_owned()).with_source(error))
            }
            _ => Ok(()),
        }
    }

    /// The files of one namespace.
    pub fn scope(&self, namespace: impl IntoNamespace) -> Result<StorageBackend> {
        Ok(StorageBackend::of_namespace(namespace.into_namespace()?, |key| self.by_key(key)))
    }

    fn by_key(&self, key: &str) -> StorageBackend {
        let prefix = format!("{}{key}/", self.storage.prefix);
        let storage = BucketStorage { prefix, ..self.storage.clone() };
        StorageBackend::new(storage).with_settings(self.settings)
    }

    fn old_versions(&self) -> Option<OldVersions<'_>> {
        let versioning = self.storage.driver.versioning()?;
        Some(OldVersions { storage: &self.storage, versioning, whole: &self.whole })
    }
}

#[async_trait]
impl Catalog for BucketStore {
    async fn keys(&self) -> Result<Vec<String>> {
        catalog::directory_keys(&self.whole).await
    }

    fn files(&self, key: &str) -> Result<Arc<dyn Backend>> {
        let is_whole = key == catalog::NO_NAMESPACE;
        Ok(Arc::new(if is_whole { self.whole.clone() } else { self.by_key(key) }))
    }

    async fn past_keys(&self) -> Result<Vec<String>> {
        match self.old_versions() {
            Some(versions) => versions.keys().await,
            None => Ok(Vec::new()),
        }
    }

    async fn purge(&self, erased: &[(String, VirtualPath)]) -> Result<Vec<String>> {
        let signatures = self.storage.signatures.clone();
        let not_cleared = |error| {
            Error::new(ErrorKind::Other, "the cache directory cannot be emptied").with_source(error)
        };
        unblock(move || signatures.clear().map_err(not_cleared)).await?;
        match self.old_versions() {
            Some(versions) => versions.purge(erased).await,
            None => Ok(vec![purge::UNREACHABLE.to_owned()]),
        }
    }

    fn own_paths(&self) -> Filter {
        catalog::outside_directories()
    }

    fn keeps_times(&self) -> bool {
        false
    }
}
