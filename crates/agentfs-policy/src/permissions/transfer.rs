//! Moves and copies under rules (rule V4).

use agentfs_core::{
    Action, Backend, Mover, NodeKind, Nodes, Outcome, PathFilter, Result, StatOptions,
    TransferOptions, Transferred, VirtualPath, async_trait,
};

use super::Permissions;
use crate::{
    Mode,
    Operation::{self, Read, Write},
    rules::Access,
};

impl Permissions {
    /// `stat` would follow a link, and one that leads nowhere can still be moved.
    async fn is_real_and_no_dir(&self, path: &VirtualPath, options: &TransferOptions) -> bool {
        let found = self.perform(path, Action::Describe, options.context.clone()).await;
        matches!(found, Ok(Some(Outcome::Node(node))) if node.kind != NodeKind::Dir)
    }
}

#[async_trait]
impl Mover for Permissions {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        // A move reads too, or it would take a file to where it may be read.
        let operations: &[Operation] = if options.is_move { &[Write, Read] } else { &[Read] };
        let mut taken = self.access(operations, &options.context);
        let mut written = self.access(&[Write], &options.context);
        if !taken.admits_all_under(source) && !self.is_real_and_no_dir(source, &options).await {
            // A directory with nothing but hidden files is not there.
            self.stat(source, StatOptions::new().context(options.context.clone())).await?;
        }
        let under = |taken: &Access, written: &Access, dry_run| {
            let mut options = options.clone().dry_run(dry_run);
            options.source_filter = options.source_filter.and(taken.clone());
            options.destination_filter = options.destination_filter.and(written.clone());
            agentfs_kit::transfer(&*self.backend, source, destination, options)
        };
        if !taken.may_interrupt(source) && !written.may_interrupt(destination) {
            return under(&taken, &written, options.dry_run).await;
        }

        // Nobody is asked about a call that would fail anyway, or that reaches no such file.
        let all_taken = taken.clone().approve(source);
        let all_written = written.clone().approve(destination);
        let whole = under(&all_taken, &all_written, true).await?;
        if options.dry_run {
            return Ok(whole);
        }
        let named = taken.stopped_by(Mode::Interrupt, source);
        let unapproved = under(&taken, &all_written, true).await;
        let takes_all_unapproved = unapproved.is_ok_and(|counted| counted == whole);
        if named.is_some() || !takes_all_unapproved {
            let operation = named.unwrap_or(operations[0]);
            self.ask_approver(operation, options.verb(), source, &options.context).await?;
            taken = all_taken;
        }
        let is_named = written.stopped_by(Mode::Interrupt, destination).is_some();
        if is_named || under(&taken, &written, true).await.is_err() {
            self.ask_approver(Write, "write", destination, &options.context).await?;
            written = all_written;
        }
        under(&taken, &written, false).await
    }
}
