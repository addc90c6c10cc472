//! The guarded directories, under their three names: the tree's, the host's and the sandbox's.

use std::{
    ffi::OsStr,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{Action, Backend, BackendExt, CallContext, Filter, Mount, Outcome, VirtualPath};
use agentfs_kit::{CallContextExt, OpenDirs, is_local_disk, unblock};
use rustix::fs::{self, Mode, ResolveFlags};

use super::{Answer, Errno, place::DIRECTORY};

/// A mount that can be guarded.
#[derive(Debug, Clone)]
pub struct Area {
    pub(super) top: VirtualPath,
    pub(super) dir: Arc<Path>,
    /// A handle on `dir`.
    handle: Arc<OwnedFd>,
    /// What needs no asking about, by its path from `top`.
    plain: Filter,
    pub(super) hears_reads: bool,
    pub(super) is_read_only: bool,
}

/// Something that is mounted in a sandbox.
#[derive(Debug, Clone)]
pub struct SandboxMount {
    /// Its path there.
    pub at: PathBuf,
    /// The host directory that it shows, if it shows one read-only.
    pub shows: Option<PathBuf>,
}

impl Area {
    /// Gives `None` unless `mount` is a directory on a disk of this machine, and every wrapper lets
    /// programs read it by themselves.
    pub async fn of(tree: &Arc<dyn Backend>, mount: &Mount) -> Option<Self> {
        let dir = mount.host_dir.clone()?;
        let context = CallContext::new().never_ask(true).from_program(true);
        let exposed = tree.perform_on_nodes(&mount.path, Action::Expose, context).await;
        let Ok(Some(Outcome::Exposed { plain, hears_reads })) = exposed else { return None };
        let (top, is_read_only) = (mount.path.clone(), mount.is_read_only);
        let open = move || {
            let handle = Arc::new(fs::open(&dir, DIRECTORY, Mode::empty()).ok()?);
            // Elsewhere, another machine could save a hidden file anew, unheard.
            let is_local = is_local_disk(fs::fstatfs(&handle).ok()?.f_type as u32);
            let dir = dir.into();
            is_local.then_some(Self { top, dir, handle, plain, hears_reads, is_read_only })
        };
        unblock(move || Ok(open())).await.ok()?
    }

    /// Opens the host's directory that has `path`, if there is no link on the way, and lends it.
    pub(super) fn open_parent(
        &self,
        path: &VirtualPath,
        open_dirs: &OpenDirs,
    ) -> rustix::io::Result<Arc<OwnedFd>> {
        let relative = path.relative_to(&self.top).unwrap_or_default();
        let Some((parent, _)) = relative.rsplit_once('/') else { return Ok(self.handle.clone()) };
        let parent = VirtualPath::unescape_os(parent);
        if let Some(handle) = open_dirs.get(&self.dir, &parent) {
            return Ok(handle);
        }
        let beneath = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let handle =
            Arc::new(fs::openat2(&self.handle, &*parent, DIRECTORY, Mode::empty(), beneath)?);
        open_dirs.lend(&self.dir, &parent, handle.clone());
        Ok(handle)
    }

    fn own_path(&self, path: &VirtualPath) -> Option<VirtualPath> {
        path.rebase(&self.top, &VirtualPath::root()).ok()
    }

    /// Whether the file at `path`, or else the directory, can be read whatever it holds.
    pub(super) fn is_plain(&self, path: &VirtualPath, is_dir: bool) -> bool {
        let passes = |own| if is_dir { self.plain.enters(&own) } else { self.plain.admits(&own) };
        self.own_path(path).is_some_and(passes)
    }

    pub(super) fn is_all_plain_under(&self, dir: &VirtualPath) -> bool {
        self.own_path(dir).is_some_and(|own| self.plain.admits_all_under(&own))
    }

    /// Whether `dir` holds something that a rule may be about, under too long a path to ask. It blocks.
    pub(super) fn has_unjudged_in(&self, dir: &VirtualPath) -> bool {
        let is_near_limit =
            dir.as_str().len() + VirtualPath::MAX_SEGMENT_BYTES >= VirtualPath::MAX_BYTES;
        let children = || std::fs::read_dir(self.on_host(dir)).into_iter().flatten().flatten();
        is_near_limit
            && !self.own_path(dir).is_some_and(|own| self.plain.admits_unnameable_in(&own))
            && children().any(|child| join(dir, child.file_name()).is_err())
    }

    pub(super) fn on_host(&self, path: &VirtualPath) -> PathBuf {
        beneath(&self.dir, path.relative_to(&self.top).unwrap_or_default())
    }

    fn path_of(&self, on_host: &Path) -> Option<Answer<VirtualPath>> {
        Some(join(&self.top, within(on_host, &self.dir)?))
    }
}

/// As [`Path::strip_prefix`], for paths with no `.` or spare slash. That one costs a call too much.
fn within<'a>(path: &'a Path, dir: &Path) -> Option<&'a OsStr> {
    let dir = dir.as_os_str().as_bytes();
    match path.as_os_str().as_bytes().strip_prefix(dir)? {
        [b'/', rest @ ..] => Some(OsStr::from_bytes(rest)),
        rest => (rest.is_empty() || dir == b"/").then_some(OsStr::from_bytes(rest)),
    }
}

fn beneath(dir: &Path, relative: &str) -> PathBuf {
    if relative.is_empty() { dir.to_owned() } else { dir.join(VirtualPath::unescape_os(relative)) }
}

pub(super) fn join(dir: &VirtualPath, relative: impl AsRef<Path>) -> Answer<VirtualPath> {
    dir.join(&VirtualPath::escape_os(relative.as_ref())).map_err(|_| Errno(libc::ENAMETOOLONG))
}

pub(super) struct Areas {
    /// The innermost on the host comes first.
    areas: Vec<Area>,
    /// Each mount of the sandbox, the innermost first, with the tree's directory that it shows.
    mounts: Vec<(PathBuf, Option<VirtualPath>)>,
}

impl Areas {
    pub(super) fn new(mut areas: Vec<Area>, mounts: Vec<SandboxMount>) -> Self {
        areas.sort_by(|a, b| b.dir.cmp(&a.dir));
        let mut all = Self { areas, mounts: Vec::new() };
        for SandboxMount { at, shows } in mounts {
            all.mounts.push((at, shows.and_then(|dir| all.of_host_path(&dir))));
        }
        // Of two at one path, the later covers the earlier.
        all.mounts.sort_by(|a, b| a.0.cmp(&b.0));
        all.mounts.reverse();
        all
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Area> {
        self.areas.iter()
    }

    pub(super) fn holding(&self, path: &VirtualPath) -> Option<&Area> {
        self.iter().filter(|area| path.starts_with(&area.top)).max_by_key(|area| &area.top)
    }

    pub(super) fn on_host(&self, path: &VirtualPath) -> Answer<PathBuf> {
        Ok(self.holding(path).ok_or(Errno(libc::ENOENT))?.on_host(path))
    }

    pub(super) fn of_host_path(&self, on_host: &Path) -> Option<VirtualPath> {
        self.iter().find_map(|area| area.path_of(on_host))?.ok()
    }

    /// The tree's path for one of the sandbox's, which has no links in it.
    pub(super) fn of_sandbox_path(&self, inside: &Path) -> Answer<Option<VirtualPath>> {
        let mut mounts = self.mounts.iter();
        match mounts.find_map(|(at, shown)| Some((shown, within(inside, at)?))) {
            Some((Some(dir), rest)) => join(dir, rest).map(Some),
            _ => Ok(None),
        }
    }

    /// Wherever the sandbox shows `path`, unless something is mounted at or beneath it there.
    pub(super) fn in_sandbox(&self, path: &VirtualPath) -> Vec<PathBuf> {
        let mounts = self.mounts.iter();
        let places =
            mounts.filter_map(|(at, shown)| Some(beneath(at, path.relative_to(shown.as_ref()?)?)));
        let is_free = |place: &PathBuf| {
            !self.mounts.iter().any(|(at, _)| at.starts_with(place))
                && self.of_sandbox_path(place).is_ok_and(|found| found.as_ref() == Some(path))
        };
        places.filter(is_free).collect()
    }

    /// Whether the sandbox has something mounted at this path.
    pub(super) fn is_mount_point(&self, inside: &Path) -> bool {
        self.mounts.iter().any(|(at, _)| at.as_os_str() == inside.as_os_str())
    }
}
