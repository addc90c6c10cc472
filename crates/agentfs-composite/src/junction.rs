//! What mounts hide in the backend that they are mounted in.
//!
//! A junction is a directory that has a mount somewhere beneath it. The backend that owns its path
//! may have nothing there, or files that the mount takes the place of. Those files are shadowed.

use std::sync::Arc;

use agentfs_core::{ErrorKind, PathFilter, Result, VirtualPath};

/// A filter that leaves out what one backend holds in the way of the mounts at these prefixes.
#[derive(Debug, Clone)]
pub(crate) struct Unshadowed(pub(crate) Arc<[VirtualPath]>);

impl PathFilter for Unshadowed {
    fn admits(&self, path: &VirtualPath) -> bool {
        !self.0.iter().any(|mount| path.starts_with(mount) || mount.starts_with(path))
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        !self.0.iter().any(|mount| dir.starts_with(mount))
    }

    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.admits(dir)
    }
}

/// Takes a junction as empty if the backend that owns it has no directory there, or only something
/// that the mounts hide. A refusal by the storage itself stays an error (rule C3).
pub(crate) fn or_empty<T: Default>(answer: Result<T>) -> Result<T> {
    use ErrorKind::{NotADirectory, NotFound};
    match answer {
        Err(e) if matches!(e.kind(), NotFound | NotADirectory) || e.is_filtered() => {
            Ok(T::default())
        }
        answer => answer,
    }
}
