//! Turns a [`Storage`] into a [`Backend`].

mod delete;
mod fetch;
mod lookup;
mod name;
mod nodes;
mod records;
mod retry;
mod search;
mod transfer;
mod upload;
mod walk;
mod write;

use std::sync::Arc;

use agentfs_core::{
    Backend, CallContext, Capabilities, Capability, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Executor, GlobOptions, GlobResult, GrepOptions,
    GrepResult, Listing, LsOptions, Mover, Nodes, ReadOptions, ReadResult, Result, StatOptions,
    Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};

use crate::{
    CallContextExt, Features, Reservation, Settings, Storage,
    blocking::compute,
    rewrite::{editing, retry_lost_races},
};
pub use records::RECORDS;

use fetch::ReservedFile;
use name::LongName;

/// A whole [`Backend`] over a [`Storage`]. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct StorageBackend {
    storage: Arc<dyn Storage>,
    features: Features,
    settings: Settings,
    long_name: Option<Arc<LongName>>,
    /// A store that has directories of its own has its own modes and links too.
    keeps_records: bool,
}

impl StorageBackend {
    /// A backend with the default settings.
    pub fn new(storage: impl Storage) -> Self {
        let features = storage.features();
        let settings = Settings::new();
        let keeps_records = !features.capabilities.has(Capability::EmptyDirectories);
        Self { features, storage: Arc::new(storage), settings, long_name: None, keeps_records }
    }

    fn batch_files(&self) -> usize {
        self.features.batch_files.max(1)
    }

    async fn reserve(&self, path: &VirtualPath, bytes: u64) -> Result<Reservation> {
        self.features.traffic.reserve(path, bytes, self.settings.timeout).await
    }

    /// Runs `change` after this process's earlier changes to the file (rule W4).
    async fn in_turn<T>(
        &self,
        path: &VirtualPath,
        context: &CallContext,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.features.traffic.in_turn(path, self.settings.timeout, &context.waiting(), change).await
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
        let own = &self.features.capabilities;
        let mounts = own.mounts().iter().map(|mount| self.settings.declared_in(mount.clone()));
        own.clone().with_mounts(mounts)
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        crate::visible(&options.context.filter, path, self.find(path).await?)
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.list_children(path, &options).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        options.context.filter.check(path)?;
        let Some(ReservedFile { file, room }) = self.fetch(path).await? else {
            return Err(self.why_no_file(path).await);
        };
        let settings = self.settings;
        compute(file.bytes.len(), move || {
            let _room = room;
            crate::read(file.entry, file.bytes, &options, &settings)
        })
        .await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        self.check_write(path, text.len(), &options.context.filter)?;
        let write = async {
            if options.append {
                self.append(path, text, &options).await
            } else {
                self.replace(path, text, &options).await
            }
        };
        self.in_turn(path, &options.context, write).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        self.check_write(path, 0, &options.context.filter)?;
        let context = options.context.clone();
        let edit = editing(path, options);
        let attempt =
            || async { self.rewrite(path, self.fetch_if_small(path).await?, edit.clone()).await };
        let until_done = retry_lost_races(path, self.settings.timeout, attempt);
        let (written, count) = self.in_turn(path, &context, until_done).await?;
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

    fn may_bypass(&self, _: &VirtualPath) -> bool {
        true
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        self.keeps_records.then_some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}
