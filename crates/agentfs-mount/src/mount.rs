//! Mounting and unmounting.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{Backend, Capability, Error, ErrorKind, Result};
use agentfs_kit::{Settings, unblock};
use fuser::{BackgroundSession, Config, MountOption};
use rustix::process::{getegid, geteuid};

use crate::{
    files::Files,
    fuse::Fuse,
    tree::{Line, Tree},
    watchdog::Watchdog,
};

/// Each waits for the backend in turn, so this is how many requests a slow store can hold up.
const THREADS: usize = 8;

/// A backend that is about to be mounted.
#[derive(Debug)]
#[must_use]
pub struct MountBuilder {
    backend: Arc<dyn Backend>,
    max_file_bytes: u64,
}

/// A backend that is mounted. Dropping it unmounts it, and blocks while it does.
pub struct Mounted {
    dir: PathBuf,
    files: Arc<Files>,
    // The session goes first, so that the watchdog is let go only once the mount has gone.
    session: Option<BackgroundSession>,
    _watchdog: Watchdog,
}

impl MountBuilder {
    /// Starts with the backend, under whatever policies it has.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend), max_file_bytes: Settings::new().max_file_bytes }
    }

    /// The size at which a write to a file that is held whole fails. The default is 64 MiB, which is
    /// what a store takes unless it is set otherwise.
    pub fn max_file_bytes(self, max_file_bytes: u64) -> Self {
        Self { max_file_bytes, ..self }
    }

    /// Mounts it on an empty directory, for this user alone. The runtime must have several threads.
    pub async fn at(self, dir: impl AsRef<Path>) -> Result<Mounted> {
        let (dir, runtime) = (dir.as_ref().to_owned(), tokio::runtime::Handle::current());
        unblock(move || {
            let line = Line::new(self.backend, runtime);
            let dir = check_mount_point(&dir, &line)?;
            let mut config = Config::default();
            config.n_threads = Some(THREADS);
            config.mount_options =
                vec![MountOption::FSName("agentfs".into()), MountOption::NoAtime];
            config.mount_options.extend([MountOption::NoDev, MountOption::NoSuid]);
            config
                .mount_options
                .extend((!line.capabilities.has(Capability::Write)).then_some(MountOption::RO));

            let files = Arc::new(Files::new(Tree::new(line), self.max_file_bytes));
            let fuse = Fuse {
                files: files.clone(),
                owner: (geteuid().as_raw(), getegid().as_raw()),
                changes: Default::default(),
            };
            let watchdog = Watchdog::start(&dir).map_err(no_fuse)?;
            let session = fuser::spawn_mount(fuse, &dir, &config).map_err(no_fuse)?;
            Ok(Mounted { dir, files, session: Some(session), _watchdog: watchdog })
        })
        .await
    }
}

/// Gives its path with no links in it.
fn check_mount_point(dir: &Path, line: &Line) -> Result<PathBuf> {
    let invalid =
        |why: &str| Error::new(ErrorKind::InvalidConfig, format!("{} {why}", dir.display()));
    let opened = dir.canonicalize().and_then(|dir| Ok((dir.read_dir()?.next().is_none(), dir)));
    let (is_empty, dir) =
        opened.map_err(|error| invalid(&format!("cannot be mounted on: {}", error.kind())))?;
    if !is_empty {
        return Err(invalid("is not empty, and a mount would hide what it holds"));
    }
    // Each request for it would wait for another, until no thread was left to answer.
    let mut served = line.capabilities.mounts().iter().filter_map(|mount| mount.host_dir.as_ref());
    if served.any(|served| dir.starts_with(served)) {
        return Err(invalid("is inside a directory that it would show. Mount it somewhere else"));
    }
    Ok(dir)
}

fn no_fuse(error: io::Error) -> Error {
    let message = "FUSE cannot be used here. It needs the right to open /dev/fuse and, for any user \
                   but root, fusermount3 from the package fuse3";
    Error::new(ErrorKind::Unsupported, message).with_source(error)
}

impl Mounted {
    /// The directory, with no links in its path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Why requests have failed since this was last called, where a program was given only a
    /// number: a rule, a quota, a hook, an outage, or another writer. There are at most 100.
    pub fn take_refusals(&self) -> Vec<Error> {
        self.files.tree.line.take_refusals()
    }

    /// Whether it is still mounted. Someone may have unmounted it from outside.
    pub fn is_mounted(&self) -> bool {
        // The session's threads hold the only other reference, and end with the mount.
        Arc::strong_count(&self.files) > 1
    }

    /// Unmounts, and saves the files that programs still have open. It fails if one cannot be.
    pub async fn unmount(mut self) -> Result<()> {
        unblock(move || {
            self.take_refusals();
            self.end();
            self.take_refusals().into_iter().next().map_or(Ok(()), Err)
        })
        .await
    }

    fn end(&mut self) {
        if let Some(session) = self.session.take() {
            drop(session);
            // The runtime's own threads may not wait for it, and this may be one of them.
            std::thread::scope(|threads| drop(threads.spawn(|| self.files.save_all())));
        }
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Mounted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mounted").field("dir", &self.dir).finish_non_exhaustive()
    }
}
