use std::sync::Arc;

use agentfs_core::{
    Backend, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions, EditOptions, Edited,
    Entry, Error, ErrorKind, Executor, GlobOptions, GlobResult, GrepOptions, GrepResult, Listing,
    LsOptions, Mover, Nodes, Precondition, ReadOptions, ReadResult, Result, StatOptions, Upload,
    UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};

use crate::shifted::Shifted;

/// One directory of a backend, as a whole backend. Links cannot lead out of it.
///
/// It cannot execute, since commands would reach the rest. Its paths are shorter than others may
/// be, by the length of the directory's own.
#[derive(Debug, Clone)]
pub struct Subtree(Shifted);

impl Subtree {
    /// Makes `dir` the root. It need not exist yet.
    pub fn new(backend: impl Backend + 'static, dir: &str) -> Result<Self> {
        let inner = VirtualPath::parse(dir)?;
        Ok(Self(Shifted {
            backend: Arc::new(backend),
            outer: VirtualPath::root(),
            inner,
            guard: None,
        }))
    }
}

/// A root always exists, though the directory that stands for it may not.
fn or_root<T>(path: &VirtualPath, answer: Result<T>, empty: impl FnOnce() -> T) -> Result<T> {
    match answer {
        Err(error) if path.is_root() && error.kind() == ErrorKind::NotFound => Ok(empty()),
        answer => answer,
    }
}

fn not_root(path: &VirtualPath) -> Result<()> {
    if path.is_root() { Err(Error::is_a_directory(path)) } else { Ok(()) }
}

/// Answers for a batch that was sent without its roots.
fn with_roots<T>(paths: &[VirtualPath], answers: Vec<Result<T>>) -> Vec<Result<T>> {
    let mut answers = answers.into_iter();
    paths
        .iter()
        .filter_map(|path| not_root(path).err().map(Err).or_else(|| answers.next()))
        .collect()
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Subtree {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        or_root(path, self.0.stat(path, options).await, || Entry::dir(path.clone()))
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        or_root(path, self.0.ls(path, options).await, Listing::new)
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        not_root(path)?;
        self.0.read(path, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        not_root(path)?;
        self.0.write(path, text, options).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        not_root(path)?;
        self.0.edit(path, options).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        if options.precondition != Precondition::Any {
            not_root(path)?;
        }
        or_root(path, self.0.delete(path, options).await, || Deleted::new(0))
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        or_root(path, self.0.glob(path, options).await, GlobResult::new)
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        or_root(path, self.0.grep(path, options).await, GrepResult::new)
    }

    async fn upload(&self, mut files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        files.retain(|file| !file.path.is_root());
        with_roots(&paths, self.0.upload(files, options).await)
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let files: Vec<_> = paths.iter().filter(|path| !path.is_root()).cloned().collect();
        with_roots(paths, self.0.download(&files, options).await)
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    /// Only the other methods make the directory that stands for the root, if it is missing.
    fn nodes(&self) -> Option<&dyn Nodes> {
        None
    }

    fn mover(&self) -> Option<&dyn Mover> {
        self.0.mover()
    }
}
