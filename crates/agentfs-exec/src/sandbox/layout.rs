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
    errors::invalid,
    scratch::{self, Scratch},
};

pub(crate) const WORKSPACE: &str = "/workspace";
const TMP: &str = "/tmp";
const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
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
fn spelled(path: &Path) -> Option<VirtualPath> {
    VirtualPath::parse_exact(&VirtualPath::escape_os(path)).ok()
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
        for dir in BTreeSet::from_iter(&wanted.programs) {
            layout.add_programs(dir)?;
        }
        for (path, target) in &wanted.links {
            if let Some(path) = spelled(path) {
                layout.add_link(path, target.parse()?)?;
            }
        }
        Ok(layout)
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
        if source.is_dir() && self.is_free(&path) && !self.is_read_only(&path) {
            self.frame(&path)?;
            self.programs.push(Bind::read_only(source, path));
        }
        Ok(())
    }

    fn add_link(&mut self, path: VirtualPath, target: VirtualPath) -> Result<()> {
        if !self.is_free(&path) || self.moved.iter().any(|(_, at)| at.starts_with(&path)) {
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
        self.read_only().any(|bind| path.starts_with(&bind.at))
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
        fixed.chain(self.frames.iter().filter(move |frame| !is_mount(frame)).cloned())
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
        let mut shown = self.read_only().map(|it| &it.at).chain(self.moved.iter().map(|it| &it.1));
        let mut covers_some = || self.frames.contains(path) || shown.any(|at| at.starts_with(path));
        path.is_root() || *path == TMP || (!self.is_system(path) && !covers_some())
    }

    /// A new directory that goes with the scratch, and that commands do not see.
    pub(crate) fn private_dir(&self) -> Result<PathBuf> {
        self.scratch.private_dir().map_err(scratch::failed)
    }
}
