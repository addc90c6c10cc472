//! Reading the host where an agent may have been.

use std::path::{Path, PathBuf};

/// Whether the way to `path` leads through the project, where an agent may have changed it.
pub(super) fn is_within(path: &Path, project: &Path) -> bool {
    path.ancestors().any(|above| above.canonicalize().is_ok_and(|it| it.starts_with(project)))
}

/// The user's `PATH`, without what depends on the current directory.
pub(super) fn user_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|dir| dir.is_absolute()).collect()
}

/// The text of a small regular file. A pipe or a device in its place would never end.
pub(super) fn read_small(path: &Path) -> Option<String> {
    const MAX_BYTES: u64 = 1 << 20;
    let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES);
    is_small.then(|| std::fs::read_to_string(path).ok())?
}
