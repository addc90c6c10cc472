//! Putting a sandbox's mounts under the guard.

use std::{process::Command, sync::Arc};

use agentfs_core::{Backend, CallContext, Error, Result, VirtualPath};
use agentfs_kit::unblock;
pub(crate) use agentfs_mount::Area;
use agentfs_mount::{Guard, SandboxMount};

use super::{Bind, MountTable, Setup, mount_table::Step};
use crate::process::could_not_run;

#[derive(Debug, Clone)]
pub(crate) struct Guarding(Guard);

impl Guarding {
    /// Guards `areas`, each of which `table` must have bound read-only.
    pub(crate) async fn new(
        tree: Arc<dyn Backend>,
        areas: Vec<Area>,
        setup: &Arc<Setup>,
        table: &mut MountTable,
    ) -> Result<Self> {
        let owner = setup.clone();
        let masks = unblock(move || owner.layout.private_dir()).await?;
        table.steps.push(Step::Bind(Bind::read_only(masks.clone(), Guard::MASKS_AT.parse()?)));
        let mount = |step: &Step| SandboxMount {
            at: VirtualPath::unescape_os(step.at().as_str()).into_owned().into(),
            shows: match step {
                Step::Bind(bind) if bind.is_read_only => Some(bind.source.clone()),
                _ => None,
            },
        };
        Guard::new(tree, areas, table.steps.iter().map(mount).collect(), masks).await.map(Self)
    }

    pub(super) fn filter_keeping_mounts() -> Option<Vec<u8>> {
        Guard::filter_keeping_mounts()
    }

    /// Has the guard serve `bwrap`. Gives what the sandbox's shell must run first.
    pub(super) fn serve(&self, bwrap: &mut Command) -> Result<&'static str> {
        self.0.serve(bwrap).map(|()| Guard::BEGIN).map_err(could_not_run)
    }

    pub(crate) async fn refresh(&self, context: &CallContext) -> Result<()> {
        self.0.refresh(context).await
    }

    pub(crate) async fn wait_for_call(&self) {
        self.0.wait_for_call().await;
    }

    pub(crate) async fn settle(&self) -> Result<Vec<Error>> {
        self.0.settle().await
    }
}
