//! Showing a tree's mounts to commands on another machine, which only a copy can do.

use std::sync::Arc;

use agentfs_core::{Backend, Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::unblock;
use agentfs_remote::internal::RemoteCopy;

use super::{
    Commands, HostCopy, Machine, OneTree, OneTreeBuilder, Way,
    far_nodes::FarNodes,
    host_copy, is_read_only,
    turns::Turns,
    view::{Place, View},
};
use agentfs_remote::Remote;

fn invalid<T>(message: &'static str) -> Result<T> {
    Err(Error::new(ErrorKind::InvalidConfig, message))
}

impl OneTreeBuilder {
    /// Says that the other machine has this mount already, as a container has a directory that is
    /// shared with it. It is not copied, and no policy binds commands in it.
    pub fn already_shared(mut self, mount: VirtualPath) -> Self {
        self.shared.push(mount);
        self
    }

    /// Runs commands on `remote`, which must be the tree's default backend. The other mounts are
    /// copied there, into its root, for as long as this value lasts.
    ///
    /// Commands have the remote's own files directly. So if they are to be confined, it fails unless
    /// every policy is about the other mounts alone.
    pub async fn on_remote(self, remote: &Remote) -> Result<OneTree> {
        let copied = self.to_copy()?;
        let view = if copied.is_empty() {
            View::Direct
        } else {
            let copy = RemoteCopy(remote.clone());
            // Nobody else knows of a sandbox that ends with this process.
            let is_ours_alone = remote.capabilities().mounts().iter().all(|it| it.is_scratch);
            let turns = (!is_ours_alone).then(|| Turns::new(copy.clone(), copied.clone()));
            let sync = self.sync(copied).leave_out(self.shared.clone()).is_shared(true);
            let nodes = Arc::new(FarNodes::new(copy));
            let synced = sync.modes_and_links(nodes.clone()).in_backend(remote.clone());
            View::copied(synced, Place::Remote(nodes, turns))
        };
        Ok(self.finish_on(remote, view))
    }

    /// The same for a container on this machine that has been given [`HostCopy::shares`]. The copy
    /// is kept there, which is far quicker than sending it in, and has modes and links.
    pub async fn in_container(self, container: &Remote, copy: HostCopy) -> Result<OneTree> {
        let copied = self.to_copy()?;
        let top = copy.top();
        let max_file_bytes = self.max_file_bytes;
        if !copied.iter().all(|mount| copy.has_room_for(mount)) {
            return invalid("the tree has a mount that the container's copy was not made for");
        }
        for mount in self.tree.capabilities().mounts() {
            host_copy::check_apart(&top, mount.host_dir.as_deref())?;
        }
        let disk = unblock(move || host_copy::open(top, max_file_bytes)).await?;
        let synced = self.sync(copied).leave_out(self.shared.clone()).in_backend(disk);
        Ok(self.finish_on(container, View::copied(synced, Place::Host(copy))))
    }

    /// The mounts that commands do not have directly. It fails if they cannot be shown as asked.
    fn to_copy(&self) -> Result<Vec<VirtualPath>> {
        let capabilities = self.tree.capabilities();
        let (direct, copied): (Vec<_>, Vec<_>) = capabilities
            .mounts()
            .iter()
            .partition(|it| it.path.is_root() || self.shared.contains(&it.path));
        let is_free =
            |mount| !is_read_only(mount, &capabilities) && self.tree.may_bypass(&mount.path);
        if self.confine && !direct.into_iter().all(is_free) {
            return invalid(
                "commands on another machine cannot be confined in that machine's own files. Have \
                 each rule and quota name a mount, and keep no audit, since that covers every file",
            );
        }
        if self.way.is_some_and(|way| way != Way::Sync) {
            return invalid("another machine can be shown the mounts only by sync");
        }
        Ok(copied.into_iter().map(|mount| mount.path.clone()).collect())
    }

    fn finish_on(self, remote: &Remote, view: View) -> OneTree {
        let shown = self.tree.capabilities().mounts().iter().map(|it| it.path.clone()).collect();
        self.finish(Commands { machine: Machine::Remote(remote.clone()), view, shown })
    }
}
