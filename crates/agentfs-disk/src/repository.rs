//! Finding a git repository's own files (rule K4).
//!
//! The repository that the root is in may keep them outside the root, as a worktree does. That one
//! is found when the disk is opened. Any other is looked for inside the root alone, since an agent
//! can write a `.git` file that points anywhere.

use std::{
    fs::File,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::{Component, Path},
    sync::{Arc, OnceLock},
};

use agentfs_core::{Filter, VirtualPath};
use agentfs_kit::ignores::{GitIndex, MAX_INDEX_BYTES, Tracker};

use crate::{
    Disk, dir,
    git_dir::{GitDir, pointer, read_start},
    index::LiveIndex,
};

/// One repository, for the length of one search.
pub(crate) struct Repository {
    /// The highest directory of it that is inside the root.
    top: VirtualPath,
    git_dir: Option<GitDir>,
    /// It is read when a rule first matches something.
    index: OnceLock<Arc<GitIndex>>,
    live_index: Option<Arc<LiveIndex>>,
}

impl GitDir {
    fn inside(disk: &Disk, handle: &OwnedFd, dir: &VirtualPath) -> Option<Self> {
        let handle = match pointer(handle) {
            None => dir::enter(handle, ".git".as_ref()).ok()?,
            Some(target) => {
                let target = resolve(disk, dir, Path::new(&target))?;
                let (place, _) = disk.find(&target, &Filter::default()).ok()?;
                dir::enter(place.dir(), &place.name).ok()?
            }
        };
        Some(Self { handle: Arc::new(handle), prefix: String::new() })
    }
}

/// The path in the root that `target` names from `dir`, unless it is outside.
fn resolve(disk: &Disk, dir: &VirtualPath, target: &Path) -> Option<VirtualPath> {
    let (mut path, rest) = match disk.inside(target) {
        Some(rest) => (VirtualPath::root(), rest),
        None => (dir.clone(), target),
    };
    for part in rest.components() {
        path = match part {
            Component::CurDir => path,
            Component::ParentDir => path.parent()?,
            Component::Normal(name) => path.join(&VirtualPath::escape_os(name)).ok()?,
            Component::RootDir | Component::Prefix(_) => return None,
        };
    }
    Some(path)
}

/// Its version and the checksum at its end, which git can be told to leave out. It also gives its size.
fn key_of_index(file: &File) -> Option<(Vec<u8>, usize)> {
    let stat = rustix::fs::fstat(file).ok()?;
    let mut checksum = [0; 20];
    let size = usize::try_from(stat.st_size).ok()?;
    file.read_exact_at(&mut checksum, size.checked_sub(20)? as u64).ok()?;
    Some(([dir::version(&stat).as_str().as_bytes(), &checksum].concat(), size))
}

impl Repository {
    /// The one that the root is in, if any.
    pub(crate) fn around(disk: &Disk) -> Option<Self> {
        let git_dir = Some(disk.git_dir.clone()?);
        Some(Self::new(disk, VirtualPath::root(), git_dir))
    }

    /// The one whose `.git` is in `dir`.
    pub(crate) fn at(disk: &Disk, handle: &OwnedFd, dir: &VirtualPath) -> Self {
        let of_root = || disk.git_dir.clone().filter(|it| dir.is_root() && it.prefix.is_empty());
        let git_dir = GitDir::inside(disk, handle, dir).or_else(of_root);
        Self::new(disk, dir.clone(), git_dir)
    }

    fn new(disk: &Disk, top: VirtualPath, git_dir: Option<GitDir>) -> Self {
        Self { top, git_dir, index: OnceLock::new(), live_index: disk.index.clone() }
    }

    fn read_index(&self, git_dir: &GitDir) -> Arc<GitIndex> {
        let file = dir::open_file(&git_dir.handle, "index");
        let key = file.as_ref().ok().and_then(key_of_index);
        let read = |file| read_start(file, MAX_INDEX_BYTES);
        let parse = || {
            let own = GitIndex::parse(&read(file)).unwrap_or_default();
            own.with_shared(|name| Some(read(dir::open_file(&git_dir.handle, name))))
        };
        match self.live_index.as_ref().zip(key) {
            Some((live, (key, size))) => live.git_indexes.get_or_parse(&key, size, parse),
            None => Arc::new(parse()),
        }
    }
}

impl Tracker for Repository {
    fn tracks(&self, path: &VirtualPath, is_dir: bool) -> bool {
        let (Some(git_dir), Some(relative)) = (&self.git_dir, path.relative_to(&self.top)) else {
            return false;
        };
        let index = self.index.get_or_init(|| self.read_index(git_dir));
        index.tracks(VirtualPath::unescape(&[&git_dir.prefix, relative].concat()), is_dir)
    }
}
