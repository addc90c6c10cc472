//! Lending a disk the directories that its caller has open.

use std::{
    ffi::{OsStr, OsString},
    os::fd::OwnedFd,
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;

/// One of a call's extensions: real directories that the caller has just opened, with no link on the
/// way. Several layers may look at one path in a call, and the disk then need not find its directory
/// for each of them. Clones share the list.
#[derive(Debug, Clone, Default)]
pub struct OpenDirs(Arc<Mutex<Vec<OpenDir>>>);

#[derive(Debug)]
struct OpenDir {
    root: Arc<Path>,
    relative: OsString,
    handle: Arc<OwnedFd>,
}

impl OpenDirs {
    /// Lends `handle`, which is on the directory `relative` in the mount whose host directory is `root`.
    pub fn lend(&self, root: &Arc<Path>, relative: &OsStr, handle: Arc<OwnedFd>) {
        self.0.lock().push(OpenDir { root: root.clone(), relative: relative.to_owned(), handle });
    }

    /// The handle that has been lent for that directory, if any.
    pub fn get(&self, root: &Path, relative: &OsStr) -> Option<Arc<OwnedFd>> {
        let is_it =
            |dir: &&OpenDir| dir.relative == relative && dir.root.as_os_str() == root.as_os_str();
        self.0.lock().iter().find(is_it).map(|dir| dir.handle.clone())
    }

    /// Takes them all back. Do so after each change, since a directory may then be moved.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

impl PartialEq for OpenDirs {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
