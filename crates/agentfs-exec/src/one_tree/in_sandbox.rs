//! Showing a tree to a sandbox. A disk under no policy is bound as it is, and one under the
//! guard is bound read-only. The rest is *served*: commands reach it by FUSE or through a synced copy.

use std::{path::PathBuf, sync::Arc};

use agentfs_core::{Capabilities, Error, ErrorKind, Mount, Result, VirtualPath};
use agentfs_kit::unblock;

use super::{
    Commands, Machine, OneTree, OneTreeBuilder, Way,
    host_copy::{self, inside},
    is_read_only,
    view::{Place, View},
};
use crate::{
    Sandbox,
    sandbox::{Area, Bind, Guarding, MountPoints, MountTable, Runner, Setup, WORKSPACE},
};

/// A tree's directories, sorted by how commands get them.
#[derive(Clone, Default)]
struct Shown {
    direct: Vec<Bind>,
    /// Each with whether it is read-only.
    served: Vec<(VirtualPath, bool)>,
    /// Those of `direct` that are under the guard.
    areas: Vec<Area>,
    /// The host paths that are not to be reached directly, each with the mount that serves it.
    closed: Vec<(PathBuf, Option<VirtualPath>)>,
}

impl OneTreeBuilder {
    /// Runs commands in `sandbox`, which must be the tree's default backend, with each mount at its
    /// own path. It fails if that cannot be done, and never does less.
    pub async fn in_sandbox(self, sandbox: &Sandbox) -> Result<OneTree> {
        let setup = sandbox.setup();
        let shown = self.sort_mounts(setup);
        let (runner, view) = match self.way {
            Some(Way::Guard) if !shown.served.is_empty() => self.by_guard(setup, &shown).await?,
            None if self.prefers_guard => match self.by_guard(setup, &shown).await {
                Ok(started) => started,
                Err(error) => {
                    tracing::debug!("{error}");
                    self.serve(setup, &shown).await?
                }
            },
            _ => self.serve(setup, &shown).await?,
        };
        let machine = Machine::Sandbox(runner, sandbox.clone());
        Ok(self.finish(Commands { machine, view, shown: shown.paths().collect() }))
    }

    /// Takes the directories that can be guarded out of those that are served. It fails unless the
    /// workspace is among them, or needs neither.
    async fn by_guard(&self, setup: &Arc<Setup>, shown: &Shown) -> Result<(Runner, View)> {
        let capabilities = self.tree.capabilities();
        let mut shown = shown.clone();
        let data =
            setup.layout.data.iter().map(|it| Mount::new(it.at.clone()).host_dir(&it.source));
        for mount in capabilities.mounts().iter().cloned().chain(data) {
            let Some(index) = shown.served.iter().position(|(at, _)| *at == mount.path) else {
                continue;
            };
            let mount = mount.is_read_only(shown.served[index].1);
            if (mount.is_scratch || !holds_mount(&mount, &capabilities))
                && let Some(dir) = mount.host_dir.clone()
                && shown.direct.iter().all(|other| other.source != dir)
                && let Some(area) = Area::of(&self.tree, &mount).await
            {
                shown.served.remove(index);
                let data = setup.layout.data.iter().find(|it| it.at == mount.path);
                let bind = data.cloned().unwrap_or_else(|| bind(&mount, dir));
                shown.direct.push(Bind { is_read_only: true, ..bind });
                shown.areas.push(area);
            }
        }
        if shown.served.iter().any(|(at, _)| *at == WORKSPACE) {
            let message = "the guard needs a workspace on a disk of this machine, with no \
                           draft, quota or hook, and no mount inside it";
            return Err(Error::new(ErrorKind::InvalidConfig, message));
        }
        self.serve(setup, &shown).await
    }

    async fn serve(&self, setup: &Arc<Setup>, shown: &Shown) -> Result<(Runner, View)> {
        match self.way {
            _ if shown.served.is_empty() => Ok((
                self.start(setup, shown, PathBuf::new(), MountPoints::Given).await?,
                View::Direct,
            )),
            Some(Way::Fuse) => self.by_fuse(setup, shown).await,
            Some(Way::Sync) => self.by_sync(setup, shown).await,
            Some(Way::Guard) | None => match self.by_fuse(setup, shown).await {
                Ok(started) => Ok(started),
                Err(error) => {
                    let started = self.by_sync(setup, shown).await?;
                    // Under the guard that is only the stores, which are small.
                    if shown.areas.is_empty() {
                        tracing::warn!(
                            "{error}. So commands work on a copy, and their changes are sent back \
                             when each ends"
                        );
                    }
                    Ok(started)
                }
            },
        }
    }

    fn sort_mounts(&self, setup: &Setup) -> Shown {
        let layout = &setup.layout;
        let capabilities = self.tree.capabilities();
        let mut shown = Shown::default();
        shown.closed.extend(self.hidden.iter().map(|path| (path.clone(), None)));
        for mount in capabilities.mounts() {
            let at = mount.path.clone();
            let is_read_only = is_read_only(mount, &capabilities);
            let may_bypass = self.tree.may_bypass(&at) || (!self.confine && layout.owns(mount));
            let has_room = layout.has_room_at(&at);
            if !self.shows_mounts && !layout.owns(mount) {
                shown.closed.extend(mount.host_dir.clone().map(|dir| (dir, None)));
                continue;
            }
            if !may_bypass && let Some(dir) = &mount.host_dir {
                let served_at = has_room.then(|| at.clone());
                shown.closed.push((dir.clone(), served_at));
            }
            if !has_room {
                tracing::warn!(
                    "commands cannot see the mount {at}, since the system has that path"
                );
                continue;
            }

            // Bound directly, it would list the mounts in it to whatever clears it. And it may be
            // read-only, so that no mount point can be made.
            let is_in_the_way =
                holds_mount(mount, &capabilities) && self.shows_mounts && !mount.is_scratch;
            if may_bypass
                && !is_in_the_way
                && let Some(dir) = mount.host_dir.clone()
            {
                shown.direct.push(Bind { is_read_only, ..bind(mount, dir) });
            } else {
                shown.served.push((at, is_read_only));
            }
        }
        for data in &layout.data {
            if !self.confine || self.tree.may_bypass(&data.at) {
                shown.direct.push(data.clone());
            } else {
                shown.served.push((data.at.clone(), true));
            }
        }
        shown
    }

    #[cfg(target_os = "linux")]
    async fn by_fuse(&self, setup: &Arc<Setup>, shown: &Shown) -> Result<(Runner, View)> {
        let capabilities = self.tree.capabilities();
        let is_nested = |path: &VirtualPath| {
            let holder = path.parent().and_then(|dir| capabilities.mount_of(&dir));
            holder.is_some_and(|it| !it.path.is_root() && !it.is_read_only)
        };
        let mount = agentfs_mount::MountBuilder::new(self.tree.clone())
            .unlisted(capabilities.mounts().iter().map(|it| it.path.clone()).filter(is_nested))
            .max_file_bytes(self.max_file_bytes)
            .anchors(shown.paths().chain(setup.layout.reserved()));
        let mounted = mount.at_temporary_dir().await?;
        let runner = self.start(setup, shown, mounted.dir().to_owned(), MountPoints::Given).await?;
        Ok((runner, View::Mounted(mounted)))
    }

    #[cfg(not(target_os = "linux"))]
    async fn by_fuse(&self, _: &Arc<Setup>, _: &Shown) -> Result<(Runner, View)> {
        Err(Error::new(ErrorKind::Unsupported, "FUSE is used only on Linux"))
    }

    async fn by_sync(&self, setup: &Arc<Setup>, shown: &Shown) -> Result<(Runner, View)> {
        let served: Vec<_> = shown.served.iter().map(|(path, _)| path.clone()).collect();
        let owner = setup.clone();
        let dirs = served.clone();
        let max_file_bytes = self.max_file_bytes;
        let copy = unblock(move || {
            let top = owner.layout.private_dir()?;
            host_copy::make_dirs(&top, &dirs)?;
            host_copy::open(top, max_file_bytes)
        })
        .await?;
        let top = copy.host_dir().to_owned();

        let mut not_scratch: Vec<_> =
            setup.layout.data.iter().map(|it| inside(&top, &it.at)).collect();
        for mount in self.tree.capabilities().mounts() {
            if mount.is_scratch || !served.contains(&mount.path) {
                continue;
            }
            host_copy::check_apart(&top, mount.host_dir.as_deref())?;
            not_scratch.push(inside(&top, &mount.path));
        }
        setup.monitor.count_too(top, not_scratch);
        let runner =
            self.start(setup, shown, copy.host_dir().to_owned(), MountPoints::Forced).await?;

        let direct = shown.direct.iter().map(|bind| bind.at.clone());
        let sync = self.sync(served).leave_out(direct.chain(setup.layout.reserved()));
        Ok((runner, View::copied(sync.in_backend(copy), Place::Scratch(setup.clone()))))
    }

    /// `top` is the host directory that has the served ones, at their own paths.
    async fn start(
        &self,
        setup: &Arc<Setup>,
        shown: &Shown,
        top: PathBuf,
        mount_points: MountPoints,
    ) -> Result<Runner> {
        let Shown { mut direct, served, areas, closed } = shown.clone();
        for (at, is_read_only) in served {
            direct.push(Bind { source: inside(&top, &at), at, is_read_only, mount_points });
        }
        let owner = setup.clone();
        let mut table = unblock(move || MountTable::new(&owner.layout, direct, &closed)).await?;
        let mut guard = None;
        if !areas.is_empty() {
            guard = Some(Guarding::new(self.tree.clone(), areas, setup, &mut table).await?);
        }
        Runner::start(setup.clone(), table, guard).await
    }
}

fn holds_mount(mount: &Mount, capabilities: &Capabilities) -> bool {
    capabilities.mounts().iter().any(|it| it.path != mount.path && it.path.starts_with(&mount.path))
}

fn bind(mount: &Mount, dir: PathBuf) -> Bind {
    let at = mount.path.clone();
    if mount.is_scratch { Bind::scratch(dir, at) } else { Bind::writable(dir, at) }
}

impl Shown {
    fn paths(&self) -> impl Iterator<Item = VirtualPath> {
        let direct = self.direct.iter().map(|bind| bind.at.clone());
        direct.chain(self.served.iter().map(|(path, _)| path.clone()))
    }
}
