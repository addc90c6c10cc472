//! Moving and copying in the best way that the store has (rule V3).

use agentfs_core::{
    Capability, Error, ErrorKind, Mover, Result, TransferOptions, Transferred, Version,
    VirtualPath, async_trait,
};
use futures::{StreamExt, stream};

use super::StorageBackend;
use crate::{
    Put, Transfer, TransferredFile,
    transfer::{
        carry::{Copier, ThroughClient, differs},
        plan::{Plan, Step},
    },
};

const COPIES_AT_ONCE: usize = 16;

#[async_trait]
impl Mover for StorageBackend {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        self.require(Capability::Write, destination)?;
        let plan = Plan::new(self, source, destination, &options).await?;
        self.check_parents(destination).await?;
        // The store would carry links too, whose new paths the plan has not held to the rules.
        if !options.destination_context().filter.admits_all_under(destination) {
            plan.check_only_files().await?;
        }
        if options.dry_run {
            return Ok(Transferred::new(plan.steps.len() as u64));
        }
        match self.transfer_at_once(&plan).await? {
            Some(files) => Ok(Transferred::new(files)),
            None => plan.carry_out(self).await,
        }
    }
}

impl StorageBackend {
    /// A store with atomic trees checks this for itself.
    async fn check_parents(&self, path: &VirtualPath) -> Result<()> {
        if !self.features.capabilities.has(Capability::AtomicTree) {
            for parent in path.ancestors() {
                if self.head(&parent).await?.is_some() && !self.is_dir(&parent).await? {
                    return Err(Error::parent_is_a_file(path));
                }
            }
        }
        Ok(())
    }

    async fn transfer_at_once(&self, plan: &Plan<'_>) -> Result<Option<u64>> {
        let request = request(plan);
        let lost = match self.send(&request.destination, || self.storage.transfer(&request)).await {
            Err(lost) if lost.kind() == ErrorKind::OutcomeUnknown => lost,
            answer => return answer,
        };
        // It was all or nothing, so one file tells.
        let Some(first) = request.files.first() else { return Err(lost) };
        match self.head(&first.to).await {
            Ok(Some(file)) if file.version.as_ref() == Some(&first.version) => {
                Ok(Some(request.files.len() as u64))
            }
            _ => Err(lost),
        }
    }

    /// Gives `None` if the store cannot copy.
    async fn copy_in_store(&self, step: &Step) -> Result<Option<Version>> {
        let precondition = step.precondition();
        let copy = || self.storage.copy(&step.file, &step.to, &precondition);
        match self.send(&step.to, copy).await? {
            Some(copy) if copy.size != step.file.size => Err(differs(&step.to)),
            copy => Ok(copy.and_then(|copy| copy.version)),
        }
    }
}

#[async_trait]
impl Copier for StorageBackend {
    async fn copy(&self, plan: &Plan<'_>, steps: &[Step]) -> Vec<Result<Version>> {
        let copies = Vec::from_iter(steps.iter().map(|step| self.copy_in_store(step)));
        let copies: Vec<_> = stream::iter(copies).buffered(COPIES_AT_ONCE).collect().await;
        let mut versions = Vec::with_capacity(steps.len());
        for (step, copy) in steps.iter().zip(&copies) {
            match copy.clone().transpose() {
                Some(version) => versions.push(version),
                None if copies.iter().all(|copy| matches!(copy, Ok(None))) => {
                    return ThroughClient.copy(plan, steps).await;
                }
                None => versions.extend(ThroughClient.copy(plan, std::slice::from_ref(step)).await),
            }
        }
        versions
    }
}

fn request(plan: &Plan<'_>) -> Transfer {
    let file = |step: &Step| TransferredFile {
        from: step.file.clone(),
        to: step.to.clone(),
        version: Put::fresh_version(),
    };
    let hides_nothing = plan.options.source_context().filter.admits_all_under(&plan.source.path);
    Transfer {
        source: plan.source.clone(),
        destination: plan.destination.clone(),
        files: plan.steps.iter().map(file).collect(),
        is_move: plan.options.is_move,
        overwrite: plan.options.overwrite,
        // A move has been refused already if anything in the source is hidden.
        is_whole: plan.options.is_move || !plan.source.is_dir || hides_nothing,
        time: Put::now(),
    }
}
