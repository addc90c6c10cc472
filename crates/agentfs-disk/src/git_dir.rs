//! Where a git repository keeps its own files.

use std::{fs::File, io::Read, os::fd::OwnedFd, path::Path, sync::Arc};

use agentfs_core::VirtualPath;

use crate::dir;

const MAX_POINTER_BYTES: u64 = 4096;

/// The directory in which a repository keeps its index.
#[derive(Debug, Clone)]
pub(crate) struct GitDir {
    pub(crate) handle: Arc<OwnedFd>,
    /// The way from the top of the repository to the directory that is searched, with a `/` after it
    /// unless it is empty.
    pub(crate) prefix: String,
}

/// The start of a regular file, or nothing. Rules that cannot be read hide nothing, which is the
/// safe way to be wrong.
pub(crate) fn read_start(file: rustix::io::Result<File>, most: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Ok(file) = file
        && file.metadata().is_ok_and(|metadata| metadata.is_file())
    {
        let _ = file.take(most).read_to_end(&mut bytes);
    }
    bytes
}

/// Where the `.git` in `dir` points, if it is a file, as that of a submodule or a worktree is.
pub(crate) fn pointer(dir: &OwnedFd) -> Option<String> {
    let text =
        String::from_utf8(read_start(dir::open_file(dir, ".git"), MAX_POINTER_BYTES)).ok()?;
    Some(text.strip_prefix("gitdir:")?.trim().to_owned())
}

impl GitDir {
    pub(crate) fn around(root: &Path) -> Option<Self> {
        let top = root.ancestors().find(|dir| dir.join(".git").exists())?;
        let target = pointer(&dir::open_root(top).ok()?).unwrap_or_else(|| ".git".to_owned());
        let handle = dir::open_root(&top.join(target).canonicalize().ok()?).ok()?;
        let below = VirtualPath::escape_os(root.strip_prefix(top).ok()?);
        let prefix = if below.is_empty() { String::new() } else { format!("{below}/") };
        Some(Self { handle: Arc::new(handle), prefix })
    }
}
