//! A [`Storage`] over a tree, wherever the tree is kept.

use std::{fmt::Debug, sync::Arc};

use agentfs_core::{
    Capabilities, Capability, Download, Entry, Mount, Precondition, Result, Version, VirtualPath,
    async_trait,
};
use agentfs_kit::{Ends, Features, Get, Page, Probe, Put, Scan, Storage, Swept, Transfer, unblock};

use crate::tree::{File, FileMap};

/// Where a tree is kept.
pub(crate) trait TreeHolder: Debug + Send + Sync + 'static {
    /// Whether the tree is gone when this process ends.
    fn is_scratch(&self) -> bool;

    /// The tree as it is now.
    fn tree(&self) -> impl Future<Output = Result<FileMap>> + Send;

    /// The most bytes that the files may have together.
    fn max_bytes(&self) -> u64 {
        u64::MAX
    }

    /// The files as they are now, with their bytes.
    fn fetch(&self, gets: &[Get]) -> impl Future<Output = Result<Vec<Option<Download>>>> + Send;

    /// Changes the tree atomically. `change` may run more than once.
    fn change<T: Send>(
        &self,
        change: impl Fn(&mut FileMap) -> Result<T> + Send + Sync,
    ) -> impl Future<Output = Result<T>> + Send;
}

#[derive(Debug)]
pub(crate) struct TreeStorage<H>(pub(crate) H);

impl<H: TreeHolder> TreeStorage<H> {
    async fn file_in_memory(&self, path: &VirtualPath) -> Result<Option<Arc<File>>> {
        Ok(self.0.tree().await?.get(path).filter(|file| file.blob.is_none()).cloned())
    }
}

#[async_trait]
impl<H: TreeHolder> Storage for TreeStorage<H> {
    fn features(&self) -> Features {
        let capabilities = Capabilities::standard()
            .with(Capability::CreatedTime)
            .with(Capability::AtomicTree)
            .with_mounts([Mount::new(VirtualPath::root()).is_scratch(self.0.is_scratch())]);
        Features::new()
            .capabilities(capabilities)
            .sorted(true)
            .signatures(true)
            .batch_deletes(usize::MAX)
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        Ok(self.0.fetch(std::slice::from_ref(get)).await?.pop().flatten())
    }

    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        Ok(self.0.fetch(gets).await?.into_iter().map(Ok).collect())
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        self.0.change(|tree| tree.put(put, self.0.max_bytes())).await
    }

    async fn put_many(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        let max_bytes = self.0.max_bytes();
        self.0.change(|tree| Ok(puts.iter().map(|put| tree.put(put, max_bytes)).collect())).await
    }

    async fn ends(&self, path: &VirtualPath) -> Result<Option<Ends>> {
        let Some(file) = self.file_in_memory(path).await? else { return Ok(None) };
        let count = Ends::BYTES.min(file.bytes.len());
        let first = &file.bytes[..count];
        let last = &file.bytes[file.bytes.len() - count..];
        let signature = file.known_signature().map(|signature| signature.as_bytes().to_vec());
        Ok(Some(Ends::new(file.entry.clone(), first.to_vec(), last.to_vec(), signature)))
    }

    /// It copies the file, but need not decode it or work its signature out again.
    async fn append(&self, put: &Put) -> Result<Version> {
        let old = self.file_in_memory(&put.path).await?;
        let old = old.ok_or_else(|| put.precondition.failure(&put.path))?;
        let mut whole = put.clone();
        let join = move || {
            whole.bytes = [&old.bytes[..], &whole.bytes].concat().into();
            Ok(whole)
        };
        self.put(&unblock(join).await?).await
    }

    async fn transfer(&self, transfer: &Transfer) -> Result<Option<u64>> {
        self.0.change(|tree| tree.transfer(transfer, self.0.max_bytes())).await
    }

    async fn delete_many(&self, entries: &[Entry]) -> Result<u64> {
        let remove_all = |tree: &mut FileMap| {
            let mut removed = 0;
            for file in entries.iter().filter(|entry| !entry.is_dir) {
                if tree.remove(&file.path) {
                    removed += 1;
                }
            }
            Ok(removed)
        };
        self.0.change(remove_all).await
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        self.0.change(|tree| tree.delete(path, precondition)).await
    }

    async fn delete_prefix(&self, dir: &VirtualPath) -> Result<Swept> {
        self.0.change(|tree| Ok(Swept::new(tree.delete_prefix(dir), true))).await
    }

    async fn is_dir(&self, path: &VirtualPath) -> Result<bool> {
        Ok(self.0.tree().await?.is_dir(path))
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        Ok(self.0.tree().await?.list(scan, None))
    }

    async fn children(&self, scan: &Scan) -> Result<Page> {
        Ok(self.0.tree().await?.children(scan))
    }

    async fn candidates(&self, scan: &Scan, probe: &Probe) -> Result<Page> {
        Ok(self.0.tree().await?.list(scan, Some(probe)))
    }
}
