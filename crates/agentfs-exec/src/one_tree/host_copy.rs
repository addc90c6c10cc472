//! A copy of a tree's mounts on this machine, for a container to be given.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use agentfs_disk::Disk;
use agentfs_kit::{Settings, unblock};

use crate::sandbox::scratch::{self, Scratch};

/// A temporary directory for [`OneTreeBuilder::in_container`](super::OneTreeBuilder::in_container)
/// to keep its copy in. It is cheap to clone, and is removed with the last clone.
#[derive(Debug, Clone)]
pub struct HostCopy {
    scratch: Arc<Scratch>,
    mounts: Vec<VirtualPath>,
}

impl HostCopy {
    /// Makes a directory for each of these mounts, other than `/`.
    pub async fn new(mounts: impl IntoIterator<Item = VirtualPath>) -> Result<Self> {
        let mounts: Vec<_> = mounts.into_iter().filter(|mount| !mount.is_root()).collect();
        unblock(move || {
            let scratch = Scratch::new().map_err(scratch::failed)?;
            make_dirs(&scratch.root(), &mounts)?;
            Ok(Self { scratch: Arc::new(scratch), mounts })
        })
        .await
    }

    /// The host directories that the container must be given, each with its path there.
    ///
    /// None is inside another, so no command can put a link on the way to one.
    pub fn shares(&self) -> impl Iterator<Item = (PathBuf, &VirtualPath)> {
        let is_outermost =
            |mount: &&VirtualPath| !mount.ancestors().any(|it| self.mounts.contains(&it));
        self.mounts.iter().filter(is_outermost).map(|mount| (inside(&self.top(), mount), mount))
    }

    pub(super) fn top(&self) -> PathBuf {
        self.scratch.root()
    }

    pub(super) fn has_room_for(&self, mount: &VirtualPath) -> bool {
        self.mounts.iter().any(|own| mount.starts_with(own))
    }
}

/// The host path of `path`, in a copy that is kept in the directory `top`.
pub(super) fn inside(top: &Path, path: &VirtualPath) -> PathBuf {
    top.join(VirtualPath::unescape_os(&path.as_str()[1..]))
}

pub(super) fn make_dirs(top: &Path, dirs: &[VirtualPath]) -> Result<()> {
    for dir in dirs {
        std::fs::create_dir_all(inside(top, dir)).map_err(|error| {
            Error::new(ErrorKind::Other, "the copy for commands cannot be made").with_source(error)
        })?;
    }
    Ok(())
}

/// The backend of a copy. It is only scratch, so it is never synced to the disk. It blocks.
pub(super) fn open(top: PathBuf, max_file_bytes: u64) -> Result<Disk> {
    let mut settings = Settings::new();
    settings.max_file_bytes = settings.max_file_bytes.max(max_file_bytes);
    Ok(Disk::open(top)?.sync(false).with_settings(settings))
}

/// Fails if a copy at `top` would be copied again with each command.
pub(super) fn check_apart(top: &Path, copied_dir: Option<&Path>) -> Result<()> {
    if copied_dir.is_some_and(|dir| top.starts_with(dir)) {
        let message = "the temporary directory is inside one that commands are to be shown. Set \
                       TMPDIR to another";
        return Err(Error::new(ErrorKind::InvalidConfig, message));
    }
    Ok(())
}
