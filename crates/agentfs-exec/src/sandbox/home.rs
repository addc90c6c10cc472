//! What a sandbox is asked to keep between runs.

use std::path::PathBuf;

/// A home directory for commands that lasts, with the user's package caches.
///
/// The tools find the same files there. It is no mount of the tree, so no history records it and no
/// rule binds commands in it. Several processes may use one at once.
#[derive(Debug, Clone)]
#[must_use]
pub struct Home {
    pub(super) path: PathBuf,
    pub(super) store: PathBuf,
    pub(super) files: Vec<(PathBuf, String)>,
    pub(super) caches: Vec<Cache>,
    pub(super) mounts: Vec<PathBuf>,
}

/// A host directory that commands can read and add to, though the directory itself never changes.
#[derive(Debug, Clone)]
#[must_use]
pub struct Cache {
    pub(super) host_dir: PathBuf,
    pub(super) path: PathBuf,
    pub(super) works_read_only: bool,
}

impl Home {
    /// A home that commands find at `path`. It is kept in the host directory `store`, which must be
    /// out of their reach.
    pub fn new(path: impl Into<PathBuf>, store: impl Into<PathBuf>) -> Self {
        let (path, store) = (path.into(), store.into());
        Self { path, store, files: Vec::new(), caches: Vec::new(), mounts: Vec::new() }
    }

    /// Puts a file in it. What commands make of the file is kept until another `text` is given. An
    /// empty one only replaces an earlier text.
    pub fn file(mut self, relative_path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        self.files.push((relative_path.into(), text.into()));
        self
    }

    /// Adds a cache, which need not be inside the home.
    pub fn cache(mut self, cache: Cache) -> Self {
        self.caches.push(cache);
        self
    }

    /// Says where the tree has a mount. Commands do not see one inside the home otherwise.
    pub fn room_for(mut self, mount: impl Into<PathBuf>) -> Self {
        self.mounts.push(mount.into());
        self
    }
}

impl Cache {
    /// Shows `host_dir` at `path`. It starts empty if `host_dir` is missing or hidden, or if this
    /// machine has no overlay file system for ordinary users.
    pub fn new(host_dir: impl Into<PathBuf>, path: impl Into<PathBuf>) -> Self {
        Self { host_dir: host_dir.into(), path: path.into(), works_read_only: false }
    }

    /// Whether it is better read-only than empty, where there is no overlay. The default is no.
    pub fn works_read_only(self, works_read_only: bool) -> Self {
        Self { works_read_only, ..self }
    }
}
