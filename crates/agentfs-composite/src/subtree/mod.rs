mod nodes;

use std::sync::Arc;

use agentfs_core::{
    Backend, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions, EditOptions, Edited,
    Entry, Error, ErrorKind, Executor, GlobOptions, GlobResult, GrepOptions, GrepResult, Listing,
    LsOptions, Mover, Nodes, Precondition, ReadOptions, ReadResult, Result, StatOptions, Upload,
    UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::merge_refusals;

use crate::shifted::Shifted;

/// How a [`Subtree`] gives the real files of its backend, if that has any.
#[derive(Debug, Clone, Copy)]
pub enum RealFiles {
    /// The root always exists, as any backend's does. This is the default.
    UnderARoot,
    /// The root is a directory like any other, which the caller must make.
    AsTheyAre,
    /// It behaves as a store does. That is sound only if the directory holds no links.
    Hidden,
}

/// One directory of a backend, as a whole backend. Links cannot lead out of it.
///
/// It cannot execute, since commands would reach the rest. Its paths are shorter than others may
/// be, by the length of the directory's own.
#[derive(Debug, Clone)]
pub struct Subtree {
    shifted: Shifted,
    real_files: RealFiles,
}

impl Subtree {
    /// Makes `dir` the root. It need not exist yet.
    pub fn new(backend: impl Backend + 'static, dir: &str) -> Result<Self> {
        let inner = VirtualPath::parse(dir)?;
        let backend = Arc::new(backend);
        let outer = VirtualPath::root();
        let shifted = Shifted { backend, outer, inner, guard: None };
        Ok(Self { shifted, real_files: RealFiles::UnderARoot })
    }

    /// Chooses how it gives the backend's real files.
    #[must_use]
    pub fn real_files(self, real_files: RealFiles) -> Self {
        Self { real_files, ..self }
    }
}

/// A root always exists, though the directory that stands for it may not.
fn or_root<T>(path: &VirtualPath, answer: Result<T>, empty: impl FnOnce() -> T) -> Result<T> {
    match answer {
        Err(error) if path.is_root() && error.kind() == ErrorKind::NotFound => Ok(empty()),
        answer => answer,
    }
}

/// Refuses the root where a file is needed. The backend beneath does not know it for a root.
fn check_not_root(path: &VirtualPath) -> Result<()> {
    if path.is_root() { Err(Error::is_a_directory(path)) } else { Ok(()) }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Subtree {
    fn capabilities(&self) -> Capabilities {
        self.shifted.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        or_root(path, self.shifted.stat(path, options).await, || Entry::dir(path.clone()))
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        or_root(path, self.shifted.ls(path, options).await, Listing::new)
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        check_not_root(path)?;
        self.shifted.read(path, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        check_not_root(path)?;
        self.shifted.write(path, text, options).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        check_not_root(path)?;
        self.shifted.edit(path, options).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        if options.precondition != Precondition::Any {
            check_not_root(path)?;
        }
        or_root(path, self.shifted.delete(path, options).await, || Deleted::new(0))
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        or_root(path, self.shifted.glob(path, options).await, GlobResult::new)
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        or_root(path, self.shifted.grep(path, options).await, GrepResult::new)
    }

    async fn upload(&self, mut files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        files.retain(|file| !file.path.is_root());
        let answers = self.shifted.upload(files, options).await;
        merge_refusals(paths.iter().map(check_not_root), answers)
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let files: Vec<_> = paths.iter().filter(|path| !path.is_root()).cloned().collect();
        let answers = self.shifted.download(&files, options).await;
        merge_refusals(paths.iter().map(check_not_root), answers)
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        match self.real_files {
            RealFiles::UnderARoot => Some(self),
            RealFiles::AsTheyAre => self.shifted.nodes(),
            RealFiles::Hidden => None,
        }
    }

    /// The directory may be missing, or be a link that leads elsewhere.
    fn may_bypass(&self, _: &VirtualPath) -> bool {
        false
    }

    fn mover(&self) -> Option<&dyn Mover> {
        self.shifted.mover()
    }
}
