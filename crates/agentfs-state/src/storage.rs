//! A [`Storage`] over a tree, wherever the tree is kept.

use std::fmt::Debug;

use agentfs_core::{
    Capabilities, Capability, Download, Mount, Precondition, Result, Version, VirtualPath,
    async_trait,
};
use agentfs_kit::{Features, Get, Page, Probe, Put, Scan, Storage, Swept};

use crate::tree::Tree;

/// Where a tree is kept.
pub(crate) trait Home: Debug + Send + Sync + 'static {
    /// Whether the tree is gone when this process ends.
    fn is_scratch(&self) -> bool;

    /// The tree as it is now.
    fn tree(&self) -> impl Future<Output = Result<Tree>> + Send;

    /// Changes the tree atomically. `change` may run more than once.
    fn change<T: Send>(
        &self,
        change: impl Fn(&mut Tree) -> Result<T> + Send + Sync,
    ) -> impl Future<Output = Result<T>> + Send;
}

#[derive(Debug)]
pub(crate) struct TreeStorage<H>(pub(crate) H);

fn download(tree: &Tree, get: &Get) -> Option<Download> {
    tree.get(&get.path).map(|file| Download::new(file.entry.clone(), file.bytes.clone()))
}

#[async_trait]
impl<H: Home> Storage for TreeStorage<H> {
    fn features(&self) -> Features {
        let capabilities = Capabilities::standard()
            .with(Capability::CreatedTime)
            .with(Capability::AtomicTree)
            .with_mounts([Mount::new(VirtualPath::root()).is_scratch(self.0.is_scratch())]);
        Features::new().capabilities(capabilities).sorted(true).signatures(true)
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        Ok(download(&self.0.tree().await?, get))
    }

    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        let tree = self.0.tree().await?;
        Ok(gets.iter().map(|get| Ok(download(&tree, get))).collect())
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        self.0.change(|tree| tree.put(put)).await
    }

    async fn put_many(&self, puts: &[Put]) -> Result<Vec<Result<Version>>> {
        self.0.change(|tree| Ok(puts.iter().map(|put| tree.put(put)).collect())).await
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
