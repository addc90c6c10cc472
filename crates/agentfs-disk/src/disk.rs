use std::{
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{
    Backend, Capabilities, Capability, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Error, ErrorKind, Executor, GlobOptions, GlobResult, GrepOptions,
    GrepResult, Listing, LsOptions, Mount, ReadOptions, ReadResult, Result, StatOptions, Upload,
    UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{Settings, unblock};

use crate::{dir, search::Cancel};

/// A backend on one host directory. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Disk {
    pub(crate) root: Arc<OwnedFd>,
    host_dir: Arc<Path>,
    /// What an absolute link must start with to be inside the root.
    pub(crate) link_prefix: Arc<Path>,
    pub(crate) gitignore: bool,
    pub(crate) sync: bool,
    pub(crate) settings: Settings,
}

impl Disk {
    /// Opens an existing directory as the root. To give up confinement, open `/`.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let opened = dir.as_ref().canonicalize().and_then(|dir| Ok((dir::open_root(&dir)?, dir)));
        let (root, host_dir) = opened.map_err(|error| {
            let message = format!("the root directory cannot be opened: {}", error.kind());
            Error::new(ErrorKind::InvalidConfig, message)
                .with_source(format!("{}: {error}", dir.as_ref().display()))
        })?;
        let host_dir: Arc<Path> = host_dir.into();
        Ok(Self {
            root: Arc::new(root),
            link_prefix: host_dir.clone(),
            host_dir,
            gitignore: false,
            sync: true,
            settings: Settings::new(),
        })
    }

    /// Whether searches skip `.git` and what `.gitignore` files name (rule K4). The default is no.
    #[must_use]
    pub fn gitignore(self, gitignore: bool) -> Self {
        Self { gitignore, ..self }
    }

    /// Whether a change is synced to the device before it is acknowledged. The default is yes.
    ///
    /// Without it, a killed process still leaves whole files, but a power cut may not.
    #[must_use]
    pub fn sync(self, sync: bool) -> Self {
        Self { sync, ..self }
    }

    /// Reads absolute links as a process would that sees the root at `path`, as in a container.
    #[must_use]
    pub fn mounted_at(self, path: impl Into<PathBuf>) -> Self {
        Self { link_prefix: path.into().into(), ..self }
    }

    /// Replaces the settings.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// The root, as an absolute host path with no links in it.
    pub fn host_dir(&self) -> &Path {
        &self.host_dir
    }

    async fn run<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        work: impl FnOnce(&Self, &VirtualPath) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (disk, path) = (self.clone(), path.clone());
        unblock(move || work(&disk, &path)).await
    }

    async fn run_each<I: Send + 'static, T: Clone + Send + 'static>(
        &self,
        items: Vec<I>,
        work: impl Fn(&Self, I) -> Result<T> + Send + 'static,
    ) -> Vec<Result<T>> {
        let (disk, count) = (self.clone(), items.len());
        let all = unblock(move || Ok(items.into_iter().map(|item| work(&disk, item)).collect()));
        all.await.unwrap_or_else(|error| vec![Err(error); count])
    }
}

#[async_trait]
impl Backend for Disk {
    fn capabilities(&self) -> Capabilities {
        Capabilities::standard()
            .with(Capability::AtomicTree)
            .with(Capability::EmptyDirectories)
            .with_mounts([Mount::new(VirtualPath::root()).host_dir(self.host_dir())])
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        self.run(path, move |disk, path| Ok(disk.find(path, &options.context.filter)?.1)).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.run(path, move |disk, path| disk.list_dir(path, &options)).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        self.run(path, move |disk, path| disk.read_file(path, &options)).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        self.settings.check_size(path, text.len() as u64)?;
        let text = text.to_owned();
        self.run(path, move |disk, path| disk.write_file(path, &text, &options)).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        self.run(path, move |disk, path| disk.edit_file(path, &options)).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        self.run(path, move |disk, path| disk.delete_path(path, &options).map(Deleted::new)).await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        let (cancel, _on_drop) = Cancel::new();
        self.run(path, move |disk, path| disk.find_files(path, &options, &cancel)).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        let (cancel, _on_drop) = Cancel::new();
        self.run(path, move |disk, path| disk.find_lines(path, &options, &cancel)).await
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        self.run_each(files, move |disk, file| disk.upload_file(&file, &options.context.filter))
            .await
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let download = move |disk: &Self, path| disk.download_file(&path, &options.context.filter);
        self.run_each(paths.to_vec(), download).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }
}
