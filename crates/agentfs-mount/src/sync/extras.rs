//! Modes and links, for a copy on another machine, whose backend offers only files and their bytes.
//!
//! They are read back from the copy only where the tree has a real directory, since a store could
//! not keep them.

use std::{fmt, path::PathBuf};

use agentfs_core::{Result, VirtualPath, async_trait};

/// Another way to the files of a copy.
#[async_trait]
pub trait ModesAndLinks: fmt::Debug + Send + Sync {
    /// The mode of each of these files that is there.
    async fn modes(&self, files: &[VirtualPath]) -> Result<Vec<(VirtualPath, u32)>>;

    /// Gives files one mode. It leaves those that have it already untouched.
    async fn set_mode(&self, files: &[VirtualPath], mode: u32) -> Result<()>;

    /// Each link beneath a directory, with its target.
    async fn links(&self, dir: &VirtualPath) -> Result<Vec<(VirtualPath, PathBuf)>>;

    /// Makes a link where there is nothing, or with no target, removes a link.
    async fn set_link(&self, path: &VirtualPath, target: Option<PathBuf>) -> Result<()>;
}

/// The mode that a file of the tree has in such a copy. Its owner can always write it, or the next
/// version could not be sent there.
pub(super) fn mode_in_copy(mode: u32) -> u32 {
    (mode & 0o777) | 0o600
}
