//! Deleting a file or a tree (rules D1 and A2).

use agentfs_core::{
    Capability, DeleteOptions, Error, ErrorKind, Filter, Precondition, Result, VirtualPath,
};

use super::{StorageBackend, walk::Walk};
use crate::{Scope, visible};

impl StorageBackend {
    /// Returns how many files went.
    pub(super) async fn delete_path(
        &self,
        path: &VirtualPath,
        options: &DeleteOptions,
    ) -> Result<u64> {
        self.require(Capability::Delete, path)?;
        let filter = &options.context.filter;
        let target = visible(filter, path, self.find(path).await?)?;
        if !target.is_dir {
            options.precondition.check(path, target.version.as_ref())?;
            let deleted = options.dry_run || self.delete_file(path, &options.precondition).await?;
            return if deleted { Ok(1) } else { Err(Error::not_found(path)) };
        }
        if options.precondition != Precondition::Any {
            return Err(Error::is_a_directory(path));
        }
        if filter.is_open() && !options.dry_run {
            return self.sweep(path).await;
        }
        // Only the files that were checked are deleted, so one that appears meanwhile is spared.
        let mut deleted = 0;
        for file in self.files_to_delete(path, filter).await? {
            deleted +=
                u64::from(options.dry_run || self.delete_file(&file, &Precondition::Any).await?);
        }
        Ok(deleted)
    }

    async fn delete_file(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        match self.send(path, || self.storage.delete(path, precondition)).await {
            Err(lost) if lost.kind() == ErrorKind::OutcomeUnknown => match self.head(path).await {
                Ok(None) => Ok(true),
                _ => Err(lost),
            },
            answer => answer,
        }
    }

    async fn sweep(&self, dir: &VirtualPath) -> Result<u64> {
        let mut files = 0;
        loop {
            let step = self.send(dir, || self.storage.delete_prefix(dir)).await?;
            files += step.files;
            if step.done {
                return Ok(files);
            }
        }
    }

    async fn files_to_delete(
        &self,
        dir: &VirtualPath,
        filter: &Filter,
    ) -> Result<Vec<VirtualPath>> {
        let (everything, allowed) =
            (Scope::new(dir, None, &Filter::default())?, Scope::new(dir, None, filter)?);
        let (mut walk, mut files) = (Walk::new(self, &everything, None, false), Vec::new());
        while let Some(page) = walk.next_page().await? {
            let all_allowed = page.entries.iter().all(|file| allowed.covers(&file.path));
            if !all_allowed || !(page.skipped.is_empty() || filter.is_open()) {
                return Err(Error::holds_protected_files(dir));
            }
            files.extend(page.entries.into_iter().map(|file| file.path));
        }
        Ok(files)
    }
}
