//! Lets the conformance cases, which make their own files, test the reads of a `ReadOnly`.

use std::sync::Arc;

use agentfs_core::{
    Backend, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions, EditOptions, Edited,
    Entry, ErrorKind, Executor, GlobOptions, GlobResult, GrepOptions, GrepResult, Listing,
    LsOptions, ReadOptions, ReadResult, Result, StatOptions, Upload, UploadOptions, VirtualPath,
    WriteOptions, Written, async_trait,
};
use agentfs_policy::ReadOnly;

/// Reads go through the view. Each change must be refused by it, and is then made behind its back.
#[derive(Debug)]
pub(super) struct ReadOnlyView {
    view: ReadOnly,
    behind: Arc<dyn Backend>,
}

impl ReadOnlyView {
    pub(super) fn new(backend: impl Backend + 'static) -> Self {
        let behind: Arc<dyn Backend> = Arc::new(backend);
        Self { view: ReadOnly::new(behind.clone()), behind }
    }
}

fn is_refused<T>(answer: Result<T>) {
    assert_eq!(answer.err().map(|error| error.kind()), Some(ErrorKind::PermissionDenied));
}

#[async_trait]
impl Backend for ReadOnlyView {
    fn capabilities(&self) -> Capabilities {
        self.behind.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        self.view.stat(path, options).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.view.ls(path, options).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        self.view.read(path, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        is_refused(self.view.write(path, text, options.clone()).await);
        self.behind.write(path, text, options).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        is_refused(self.view.edit(path, options.clone()).await);
        self.behind.edit(path, options).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        is_refused(self.view.delete(path, options.clone()).await);
        self.behind.delete(path, options).await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        self.view.glob(path, options).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        self.view.grep(path, options).await
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        self.view.upload(files.clone(), options.clone()).await.into_iter().for_each(is_refused);
        self.behind.upload(files, options).await
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        self.view.download(paths, options).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        self.view.executor()
    }
}
