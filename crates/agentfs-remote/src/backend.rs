//! The file operations of a [`Remote`]. Each waits for the remote machine to be ready, and is then
//! the kit's.

use std::{borrow::Cow, time::Instant};

use agentfs_core::{
    Backend, CallContext, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Error, Executor, Filter, GlobOptions, GlobResult, GrepOptions,
    GrepResult, Listing, LsOptions, Mover, Nodes, Proposal, ReadOptions, ReadResult, Result,
    StatOptions, Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{Scope, StorageBackend};

use crate::{Remote, ignored::Ignored};

/// What matters about a search for what it ignores.
struct Search<'a> {
    root: &'a VirtualPath,
    glob: Option<&'a str>,
    filter: &'a Filter,
    include_ignored: bool,
    deadline: Option<Instant>,
}

impl Remote {
    /// The files, once the remote machine is ready for requests.
    async fn files(&self) -> Result<&StorageBackend> {
        self.runner().transport.ready().await?;
        Ok(&self.files)
    }

    /// The files as one search sees them.
    async fn files_for(&self, search: Search<'_>) -> Result<Cow<'_, StorageBackend>> {
        let files = self.files().await?;
        if !self.options.gitignore || search.include_ignored {
            return Ok(Cow::Borrowed(files));
        }
        let ignored = match search.deadline {
            None => self.survey(&search).await,
            Some(deadline) => {
                match tokio::time::timeout_at(deadline.into(), self.survey(&search)).await {
                    Ok(surveyed) => surveyed,
                    // The search itself then finds that its time is up, and says so.
                    Err(_) => return Ok(Cow::Borrowed(files)),
                }
            }
        };
        let sifted = StorageBackend::new(self.storage.without(ignored?));
        Ok(Cow::Owned(sifted.with_settings(self.options.settings)))
    }

    async fn survey(&self, search: &Search<'_>) -> Result<Ignored> {
        let Search { root, glob, filter, .. } = *search;
        self.files
            .ask(root, || {
                Box::pin(async move {
                    let scope = Scope::new(root, glob, filter)?;
                    let hides_system = self.options.hides_system;
                    Ignored::survey(
                        &self.storage,
                        &self.ignore_sources,
                        root,
                        scope,
                        filter,
                        hides_system,
                    )
                    .await
                })
            })
            .await
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Remote {
    fn capabilities(&self) -> Capabilities {
        self.files.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        self.files().await?.stat(path, options).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.files().await?.ls(path, options).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        self.files().await?.read(path, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        self.files().await?.write(path, text, options).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        self.files().await?.edit(path, options).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        self.files().await?.delete(path, options).await
    }

    async fn glob(&self, root: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        let GlobOptions { include_ignored, deadline, .. } = options;
        let glob = options.pattern.as_deref();
        let filter = &options.context.filter;
        let files =
            self.files_for(Search { root, glob, filter, include_ignored, deadline }).await?;
        files.glob(root, options).await
    }

    async fn grep(&self, root: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        let GrepOptions { include_ignored, deadline, .. } = options;
        let glob = options.glob.as_deref();
        let filter = &options.context.filter;
        let files =
            self.files_for(Search { root, glob, filter, include_ignored, deadline }).await?;
        files.grep(root, options).await
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        match self.files().await {
            Ok(backend) => backend.upload(files, options).await,
            Err(error) => vec![Err(error); files.len()],
        }
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        match self.files().await {
            Ok(backend) => backend.download(paths, options).await,
            Err(error) => vec![Err(error); paths.len()],
        }
    }

    async fn check(&self, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        self.files.check(changes, context).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        Some(self)
    }

    /// It need not wait for the remote machine: a move first looks at its source, which does.
    fn mover(&self) -> Option<&dyn Mover> {
        self.files.mover()
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        None
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.files.may_bypass(dir)
    }
}
