//! What is mounted where, and in which order.
//!
//! Bubblewrap follows links, on the host, when it makes a mount point or finds a source. So no
//! command may be able to put a link on the way to either. A mount point cannot be replaced while it
//! is mounted on, so each writable directory on the way to one is mounted on itself.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use agentfs_core::{Result, VirtualPath};

use super::{
    bind::{Bind, MountPoints},
    errors::invalid,
    layout::{KERNEL, Layout, SHARED_MEMORY},
    scratch,
};

#[derive(Debug, Clone)]
pub(super) enum Step {
    Bind(Bind),
    /// `/dev`, `/dev/shm` or `/proc`.
    Kernel(VirtualPath),
    /// A directory in memory, which is read-only once the steps in it have been taken.
    Frame(VirtualPath),
    /// An empty file.
    Blank(VirtualPath),
    Link {
        at: VirtualPath,
        target: VirtualPath,
    },
}

#[derive(Debug)]
pub(crate) struct MountTable {
    /// Each comes after those that hold it.
    pub(super) steps: Vec<Step>,
    /// The host directories that must be there first, each with how, and its path inside.
    mount_points: Vec<(PathBuf, MountPoints, VirtualPath)>,
    /// The links to the moved mounts, each as a host path directly in the scratch's root.
    links: Vec<(PathBuf, VirtualPath)>,
}

/// A program on the host, such as `git clean`, can remove an empty directory that is a mount point
/// only inside the sandbox. The mount then goes with it.
#[derive(Debug)]
pub(super) struct MountPointsHeld(Vec<(PathBuf, fs::File)>);

impl MountPointsHeld {
    /// It blocks.
    pub(super) fn are_there(&self) -> bool {
        let id = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
        self.0.iter().all(|(dir, held)| id(fs::symlink_metadata(dir)) == id(held.metadata()))
    }
}

impl Step {
    pub(super) fn at(&self) -> &VirtualPath {
        match self {
            Self::Bind(Bind { at, .. }) | Self::Link { at, .. } => at,
            Self::Kernel(at) | Self::Frame(at) | Self::Blank(at) => at,
        }
    }
}

impl MountTable {
    /// `mounts` are the tree's and the layout's data. `guarded` are the host paths that commands must
    /// not reach directly, each with the mount that serves it instead, if any does.
    pub(crate) fn new(
        layout: &Layout,
        mounts: Vec<Bind>,
        guarded: &[(PathBuf, Option<VirtualPath>)],
    ) -> Result<Self> {
        let mut steps = covers(layout, &mounts, guarded);
        steps.retain(|cover| !layout.is_in_moved(cover.at()) && !layout.is_kept(cover.at()));
        let mounts = mounts.into_iter().map(|bind| place(layout, bind));
        let mut binds = Vec::from_iter(layout.programs.iter().cloned().chain(mounts));
        if let Some(kept) = &layout.kept {
            binds.extend(kept.binds(&binds));
        }
        // A frame is made read-only at the end, and with it would be whatever is at its very path.
        let frames = layout.frames.iter().filter(|frame| binds.iter().all(|it| it.at != **frame));
        steps.extend(frames.cloned().map(Step::Frame));
        for dir in KERNEL {
            steps.push(Step::Kernel(dir.parse()?));
        }
        steps.push(match SHARED_MEMORY.parse()? {
            at if layout.bubblewrap.can_size_tmpfs => Step::Kernel(at),
            at => Step::Bind(Bind::scratch(layout.scratch.shared_memory(), at)),
        });
        // The sort keeps this order, so a cover comes after a bind at the same path.
        steps.splice(..0, binds.into_iter().map(Step::Bind));

        for (at, target) in &layout.links {
            if !layout.read_only().any(|bind| at.starts_with(&bind.at)) {
                steps.push(Step::Link { at: at.clone(), target: target.clone() });
            }
        }
        steps.sort_by(|a, b| a.at().cmp(b.at()));

        let in_root = |mount: &VirtualPath| {
            layout.scratch.root().join(VirtualPath::unescape_os(mount.name()))
        };
        let links = layout.linked_mounts().map(|(mount, at)| (in_root(mount), at.clone()));
        let mut table =
            Self { steps: Vec::new(), mount_points: Vec::new(), links: links.collect() };
        for step in steps {
            table.add(step);
        }
        Ok(table)
    }

    /// Adds a step, and notes the mount points that it needs. Each directory between it and the
    /// bind that holds it is first bound on itself, so that no command can replace that with a
    /// link.
    fn add(&mut self, step: Step) {
        let holder = self.steps.iter().rev().find(|held| step.at().starts_with(held.at()));
        if let Some(Step::Bind(holder)) = holder.cloned()
            && holder.mount_points != MountPoints::Given
        {
            let mut way: Vec<_> = step.at().ancestors().collect();
            way.reverse();
            for at in way.into_iter().chain([step.at().clone()]) {
                let Some(rest) = at.relative_to(&holder.at).filter(|it| !it.is_empty()) else {
                    continue;
                };
                let source = holder.source.join(VirtualPath::unescape_os(rest));
                self.mount_points.push((source.clone(), holder.mount_points, at.clone()));
                if at != *step.at() {
                    self.steps.push(Step::Bind(Bind { source, at, ..holder.clone() }));
                }
            }
        }
        self.steps.push(step);
    }

    /// Opens each mount point, so that it can be told later whether it is still there. It blocks.
    pub(super) fn hold_mount_points(&self) -> MountPointsHeld {
        let hold = |(dir, ..): &(PathBuf, _, _)| Some((dir.clone(), fs::File::open(dir).ok()?));
        MountPointsHeld(self.mount_points.iter().filter_map(hold).collect())
    }

    /// Makes sure that every mount point is a directory, and not a link to one. It blocks.
    pub(super) fn make_mount_points(&self) -> Result<()> {
        for (dir, how, at) in &self.mount_points {
            make_dir(dir, *how).map_err(|error| {
                let message = format!("commands cannot be shown {at}: {}", error.kind());
                invalid(message).with_source(error)
            })?;
        }
        for (link, target) in &self.links {
            match std::os::unix::fs::symlink(VirtualPath::unescape_os(target.as_str()), link) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => made.map_err(scratch::failed)?,
            }
        }
        Ok(())
    }
}

/// A mount of the tree, where commands are to find it.
///
/// A view of the tree has a directory where a moved mount needs a link. So with one, `/` is always
/// the scratch itself.
fn place(layout: &Layout, bind: Bind) -> Bind {
    if bind.at.is_root() && !layout.moved.is_empty() {
        let scratch = Bind::scratch(layout.scratch.root(), bind.at);
        return Bind { is_read_only: bind.is_read_only, ..scratch };
    }
    Bind { at: layout.for_commands(&bind.at), ..bind }
}

/// The steps that mount something over parts of the read-only directories. A project in
/// `/usr/src/app` would otherwise show there, under none of its rules. No link can be made in such
/// a directory, so a link there becomes a second mount of its target.
fn covers(
    layout: &Layout,
    mounts: &[Bind],
    guarded: &[(PathBuf, Option<VirtualPath>)],
) -> Vec<Step> {
    let is_direct = |data: &&Bind| mounts.iter().any(|it| it.source == data.source);
    let direct = || layout.programs.iter().chain(layout.data.iter().filter(is_direct));
    let again = |at: &VirtualPath, mount: &VirtualPath| {
        let bind = mounts.iter().find(|bind| bind.at == *mount)?;
        Some(Step::Bind(Bind { at: at.clone(), ..bind.clone() }))
    };
    let links = layout.links.iter().filter(|(at, _)| direct().any(|bind| at.starts_with(&bind.at)));
    let mut covers: Vec<_> = links.filter_map(|(at, target)| again(at, target)).collect();

    let hidden = layout.hidden.iter().map(|path| (path, None));
    for (path, mount) in hidden.chain(guarded.iter().map(|(path, at)| (path, at.as_ref()))) {
        let Ok(path) = path.canonicalize() else { continue };
        for at in Layout::where_shown(direct(), &path) {
            covers.push(match mount.and_then(|mount| again(&at, mount)) {
                Some(served) => served,
                None if path.is_dir() => Step::Frame(at),
                None => Step::Blank(at),
            });
        }
    }
    // What is inside a cover is covered.
    covers.sort_by_key(|cover| cover.at().dir_prefix());
    covers.dedup_by(|inner, outer| inner.at().starts_with(outer.at()));
    covers
}

pub(super) fn make_dir(dir: &Path, how: MountPoints) -> io::Result<()> {
    match fs::symlink_metadata(dir) {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) if how == MountPoints::Forced => fs::remove_file(dir)?,
        Ok(_) => return Err(io::ErrorKind::NotADirectory.into()),
        Err(_) => {}
    }
    match fs::create_dir(dir) {
        // Another command that is starting has made it.
        Err(_) if fs::symlink_metadata(dir).is_ok_and(|found| found.is_dir()) => Ok(()),
        made => made,
    }
}
