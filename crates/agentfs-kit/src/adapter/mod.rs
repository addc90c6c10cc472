//! Turns a [`Storage`] into a [`Backend`].

mod delete;
mod lookup;
mod retry;
mod search;
mod upload;
mod walk;
mod write;

use std::sync::Arc;

use agentfs_core::{
    Backend, Bytes, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions, EditOptions,
    Edited, Entry, Error, Executor, GlobOptions, GlobResult, GrepOptions, GrepResult, Listing,
    LsOptions, ReadOptions, ReadResult, Result, StatOptions, Upload, UploadOptions, VirtualPath,
    WriteOptions, Written, async_trait,
};

use crate::{Features, Settings, Storage, blocking::compute};

/// A whole [`Backend`] over a [`Storage`]. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct StorageBackend {
    storage: Arc<dyn Storage>,
    features: Features,
    settings: Settings,
}

impl StorageBackend {
    /// A backend with the default settings.
    pub fn new(storage: impl Storage) -> Self {
        Self { features: storage.features(), storage: Arc::new(storage), settings: Settings::new() }
    }

    fn batch_files(&self) -> usize {
        self.features.batch_files.max(1)
    }

    /// Replaces the settings.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }
}

#[async_trait]
impl Backend for StorageBackend {
    fn capabilities(&self) -> Capabilities {
        self.features.capabilities.clone()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        crate::visible(&options.context.filter, path, self.find(path).await?)
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.list_children(path, &options).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        options.context.filter.check(path)?;
        let Download { entry, bytes, .. } = self.fetch_existing(path).await?;
        let settings = self.settings;
        compute(bytes.len(), move || crate::read(entry, bytes, &options, &settings)).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        self.check_write(path, text.len(), &options.context.filter)?;
        if !options.append {
            let bytes = Bytes::copy_from_slice(text.as_bytes());
            return self
                .store(Upload::new(path.clone(), bytes).precondition(options.precondition))
                .await;
        }
        let (target, text, settings) = (path.clone(), text.to_owned(), self.settings);
        let append = move |file: Option<Download>| {
            let version = file.as_ref().and_then(|file| file.entry.version.as_ref());
            options.precondition.check(&target, version)?;
            let bytes = file.map(|file| file.bytes).unwrap_or_default();
            Ok((crate::append(&target, &bytes, &text, &settings)?, 0))
        };
        Ok(self.update(path, append).await?.0)
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        self.check_write(path, 0, &options.context.filter)?;
        let (target, settings) = (path.clone(), self.settings);
        let edit = move |file: Option<Download>| {
            let file = file.ok_or_else(|| Error::not_found(&target))?;
            options.precondition.check(&target, file.entry.version.as_ref())?;
            crate::edit(&target, &file.bytes, &options.replacements, &settings)
        };
        let (written, count) = self.update(path, edit).await?;
        Ok(Edited::new(written, count))
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        self.delete_path(path, &options).await.map(Deleted::new)
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        self.find_files(path, &options).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        self.find_lines(path, options).await
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        self.store_all(files, &options.context.filter).await
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        self.fetch_all(paths, &options.context.filter).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }
}
