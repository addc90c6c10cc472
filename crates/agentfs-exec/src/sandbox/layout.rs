//! What every command of a sandbox sees, whichever mounts it is shown: the system, the programs and
//! the scratch.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use agentfs_core::{Mount, Result, VirtualPath};

use super::{
    bind::Bind,
    bubblewrap::Bubblewrap,
    caches::Placed,
    errors::invalid,
    home::Home,
    kept::Kept,
    scratch::{self, Scratch},
};

pub(crate) const WORKSPACE: &str = "/workspace";
const TMP: &str = "/tmp";
pub(super) const SYSTEM: [&str; 7] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
pub(super) const KERNEL: [&str; 2] = ["/dev", "/proc"];
pub(super) const SHARED_MEMORY: &str = "/dev/shm";

/// What a builder has been asked to show.
#[derive(Debug, Clone, Default)]
pub(super) struct Wanted {
    pub(super) read_only: Vec<(PathBuf, String)>,
    pub(super) programs: Vec<PathBuf>,
    pub(super) hidden: Vec<PathBuf>,
    pub(super) links: Vec<(PathBuf, String)>,
    pub(super) moved: Vec<(String, PathBuf)>,
    pub(super) home: Option<Home>,
    pub(super) network: bool,
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub(super) bubblewrap: Bubblewrap,
    pub(super) scratch: Scratch,
    pub(super) workspace: PathBuf,
    pub(super) has_network: bool,
    /// The system's folders and the toolchains. No rule binds them, or nothing could be run.
    pub(super) programs: Vec<Bind>,
    /// The other host directories that are shown read-only.
    pub(crate) data: Vec<Bind>,
    /// Read-only directories in memory, which hold the deeper mount points.
    pub(super) frames: BTreeSet<VirtualPath>,
    /// Host paths that are kept out of sight, though a directory that is shown holds them.
    pub(super) hidden: Vec<PathBuf>,
    /// Each path that is not in the scratch, and where it leads.
    pub(super) links: Vec<(VirtualPath, VirtualPath)>,
    /// Each mount that commands find at another path than the tools do, and that path.
    pub(super) moved: Vec<(VirtualPath, VirtualPath)>,
    pub(super) kept: Option<Kept>,
    /// Where the home is, and then where each cache is.
    kept_at: Vec<VirtualPath>,
}

/// Whether `path` is at or beneath one of `tops`, each of which is directly in `/`.
fn is_in(path: &VirtualPath, tops: &[&str]) -> bool {
    tops.iter().any(|top| top.strip_prefix('/') == path.segments().next())
}

/// Whether a directory of the host can be shown at `path`, and cover nothing that commands need.
fn can_show_at(path: &VirtualPath) -> bool {
    let is_in_shared_memory = path.as_str().starts_with(&format!("{SHARED_MEMORY}/"));
    !path.is_root() && *path != TMP && (is_in_shared_memory || !is_in(path, &KERNEL))
}

/// The directory that holds `path`, or is it, and that is directly in `/`, `/tmp` or `/dev/shm`.
fn frame_of(path: &VirtualPath) -> Result<VirtualPath> {
    let depth = match path.segments().next() {
        Some("dev") => 3,
        Some("tmp") => 2,
        _ => 1,
    };
    VirtualPath::parse(&Vec::from_iter(path.segments().take(depth)).join("/"))
}

/// A host path as a virtual one, if it is valid as it stands.
pub(super) fn spelled(path: &Path) -> Option<VirtualPath> {
    VirtualPath::parse_exact(&VirtualPath::escape_os(path)).ok()
}

/// The deepest of `dirs` that holds `path`, or is it.
pub(super) fn innermost<'a>(
    dirs: impl IntoIterator<Item = &'a VirtualPath>,
    path: &VirtualPath,
) -> Option<&'a VirtualPath> {
    dirs.into_iter().filter(|dir| path.starts_with(dir)).max()
}

impl Layout {
    pub(super) fn new(workspace: &Path, wanted: &Wanted) -> Result<Self> {
        let mut layout = Self {
            bubblewrap: Bubblewrap::find(workspace)?,
            scratch: Scratch::new().map_err(scratch::failed)?,
            workspace: workspace.to_owned(),
            has_network: wanted.network,
            programs: Vec::new(),
            data: Vec::new(),
            frames: BTreeSet::from(["/etc".parse()?]),
            hidden: wanted.hidden.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            links: Vec::new(),
            moved: Vec::new(),
            kept: None,
            kept_at: Vec::new(),
        };
        for dir in SYSTEM {
            if let Ok(source) = Path::new(dir).canonicalize() {
                layout.programs.push(Bind::read_only(source, dir.parse()?));
            }
        }
        for (mount, path) in &wanted.moved {
            layout.add_move(mount.parse()?, path)?;
        }
        for (host_dir, path) in &wanted.read_only {
            layout.add_data(host_dir, path.parse()?)?;
        }
        let mut caches = match &wanted.home {
            Some(home) => layout.add_home(home)?,
            None => Vec::new(),
        };
        for dir in BTreeSet::from_iter(&wanted.programs) {
            layout.add_programs(dir)?;
        }
        // No mount point can be made for one that a read-only directory lacks.
        caches.retain(|cache| {
            let in_programs = cache.at.parent().is_some_and(|dir| layout.is_read_only(&dir));
            !in_programs || Path::new(&VirtualPath::unescape_os(cache.at.as_str())).is_dir()
        });
        let mut links_in_home = Vec::new();
        for (path, target) in &wanted.links {
            match spelled(path).filter(|path| layout.is_free(path)) {
                Some(path) if layout.is_kept(&path) => links_in_home.push((path, target.parse()?)),
                Some(path) => layout.add_link(path, target.parse()?)?,
                None => {}
            }
        }
        if let (Some(home), Some(at)) = (&wanted.home, layout.kept_at.first()) {
            layout.kept = Some(Kept::open(&layout, home, at, &caches, &links_in_home)?);
        }
        Ok(layout)
    }

    /// Gives the caches that have a place. Commands can write those, so none may hold a mount point.
    fn add_home(&mut self, home: &Home) -> Result<Vec<Placed>> {
        let is_vacant =
            |at: &VirtualPath| self.is_free(at) && self.read_only().all(|it| it.at != *at);
        let at = spelled(&home.path).filter(is_vacant);
        let at =
            at.ok_or_else(|| invalid(format!("a home cannot be at {}", home.path.display())))?;
        self.frame(&at)?;
        self.kept_at.push(at.clone());

        let mut taken = Vec::from_iter(home.mounts.iter().filter_map(|path| spelled(path)));
        taken.extend(self.data.iter().map(|bind| bind.at.clone()));
        taken.extend(self.moved.iter().map(|(_, at)| at.clone()));
        let mut closed = self.hidden.clone();
        closed.push(self.workspace.clone());
        closed.extend(home.store.ancestors().find_map(|dir| dir.canonicalize().ok()));
        let may_be_shown = |dir: &PathBuf| {
            let is_hidden = self.hidden.iter().any(|path| dir.starts_with(path));
            dir.is_dir() && !is_hidden && !closed.iter().any(|path| path.starts_with(dir))
        };
        let mut placed = Vec::new();
        for cache in &home.caches {
            let Some(path) = spelled(&cache.path).filter(|path| self.is_free(path)) else {
                continue;
            };
            let overlaps =
                |other: &VirtualPath| other.starts_with(&path) || path.starts_with(other);
            let covers_some = self.read_only().any(|it| it.at.starts_with(&path));
            if at.starts_with(&path) || covers_some || taken.iter().any(overlaps) {
                continue;
            }
            let lower = cache.host_dir.canonicalize().ok().filter(may_be_shown);
            // In the home, an empty one needs no mount.
            if lower.is_some() || !path.starts_with(&at) {
                taken.push(path.clone());
                placed.push(Placed { at: path, lower, works_read_only: cache.works_read_only });
            }
        }
        for cache in &placed {
            self.frame(&cache.at)?;
            self.kept_at.push(cache.at.clone());
        }
        Ok(placed)
    }

    /// A mount stays where it is if it would be in the way at `path`.
    fn add_move(&mut self, mount: VirtualPath, path: &Path) -> Result<()> {
        if mount.segments().count() != 1 {
            return Err(invalid(format!("{mount} cannot be moved, since it is not directly in /")));
        }
        let is_free = |path: &VirtualPath| {
            can_show_at(path) && *path != mount && !self.programs.iter().any(|it| it.at == *path)
        };
        if let Some(path) = spelled(path).filter(is_free) {
            self.frame(&path)?;
            self.moved.push((mount, path));
        }
        Ok(())
    }

    /// Makes room for a mount point at `path`. The system's folders have theirs already.
    fn frame(&mut self, path: &VirtualPath) -> Result<()> {
        if !is_in(path, &SYSTEM) {
            self.frames.insert(frame_of(path)?);
        }
        Ok(())
    }

    fn add_data(&mut self, host_dir: &Path, path: VirtualPath) -> Result<()> {
        if !can_show_at(&path) || is_in(&path, &SYSTEM) || is_in(&path, &[WORKSPACE]) {
            let message = format!("a read-only mount cannot be at {path}. Try a path under /opt");
            return Err(invalid(message));
        }
        let source = host_dir.canonicalize().ok().filter(|dir| dir.is_dir());
        let source =
            source.ok_or_else(|| invalid(format!("the directory for {path} does not exist")))?;
        self.frame(&path)?;
        self.data.push(Bind::read_only(source, path));
        Ok(())
    }

    /// One that is missing, is shown already or would be in the way is passed over.
    fn add_programs(&mut self, dir: &Path) -> Result<()> {
        let (Some(path), Ok(source)) = (spelled(dir), dir.canonicalize()) else { return Ok(()) };
        let is_in_cache = self.kept_at.iter().skip(1).any(|cache| path.starts_with(cache));
        let fits = source.is_dir() || (source.is_file() && !self.is_kept(&path));
        let is_taken = is_in_cache || self.kept_at.contains(&path) || self.is_read_only(&path);
        if fits && self.is_free(&path) && !is_taken {
            self.frame(&path)?;
            self.programs.push(Bind::read_only(source, path));
        }
        Ok(())
    }

    fn add_link(&mut self, path: VirtualPath, target: VirtualPath) -> Result<()> {
        let mut shown = self.moved.iter().map(|(_, at)| at).chain(&self.kept_at);
        if shown.any(|at| at.starts_with(&path)) {
            return Ok(());
        }
        if self.reserved().any(|top| path.starts_with(&top)) {
            self.links.push((path, target));
            return Ok(());
        }
        let on_host = match path.as_str().strip_prefix("/tmp/") {
            Some(rest) => self.scratch.tmp().join(VirtualPath::unescape_os(rest)),
            None => self.scratch.root().join(VirtualPath::unescape_os(&path.as_str()[1..])),
        };
        // No command has run yet, but an earlier link of ours would lead out to the host.
        if on_host.ancestors().any(Path::is_symlink) {
            return Ok(());
        }
        if let Some(parent) = on_host.parent() {
            std::fs::create_dir_all(parent).map_err(scratch::failed)?;
        }
        std::os::unix::fs::symlink(VirtualPath::unescape_os(target.as_str()), on_host)
            .map_err(scratch::failed)
    }

    pub(super) fn read_only(&self) -> impl Iterator<Item = &Bind> {
        self.programs.iter().chain(&self.data)
    }

    fn is_read_only(&self, path: &VirtualPath) -> bool {
        !self.is_kept(path) && self.read_only().any(|bind| path.starts_with(&bind.at))
    }

    /// Whether `path` is in the home or a cache, and not in something that is mounted inside those.
    pub(super) fn is_kept(&self, path: &VirtualPath) -> bool {
        let others = self.read_only().map(|bind| &bind.at).chain(self.moved.iter().map(|it| &it.1));
        innermost(&self.kept_at, path) > innermost(others, path)
    }

    pub(super) async fn refresh_caches(&self) {
        if let Some(kept) = &self.kept {
            kept.caches.refresh().await;
        }
    }

    fn is_system(&self, path: &VirtualPath) -> bool {
        is_in(path, &KERNEL) || self.is_read_only(path)
    }

    /// Whether something can be shown at `path` without covering the workspace's files.
    fn is_free(&self, path: &VirtualPath) -> bool {
        can_show_at(path) && !is_in(path, &[WORKSPACE]) && !self.is_in_moved(path)
    }

    /// Whether commands find a moved mount at `path`, or above it.
    pub(super) fn is_in_moved(&self, path: &VirtualPath) -> bool {
        self.moved.iter().any(|(_, at)| path.starts_with(at))
    }

    /// Where commands find a path of the tree.
    pub(crate) fn for_commands(&self, path: &VirtualPath) -> VirtualPath {
        let moved = self.moved.iter().find(|(mount, _)| path.starts_with(mount));
        moved.and_then(|(mount, at)| path.rebase(mount, at).ok()).unwrap_or_else(|| path.clone())
    }

    /// Where commands find the workspace, and start.
    pub(super) fn working_dir(&self) -> &str {
        let moved = self.moved.iter().find(|(mount, _)| *mount == WORKSPACE);
        moved.map_or(WORKSPACE, |(_, at)| at.as_str())
    }

    /// The moved mounts whose own paths are links for commands. One cannot be if it is on the way
    /// to a mount point, as `/workspace` is for a project in the host's `/workspace/shop`.
    pub(super) fn linked_mounts(&self) -> impl Iterator<Item = &(VirtualPath, VirtualPath)> {
        self.moved.iter().filter(|(mount, _)| !self.frames.contains(mount))
    }

    /// The directories that are neither scratch nor the workspace.
    pub(crate) fn reserved(&self) -> impl Iterator<Item = VirtualPath> {
        let fixed = SYSTEM.into_iter().chain(KERNEL).filter_map(|dir| dir.parse().ok());
        let is_mount = |frame: &VirtualPath| self.moved.iter().any(|(mount, _)| mount == frame);
        let frames = self.frames.iter().filter(move |frame| !is_mount(frame));
        // A view of a directory that holds a moved mount needs a mount point there, and no more.
        let is_in_data = |at: &&VirtualPath| self.data.iter().any(|data| at.starts_with(&data.at));
        fixed.chain(frames.chain(self.moved.iter().map(|(_, at)| at).filter(is_in_data)).cloned())
    }

    /// The paths at which a read-only directory shows a host path.
    pub(super) fn where_shown<'a>(
        binds: impl Iterator<Item = &'a Bind>,
        host_path: &Path,
    ) -> Vec<VirtualPath> {
        let shown = |bind: &Bind| {
            bind.at.join(&VirtualPath::escape_os(host_path.strip_prefix(&bind.source).ok()?)).ok()
        };
        binds.filter_map(shown).collect()
    }

    /// The scratch and the workspace.
    pub(super) fn own_binds(&self) -> Result<Vec<Bind>> {
        Ok(vec![
            Bind::scratch(self.scratch.root(), VirtualPath::root()),
            Bind::scratch(self.scratch.tmp(), TMP.parse()?),
            Bind::writable(self.workspace.clone(), WORKSPACE.parse()?),
        ])
    }

    pub(crate) fn owns(&self, mount: &Mount) -> bool {
        let is_it =
            |bind: &Bind| bind.at == mount.path && mount.host_dir.as_ref() == Some(&bind.source);
        self.own_binds().is_ok_and(|own| own.iter().any(is_it))
    }

    /// Whether a mount at `path` would be clear of the system's folders and the programs.
    pub(crate) fn has_room_at(&self, path: &VirtualPath) -> bool {
        if self.moved.iter().any(|(mount, _)| path.starts_with(mount)) {
            return true;
        }
        let is_pinned = self.kept.iter().flat_map(|kept| &kept.pins).any(|pin| pin.at == *path);
        if self.is_kept(path) && !is_pinned {
            return false;
        }
        let moved = self.moved.iter().map(|(_, at)| at);
        let mut shown = self.read_only().map(|it| &it.at).chain(moved).chain(&self.kept_at);
        let mut covers_some = || self.frames.contains(path) || shown.any(|at| at.starts_with(path));
        path.is_root() || *path == TMP || (!self.is_system(path) && !covers_some())
    }

    /// A new directory that goes with the scratch, and that commands do not see.
    pub(crate) fn private_dir(&self) -> Result<PathBuf> {
        self.scratch.private_dir().map_err(scratch::failed)
    }
}
