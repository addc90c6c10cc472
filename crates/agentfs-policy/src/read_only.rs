use std::sync::Arc;

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, Capability, DeleteOptions, Deleted,
    Download, DownloadOptions, EditOptions, Edited, Entry, Error, ErrorKind, Executor, GlobOptions,
    GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mover, Nodes, Outcome, ReadOptions,
    ReadResult, Result, StatOptions, TransferOptions, Transferred, Upload, UploadOptions,
    VirtualPath, WriteOptions, Written, async_trait,
};

/// A backend that refuses every change, and cannot execute.
#[derive(Debug, Clone)]
pub struct ReadOnly(Arc<dyn Backend>);

impl ReadOnly {
    /// Makes `backend` read-only.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self(Arc::new(backend))
    }
}

fn refuse<T>(path: &VirtualPath) -> Result<T> {
    Err(Error::new(ErrorKind::PermissionDenied, "permission denied: it is read-only").at(path))
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for ReadOnly {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities().without(Capability::Write).without(Capability::Delete)
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        self.0.stat(path, options).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.0.ls(path, options).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        self.0.read(path, options).await
    }

    async fn write(&self, path: &VirtualPath, _: &str, _: WriteOptions) -> Result<Written> {
        refuse(path)
    }

    async fn edit(&self, path: &VirtualPath, _: EditOptions) -> Result<Edited> {
        refuse(path)
    }

    async fn delete(&self, path: &VirtualPath, _: DeleteOptions) -> Result<Deleted> {
        refuse(path)
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        self.0.glob(path, options).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        self.0.grep(path, options).await
    }

    async fn upload(&self, files: Vec<Upload>, _: UploadOptions) -> Vec<Result<Written>> {
        files.iter().map(|file| refuse(&file.path)).collect()
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        self.0.download(paths, options).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.0.may_bypass(dir)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}

#[async_trait]
impl Mover for ReadOnly {
    async fn transfer(
        &self,
        _: &VirtualPath,
        destination: &VirtualPath,
        _: TransferOptions,
    ) -> Result<Transferred> {
        refuse(destination)
    }
}

#[async_trait]
impl Nodes for ReadOnly {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        if action.writes() {
            return refuse(path);
        }
        self.0.perform_on_nodes(path, action, context).await
    }
}
