//! Deleting: the base's paths are covered, and then the layer's own go.

use agentfs_core::{
    Backend, DeleteOptions, Deleted, Entry, Error, ErrorKind, LsOptions, NodeKind, Precondition,
    Result, StatOptions, VirtualPath,
};

use super::{
    Draft,
    view::{Side, View},
};
use crate::{
    access::passes,
    tree::{self, Tree},
    unless_missing,
};

impl Draft {
    /// Empties a mount, or a directory that holds one. Nothing goes unless all may.
    pub(super) async fn delete_children(
        &self,
        dir: &VirtualPath,
        options: DeleteOptions,
    ) -> Result<Deleted> {
        self.stat(dir, StatOptions::new().context(options.context.clone())).await?;
        if options.precondition != Precondition::Any {
            return Err(Error::is_a_directory(dir));
        }
        let everything = Tree::unfiltered(self.base(), &options.context).context;
        let listing = self.ls(dir, LsOptions::new().context(everything)).await?;
        let skipped = listing.skipped.into_iter().map(|it| it.path).filter(|path| path != dir);
        let children: Vec<_> =
            listing.entries.into_iter().map(|it| it.path).chain(skipped).collect();
        let counted = self.delete_each(dir, &children, options.clone().dry_run(true)).await?;
        if options.dry_run { Ok(counted) } else { self.delete_each(dir, &children, options).await }
    }

    async fn delete_each(
        &self,
        dir: &VirtualPath,
        children: &[VirtualPath],
        options: DeleteOptions,
    ) -> Result<Deleted> {
        let mut files = 0;
        for child in children {
            match unless_missing(self.delete(child, options.clone()).await) {
                Err(error) if error.is_filtered() => return Err(Error::holds_protected_files(dir)),
                deleted => files += deleted?.map_or(0, |deleted| deleted.files),
            }
        }
        Ok(Deleted::new(files))
    }
}

impl View {
    pub(super) async fn delete(
        mut self,
        path: VirtualPath,
        options: DeleteOptions,
    ) -> Result<Deleted> {
        let target = self.resolve(&path, false, &options.context.filter).await?;
        let real = &target.real;
        let filter = target.context(&options.context).filter;
        let Some((side, node)) = self.find(real).await? else {
            return Err(target.missing(&filter));
        };
        let is_dir = node.kind == NodeKind::Dir;
        let entry = if is_dir {
            Entry::dir(real.clone())
        } else {
            Entry::file(real.clone(), 0, agentfs_core::Version::new(""))
        };
        agentfs_kit::visible(&filter, real, Some(entry)).map_err(|error| target.error(error))?;
        if options.precondition != Precondition::Any {
            let found = self
                .draft
                .stat(&path, StatOptions::new().context(self.base.context.clone()))
                .await?;
            let version = found.version.ok_or_else(|| Error::is_a_directory(&path))?;
            options.precondition.check(&path, Some(&version))?;
        }

        let all = if is_dir { self.walk(real).await? } else { vec![(real.clone(), side, node)] };
        if all.iter().any(|(path, _, node)| !passes(&filter, path, node.kind == NodeKind::Dir)) {
            return Err(Error::holds_protected_files(&path));
        }
        let files = all.iter().filter(|(.., node)| node.kind != NodeKind::Dir).count();
        if !options.dry_run {
            // The top comes last, so that a claim which is cut short hides nothing unclaimed.
            let beneath = all.into_iter().filter(|(path, ..)| path != real).map(|it| (it.0, it.1));
            let mut covered: Vec<_> = beneath.collect();
            covered.push((real.clone(), side));
            self.cover(&covered).await?;
            self.remove_from_layer(real).await?;
        }
        Ok(Deleted::new(files as u64))
    }

    pub(super) async fn remove_from_layer(&self, path: &VirtualPath) -> Result<()> {
        match tree::delete(self.layer(path), path).await {
            Err(error) if error.kind() == ErrorKind::NotADirectory => {}
            deleted => deleted?,
        }
        // A disk that holds a store's files must not keep their directories.
        if self.draft.0.has_real_store && !self.draft.is_real(path) {
            for dir in path.ancestors().take_while(|dir| !self.draft.is_real(dir)) {
                if !matches!(self.real_layer().remove_dir(&dir).await, Ok(true)) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Removes one thing that has been found, and that holds nothing.
    pub(super) async fn remove(
        &mut self,
        path: &VirtualPath,
        side: Side,
        action: agentfs_core::Action,
    ) -> Result<()> {
        self.cover(&[(path.clone(), side)]).await?;
        if side == Side::Layer {
            self.layer(path).perform(path, action).await?;
        }
        Ok(())
    }
}
