//! A wrapper that implements only `Backend`'s required methods still sees all that is done.

use std::sync::Arc;

use agentfs_core::*;

#[derive(Debug)]
struct NoDeletes(Arc<dyn Backend>);

#[async_trait]
impl Backend for NoDeletes {
    // The tools read this, and then do not offer `delete` to the model.
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities().without(Capability::Delete)
    }

    async fn delete(&self, path: &VirtualPath, _: DeleteOptions) -> Result<Deleted> {
        Err(Error::new(ErrorKind::PermissionDenied, "files are never deleted here").at(path))
    }

    // The inner backend's commands would go round this wrapper.
    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    // The rest pass through, with their options as they came.
    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        self.0.stat(path, options).await
    }
    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.0.ls(path, options).await
    }
    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        self.0.read(path, options).await
    }
    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        self.0.write(path, text, options).await
    }
    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        self.0.edit(path, options).await
    }
    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        self.0.glob(path, options).await
    }
    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        self.0.grep(path, options).await
    }
    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        self.0.upload(files, options).await
    }
    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        self.0.download(paths, options).await
    }
}

#[tokio::test]
async fn a_move_is_refused_by_a_wrapper_that_knows_only_of_deletes() -> Result<()> {
    let files = NoDeletes(Arc::new(agentfs_state::State::new()));
    files.write_text("/log.md", "Day one.").await?;

    let (old, new) = ("/log.md".parse()?, "/moved.md".parse()?);
    let moved = agentfs_kit::transfer(&files, &old, &new, TransferOptions::moving()).await;
    assert_eq!(moved.unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(files.read_text("/log.md").await?, "Day one.");
    Ok(())
}
