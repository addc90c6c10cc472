//! A backend as a directory, by FUSE. A request goes down through three layers:
//!
//! | Module | Speaks of |
//! |---|---|
//! | `fuse` | the kernel's requests and replies |
//! | `files`, with `inodes` and `locks` | inodes and open files |
//! | `crate::by_path` | paths: real files where the backend has them, and else its whole files |

mod files;
mod freshness;
mod fuse;
mod inodes;
mod locks;
mod watchdog;

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{Backend, CallContext, Capability, Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::{Settings, unblock};
use fuser::{BackgroundSession, Config, MountOption};
use rustix::process::{Resource, Rlimit, getegid, geteuid, getrlimit, setrlimit};

use tokio::runtime::Handle;

use crate::by_path::blocking::BlockingBackend;
use crate::by_path::tree::Tree;
use files::Files;
use fuse::Fuse;
use watchdog::Watchdog;

/// Each waits for the backend in turn, so this is how many requests a slow store can hold up.
const THREADS: usize = 8;

/// A backend that is about to be mounted.
#[derive(Debug)]
#[must_use]
pub struct MountBuilder {
    backend: Arc<dyn Backend>,
    max_file_bytes: u64,
    anchors: Vec<VirtualPath>,
    unlisted: Vec<VirtualPath>,
}

/// A backend that is mounted. Dropping it unmounts it, and blocks while it does.
pub struct Mounted {
    dir: PathBuf,
    is_temporary: bool,
    files: Arc<Files>,
    // The session goes first, so that the watchdog is let go only once the mount has gone.
    session: Option<BackgroundSession>,
    _watchdog: Watchdog,
}

impl MountBuilder {
    /// Starts with the backend, under whatever policies it has.
    pub fn new(backend: impl Backend + 'static) -> Self {
        let max_file_bytes = Settings::new().max_file_bytes;
        Self {
            backend: Arc::new(backend),
            max_file_bytes,
            anchors: Vec::new(),
            unlisted: Vec::new(),
        }
    }

    /// The size at which a write to a file that is held whole fails. The default is 64 MiB, which is
    /// what a store takes unless it is set otherwise.
    pub fn max_file_bytes(self, max_file_bytes: u64) -> Self {
        Self { max_file_bytes, ..self }
    }

    /// Shows these directories whatever the backend and its rules say, so that other things can be
    /// mounted on them or from them. What they hold is still the backend's to say.
    pub fn anchors(mut self, dirs: impl IntoIterator<Item = VirtualPath>) -> Self {
        self.anchors.extend(dirs);
        self
    }

    /// Leaves these directories out of their parents' listings. A program that names one still finds
    /// it, but one that clears the parent, as `git clean` does, passes it by.
    pub fn unlisted(mut self, dirs: impl IntoIterator<Item = VirtualPath>) -> Self {
        self.unlisted.extend(dirs);
        self
    }

    /// Mounts it on an empty directory, for this user alone. The runtime must have several threads.
    ///
    /// It raises this process's limit on open files as far as it may, since every file that a
    /// program has open is open here too.
    pub async fn at(self, dir: impl AsRef<Path>) -> Result<Mounted> {
        let dir = dir.as_ref().to_owned();
        let runtime = Handle::current();
        unblock(move || self.mount(&dir, false, runtime)).await
    }

    /// As [`at`](Self::at), on a new directory that goes when the mount does.
    pub async fn at_temporary_dir(self) -> Result<Mounted> {
        let runtime = Handle::current();
        unblock(move || {
            // Not a `TempDir`, which would delete every file in a mount that could not be undone.
            let dir =
                std::env::temp_dir().join(format!("agentfs-mount-{:016x}", fastrand::u64(..)));
            std::fs::create_dir(&dir).map_err(no_fuse)?;
            self.mount(&dir, true, runtime).inspect_err(|_| drop(std::fs::remove_dir(&dir)))
        })
        .await
    }

    fn mount(self, dir: &Path, is_temporary: bool, runtime: Handle) -> Result<Mounted> {
        let blocking = BlockingBackend::new(self.backend, runtime);
        let dir = check_mount_point(dir, &blocking)?;
        let mut config = Config::default();
        config.n_threads = Some(THREADS);
        config.mount_options = vec![MountOption::FSName("agentfs".into()), MountOption::NoAtime];
        config.mount_options.extend([MountOption::NoDev, MountOption::NoSuid]);
        if !blocking.capabilities.has(Capability::Write) {
            config.mount_options.push(MountOption::RO);
        }
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let tree = Tree::new(blocking, &self.anchors, self.unlisted);
        let files = Arc::new(Files::new(tree, self.max_file_bytes).map_err(no_fuse)?);
        let owner = (geteuid().as_raw(), getegid().as_raw());
        let fuse = Fuse { files: files.clone(), owner };
        let watchdog = Watchdog::start(&dir, is_temporary).map_err(no_fuse)?;
        let session = fuser::spawn_mount(fuse, &dir, &config).map_err(no_fuse)?;
        files.freshness.kernel.get_or_init(|| session.notifier());
        let session = Some(session);
        Ok(Mounted { dir, is_temporary, files, session, _watchdog: watchdog })
    }
}

/// Gives its path with no links in it.
fn check_mount_point(dir: &Path, blocking: &BlockingBackend) -> Result<PathBuf> {
    let invalid =
        |why: &str| Error::new(ErrorKind::InvalidConfig, format!("{} {why}", dir.display()));
    let opened = dir.canonicalize().and_then(|dir| Ok((dir.read_dir()?.next().is_none(), dir)));
    let (is_empty, dir) =
        opened.map_err(|error| invalid(&format!("cannot be mounted on: {}", error.kind())))?;
    if !is_empty {
        return Err(invalid("is not empty, and a mount would hide what it holds"));
    }
    // Each request for it would wait for another, until no thread was left to answer.
    let mut served =
        blocking.capabilities.mounts().iter().filter_map(|mount| mount.host_dir.as_ref());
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
        self.files.tree.blocking.take_refusals()
    }

    /// Makes every change so far show at once, and not within a second. The mount's calls on the
    /// backend then carry the context's trace id. Call it before a command begins.
    pub async fn refresh(&self, context: &CallContext) -> Result<()> {
        self.files.tree.blocking.trace(context.trace_id.clone());
        self.files.changes.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        let freshness = self.files.freshness.clone();
        unblock(move || {
            freshness.expire();
            Ok(())
        })
        .await
    }

    /// Saves the files that are held whole and have changed, whether or not they are still open.
    /// Call it when a command has ended. Its failures are among the refusals.
    pub async fn settle(&self) -> Result<()> {
        let files = self.files.clone();
        unblock(move || {
            files.save_all(false);
            Ok(())
        })
        .await
    }

    /// Waits until the rename that is under way, if any, has been made.
    pub async fn wait_for_rename(&self) {
        let files = self.files.clone();
        let _ = unblock(move || {
            drop(files.hold_paths());
            Ok(())
        })
        .await;
    }

    /// Whether it is still mounted. Someone may have unmounted it from outside.
    pub fn is_mounted(&self) -> bool {
        // The session's threads hold the only other reference, and end with the mount.
        Arc::strong_count(&self.files) > 1
    }

    /// Unmounts, and saves the files that programs still have open. It fails if one cannot be.
    pub async fn unmount(mut self) -> Result<()> {
        unblock(move || {
            // Earlier refusals are dropped, so that only a failure of the last saves is told.
            self.take_refusals();
            self.end();
            match self.take_refusals().into_iter().next() {
                Some(refusal) => Err(refusal),
                None => Ok(()),
            }
        })
        .await
    }

    fn end(&mut self) {
        if let Some(session) = self.session.take() {
            drop(session);
            // Saving blocks on the runtime, which the runtime's own threads must not do. This may be
            // one of them, so the saving gets a thread of its own.
            std::thread::scope(|threads| drop(threads.spawn(|| self.files.save_all(true))));
            if self.is_temporary {
                let _ = std::fs::remove_dir(&self.dir);
            }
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
