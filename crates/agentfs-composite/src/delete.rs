//! Deletes that cover several backends (rule C2).

use agentfs_core::{
    Backend, DeleteOptions, Deleted, Error, ErrorKind, Filter, LsOptions, Precondition, Result,
    StatOptions, VirtualPath,
};

use crate::{Composite, junction::or_empty, shifted::Shifted};

impl Composite {
    /// Deletes nothing unless every backend agrees. What a mount hides is spared, since whoever
    /// asked cannot have seen it.
    pub(crate) async fn delete_across(
        &self,
        dir: &VirtualPath,
        options: DeleteOptions,
    ) -> Result<Deleted> {
        if options.precondition != Precondition::Any {
            return Err(Error::is_a_directory(dir));
        }
        let targets = self.targets(dir, &options).await?;
        let counted = delete_each(self, dir, &targets, options.clone().dry_run(true)).await?;
        if options.dry_run { Ok(counted) } else { delete_each(self, dir, &targets, options).await }
    }

    /// The paths beneath `dir` that each lie within one backend, and together cover it.
    async fn targets(
        &self,
        dir: &VirtualPath,
        options: &DeleteOptions,
    ) -> Result<Vec<VirtualPath>> {
        let mut pending = vec![dir.clone()];
        pending.extend(self.beneath(dir).map(|route| route.outer.clone()));
        let mut targets = Vec::new();
        while let Some(path) = pending.pop() {
            if !self.is_junction(&path) {
                targets.push(path);
                continue;
            }
            // The guard would hide whatever is on the way to a mount, which has to be looked at
            // here.
            let owner = Shifted { guard: None, ..self.route(&path).clone() };
            let context = |filter| options.context.clone().filter(filter);
            // A link in the way of a mount is hidden by it, and its target is not ours to empty.
            let without_links =
                StatOptions::new().context(context(agentfs_kit::without_links(&path)));
            let is_dir =
                or_empty(owner.stat(&path, without_links).await.map(|entry| entry.is_dir))?;
            if !is_dir {
                continue;
            }
            let listing = or_empty(
                owner.ls(&path, LsOptions::new().context(context(Filter::default()))).await,
            )?;
            if let Some(unnameable) = listing.skipped.iter().find(|skipped| skipped.path == path) {
                return Err(Error::new(ErrorKind::Unsupported, unnameable.reason.clone()).at(&path));
            }
            let children = listing
                .entries
                .into_iter()
                .map(|it| it.path)
                .chain(listing.skipped.into_iter().map(|it| it.path));
            pending.extend(children.filter(|child| self.route(child).outer != *child));
        }
        Ok(targets)
    }
}

/// Deletes `targets`, which are all beneath `dir`.
async fn delete_each(
    backend: &dyn Backend,
    dir: &VirtualPath,
    targets: &[VirtualPath],
    options: DeleteOptions,
) -> Result<Deleted> {
    let mut files = 0;
    for target in targets {
        match backend.delete(target, options.clone()).await {
            Ok(deleted) => files += deleted.files,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // The target may be one that a filter hides, so it is not named.
            Err(error) if error.is_filtered() && options.dry_run => {
                return Err(Error::holds_protected_files(dir).with_source(error));
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied && options.dry_run => {
                let message = format!(
                    "holds something that cannot be deleted, so nothing was: {}",
                    error.message()
                );
                return Err(Error::new(error.kind(), message).at(dir).with_source(error));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Deleted::new(files))
}
