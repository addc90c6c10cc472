use std::{
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{
    Backend, CallContext, Capabilities, Capability, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, ErrorKind, Executor, GlobOptions,
    GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mount, Mover, Nodes, ReadOptions,
    ReadResult, Result, StatOptions, Upload, UploadOptions, VirtualPath, WriteOptions, Written,
    async_trait,
};
use agentfs_kit::{CallContextExt, Cancel, Reservation, Settings, Traffic, background, unblock};

use crate::{
    dir,
    errors::At,
    git_dir::GitDir,
    hard_links::OwnLinks,
    index::{IndexLimits, LiveIndex},
    unsynced::UnsyncedDirs,
};

/// A larger file is streamed, which is slower but takes no more memory.
pub(crate) const WHOLE_FILE_BYTES: usize = 8 << 20;

/// A backend on one host directory. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Disk {
    pub(crate) root: Arc<OwnedFd>,
    host_dir: Arc<Path>,
    /// What an absolute link may start with to be inside the root.
    link_prefixes: Arc<[PathBuf]>,
    pub(crate) gitignore: bool,
    pub(crate) sync: bool,
    /// It is set for the length of one upload of several files.
    pub(crate) unsynced: Option<Arc<UnsyncedDirs>>,
    pub(crate) is_private: bool,
    pub(crate) holds_namespaces: bool,
    pub(crate) settings: Settings,
    /// The repository that the root is in, as it was when the disk was opened.
    pub(crate) git_dir: Option<GitDir>,
    pub(crate) index: Option<Arc<LiveIndex>>,
    pub(crate) own_links: Arc<OwnLinks>,
    traffic: Traffic,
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
            link_prefixes: [host_dir.to_path_buf()].into(),
            git_dir: GitDir::around(&host_dir),
            holds_namespaces: false,
            index: None,
            own_links: Arc::default(),
            traffic: Traffic::new(),
            host_dir,
            gitignore: true,
            sync: true,
            unsynced: None,
            is_private: false,
            settings: Settings::new(),
        })
    }

    /// Works in the open directory `root`, which may be one that no path leads to. The directory
    /// that was opened then only gives it a name.
    #[must_use]
    pub fn with_root(self, root: OwnedFd) -> Self {
        Self { root: Arc::new(root), git_dir: None, index: None, ..self }
    }

    /// Whether searches skip `.git` and what `.gitignore` files name (rule K4). The default is yes.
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

    /// Whether new files and directories are closed to other accounts, whatever the umask. The
    /// default is no.
    #[must_use]
    pub fn private(self, is_private: bool) -> Self {
        Self { is_private, ..self }
    }

    /// The mode for something new that would otherwise have `bits`.
    pub(crate) fn new_mode(&self, bits: u32) -> u32 {
        if self.is_private { bits & 0o700 } else { bits }
    }

    /// Keeps an index in memory, for a program that will search many times (rule S5). The default is
    /// none. Clones that are made after this share it.
    ///
    /// It is built in the background from the first large search on, and takes a thread and an
    /// inotify watch for each directory. Where changes cannot be watched, searches scan as before.
    #[must_use]
    pub fn live_index(self, limits: IndexLimits) -> Self {
        Self { index: Some(Arc::new(LiveIndex::new(self.root.clone(), limits))), ..self }
    }

    /// Says that each top directory is another tenant's (rule N2). No link then leaves the one that
    /// it is in. A path is also refused if its first name is on the disk in another case, as it can
    /// be on a disk that ignores case.
    #[must_use]
    pub fn holds_namespaces(self, holds_namespaces: bool) -> Self {
        Self { holds_namespaces, ..self }
    }

    /// Reads absolute links as a process would that sees the root at `path`, as in a container.
    #[must_use]
    pub fn mounted_at(self, path: impl Into<PathBuf>) -> Self {
        Self { link_prefixes: [path.into()].into(), ..self }
    }

    /// Adds another path by which absolute links may lead to the root.
    #[must_use]
    pub fn also_mounted_at(self, path: impl Into<PathBuf>) -> Self {
        let link_prefixes = self.link_prefixes.iter().cloned().chain([path.into()]).collect();
        Self { link_prefixes, ..self }
    }

    /// The way from the root to an absolute link's target, if that is inside.
    pub(crate) fn inside<'a>(&self, target: &'a Path) -> Option<&'a Path> {
        self.link_prefixes.iter().find_map(|prefix| target.strip_prefix(prefix).ok())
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

    /// As [`run`](Self::run), but on the call's own thread if it has one. A trip to another would
    /// cost more than most work does.
    pub(crate) async fn run_for<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        may_block: bool,
        work: impl FnOnce(&Self, &VirtualPath) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if may_block {
            return self.check_root().and_then(|()| work(self, path));
        }
        self.run(path, work).await
    }

    /// Runs `work` on a thread that may block.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        work: impl FnOnce(&Self, &VirtualPath) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let disk = self.clone();
        let path = path.clone();
        unblock(move || disk.check_root().and_then(|()| work(&disk, &path))).await
    }

    /// A root that has been deleted would pass for an empty one (rule P5).
    pub(crate) fn check_root(&self) -> Result<()> {
        let Ok(open) = rustix::fs::fstat(&self.root) else { return Ok(()) };
        // Some file systems count no links at all, so the name is asked too.
        let is_named =
            || rustix::fs::stat(&*self.host_dir).is_ok_and(|it| it.st_ino == open.st_ino);
        if open.st_nlink == 0 && !is_named() {
            let message = "the mounted directory was deleted. Restart agentfs to use a new one";
            return Err(Error::new(ErrorKind::InvalidConfig, message));
        }
        Ok(())
    }

    /// Runs a change after this process's earlier ones in its directory (rule W4). Otherwise each
    /// would hold a thread while it polled for the directory's lock.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        context: &CallContext,
        holds_file: bool,
        work: impl FnOnce(&Self, &VirtualPath) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let disk = self.clone();
        let path = path.clone();
        let waiting = context.waiting().nested();
        let may_block = context.may_block;
        // A thread cannot be stopped, so a dropped call must keep its turn until the work has ended.
        background::see_through(waiting.clone(), async move {
            let change = async {
                let reserved = if holds_file {
                    disk.reserve(&path, u64::MAX, may_block).await?
                } else {
                    Reservation::default()
                };
                disk.run_for(&path, may_block, move |disk, path| {
                    let _reserved = reserved;
                    work(disk, path)
                })
                .await
            };
            let dir = path.parent().unwrap_or_else(VirtualPath::root);
            let answer = disk.traffic.in_turn(&dir, disk.settings.timeout, &waiting, change).await;
            // The queue's own refusal names the directory.
            answer.map_err(|error| if error.path() == Some(&dir) { error.at(&path) } else { error })
        })
        .await
    }

    /// Makes room in the budget for a file, or for its first `most` bytes (rule U1).
    async fn reserve(&self, path: &VirtualPath, most: u64, may_block: bool) -> Result<Reservation> {
        let found =
            self.run_for(path, may_block, |disk, path| disk.find(path, &Default::default())).await;
        let size = found.map_or(0, |(_, file)| file.size).min(self.settings.max_file_bytes);
        self.traffic.reserve(path, size.min(most), self.settings.timeout).await
    }

    /// Works on one item after another, and on no more once the call is dropped.
    async fn run_each<I: Send + 'static, T: Clone + Send + 'static>(
        &self,
        items: Vec<I>,
        may_block: bool,
        work: impl Fn(&Self, I) -> Result<T> + Send + 'static,
    ) -> Vec<Result<T>> {
        let count = items.len();
        let (cancel, _on_drop) = Cancel::pair();
        let wanted = items.into_iter().take_while(move |_| !cancel.is_set());
        let all = move |disk: &Self, _: &_| Ok(wanted.map(|item| work(disk, item)).collect());
        let answers = self.run_for(&VirtualPath::root(), may_block, all).await;
        answers.unwrap_or_else(|error| vec![Err(error); count])
    }
}

#[async_trait]
impl Backend for Disk {
    fn capabilities(&self) -> Capabilities {
        let root =
            Mount::new(VirtualPath::root()).host_dir(self.host_dir()).ignores_files(self.gitignore);
        Capabilities::standard()
            .with(Capability::AtomicTree)
            .with(Capability::EmptyDirectories)
            .with_mounts([self.settings.declared_in(root)])
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        let may_block = options.context.may_block;
        let stat = move |disk: &Self, path: &_| Ok(disk.find(path, &options.context.filter)?.1);
        self.run_for(path, may_block, stat).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.run(path, move |disk, path| disk.list_dir(path, &options)).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        let (cancel, _on_drop) = Cancel::pair();
        // Most files are small, and take one trip to a thread.
        let asked = options.clone();
        if let Some(read) =
            self.run(path, move |disk, path| disk.read_small_file(path, &asked)).await?
        {
            return Ok(read);
        }
        // A larger file is streamed, and then only what is returned is held.
        let returned = options.max_binary_bytes.zip(options.max_text_bytes);
        let returned = returned.map_or(u64::MAX, |(binary, text)| binary.max(text as u64));
        let reserved = self.reserve(path, returned.max(WHOLE_FILE_BYTES as u64), false).await?;
        let read = move |disk: &Self, path: &_| {
            let _reserved = reserved;
            disk.read_file(path, &options, &cancel)
        };
        self.run(path, read).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        self.settings.check_size(path, text.len() as u64)?;
        let text = text.to_owned();
        let context = options.context.clone();
        self.change(path, &context, true, move |disk, path| disk.write_file(path, &text, &options))
            .await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        let context = options.context.clone();
        self.change(path, &context, true, move |disk, path| disk.edit_file(path, &options)).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        self.run_for(path, options.context.may_block, move |disk, path| {
            disk.delete_path(path, &options).map(Deleted::new)
        })
        .await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        let (cancel, _on_drop) = Cancel::pair();
        self.run(path, move |disk, path| disk.find_files(path, &options, &cancel)).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        let (cancel, _on_drop) = Cancel::pair();
        self.run(path, move |disk, path| disk.find_lines(path, &options, &cancel)).await
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let may_block = options.context.may_block;
        let unsynced = (self.sync && files.len() > 1).then(Arc::<UnsyncedDirs>::default);
        let batch = Self { unsynced: unsynced.clone(), ..self.clone() };
        let upload = move |disk: &Self, file| disk.upload_file(&file, &options.context.filter);
        let answers = batch.run_each(files, may_block, upload).await;
        let Some(unsynced) = unsynced else { return answers };
        let sync = move |_: &Self, root: &_| unsynced.sync().at(root);
        let synced = self.run_for(&VirtualPath::root(), may_block, sync).await;
        answers
            .into_iter()
            .map(|answer| answer.and_then(|it| synced.clone().map(|()| it)))
            .collect()
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let may_block = options.context.may_block;
        let download = move |disk: &Self, path| disk.download_file(&path, &options.context.filter);
        self.run_each(paths.to_vec(), may_block, download).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    fn may_bypass(&self, _: &VirtualPath) -> bool {
        true
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}
