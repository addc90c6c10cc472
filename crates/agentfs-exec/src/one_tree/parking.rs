//! Where refused changes go if the program has named no place for them.

use std::{collections::BTreeMap, sync::Arc};

use agentfs_changes::{OnFailure, Plan, Seen, Source, Task, Tree};
use agentfs_core::{CallContext, Error, ErrorKind, Result, VirtualPath, async_trait};
use agentfs_disk::Disk;
use agentfs_kit::unblock;
use agentfs_mount::Parking;

/// Keeps the files of each change set in a private temporary directory.
#[derive(Debug)]
pub(super) struct InTemporaryDir;

#[async_trait]
impl Parking for InTemporaryDir {
    async fn park(
        &self,
        tasks: BTreeMap<VirtualPath, Task>,
        source: &dyn Source,
    ) -> Result<String> {
        let disk = unblock(|| {
            let mut dir = tempfile::Builder::new();
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let dir =
                dir.prefix("agentfs-refused-").permissions(private).tempdir().map_err(|error| {
                    Error::new(ErrorKind::Other, "no temporary directory can be made")
                        .with_source(error)
                })?;
            Disk::open(dir.keep())
        });
        let disk = disk.await?;
        let place = format!("{}, on the machine that runs agentfs", disk.host_dir().display());
        let mut plan = Plan::new(Tree::new(Arc::new(disk), CallContext::new()));
        let kept = tasks.into_iter().filter(|(_, task)| !task.wanted.is_absent());
        plan.tasks.extend(kept.map(|(path, task)| (path, Task { now: Seen::NOTHING, ..task })));
        plan.apply(source, OnFailure::GoOn).await?;
        plan.failures.into_values().next().map_or(Ok(place), Err)
    }
}
