//! Deleting a file or a tree (rules D1 and A2).

use agentfs_core::{
    Capability, DeleteOptions, Entry, Error, ErrorKind, Filter, Precondition, Result, VirtualPath,
};

use super::{
    StorageBackend,
    records::owner,
    walk::{Purpose, Walk},
};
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
        let (found, has_records) = futures::try_join!(self.find(path), self.may_have_records())?;
        let target = visible(filter, path, found)?;
        if !target.is_dir {
            options.precondition.check(path, target.version.as_ref())?;
            let deleted = options.dry_run || self.delete_file(path, &options.precondition).await?;
            if has_records && !options.dry_run {
                self.drop_record(path).await;
            }
            return if deleted { Ok(1) } else { Err(Error::not_found(path)) };
        }
        if options.precondition != Precondition::Any {
            return Err(Error::is_a_directory(path));
        }
        if filter.admits_all_under(path) && !options.dry_run && !has_records {
            return self.sweep(path).await;
        }
        // Only what was checked is deleted, so a protected file that appears meanwhile is spared.
        let entries = self.entries_to_delete(path, filter).await?;
        let records = entries.iter().filter(|it| !it.is_dir && self.hides(&it.path)).count() as u64;
        if options.dry_run {
            return Ok(entries.iter().filter(|entry| !entry.is_dir).count() as u64 - records);
        }
        let mut deleted: u64 = 0;
        for batch in entries.chunks(self.features.batch_deletes.max(1)) {
            deleted += self.send(path, || self.storage.delete_many(batch)).await?;
        }
        Ok(deleted.saturating_sub(records))
    }

    /// If the reply is lost and the file is gone, the delete is taken to have applied.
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

    /// All that `dir` holds and then itself, with each directory after what is in it.
    async fn entries_to_delete(&self, dir: &VirtualPath, filter: &Filter) -> Result<Vec<Entry>> {
        let everything = Scope::new(dir, None, &Filter::default())?;
        let allowed = Scope::new(dir, None, filter)?;
        let is_allowed = |entry: &Entry| {
            // A file's record goes if the file may, and a directory's if that may be entered.
            match self.hides(&entry.path).then(|| owner(&entry.path)) {
                Some((owner, is_dir)) => !is_dir || owner == *dir || allowed.enters(&owner),
                None if entry.is_dir => allowed.enters(&entry.path),
                None => allowed.covers(&entry.path),
            }
        };
        let raw = self.raw();
        let mut walk = Walk::new(&raw, &everything, Purpose::Delete);
        let mut entries = Vec::new();
        if !dir.is_root() {
            entries.push(Entry::dir(dir.clone()));
        }
        while let Some(page) = walk.next_page().await? {
            // A filter cannot be asked about a name that is not a valid path.
            let has_unchecked = !page.skipped.is_empty() && !filter.admits_all_under(dir);
            if has_unchecked || !page.entries.iter().all(is_allowed) {
                return Err(Error::holds_protected_files(dir));
            }
            entries.extend(page.entries);
        }
        entries.sort_by(|a, b| (&b.path, b.is_dir).cmp(&(&a.path, a.is_dir)));
        entries.dedup();
        Ok(entries)
    }
}
