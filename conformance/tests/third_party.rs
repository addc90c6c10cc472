//! A whole backend as an outside author would write it: four methods on a hash map, and one line
//! to test it.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use agentfs_core::{Download, Precondition, Result, Version, VirtualPath, async_trait};
use agentfs_kit::{Get, Page, Put, Scan, Storage, StorageBackend};

#[derive(Debug, Default)]
struct MapStorage(Mutex<HashMap<VirtualPath, Download>>);

impl MapStorage {
    fn files(&self) -> MutexGuard<'_, HashMap<VirtualPath, Download>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Storage for MapStorage {
    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        Ok(self.files().get(&get.path).cloned())
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        // The check and the write are one step, because the lock is held across both.
        let mut files = self.files();
        let current = files.get(&put.path).and_then(|file| file.entry.version.as_ref());
        put.precondition.check(&put.path, current)?;
        files.insert(put.path.clone(), Download::new(put.entry(), put.bytes.clone()));
        Ok(put.version.clone())
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let mut files = self.files();
        let Some(file) = files.get(path) else { return Ok(false) };
        precondition.check(path, file.entry.version.as_ref())?;
        Ok(files.remove(path).is_some())
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        // Any order will do, and so will one page. A real store would use `scan.after` and `next`.
        let (files, prefix) = (self.files(), scan.dir.dir_prefix());
        let beneath = files.values().filter(|file| file.entry.path.as_str().starts_with(&prefix));
        Ok(Page::new(beneath.map(|file| file.entry.clone()).collect(), None))
    }
}

agentfs_conformance::main!(|| async { StorageBackend::new(MapStorage::default()) });
