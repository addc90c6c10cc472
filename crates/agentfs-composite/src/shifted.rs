//! A backend seen at another path.

use std::sync::Arc;

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, Executor, Filter, GlobOptions, GlobResult,
    GrepOptions, GrepResult, Listing, LsOptions, Mount, Mover, Nodes, Outcome, PathFilter,
    Proposal, ReadOptions, ReadResult, Result, Skipped, StatOptions, TransferOptions, Transferred,
    Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{CallContextExt, send_allowed};

use crate::junction::Unshadowed;

/// Shows the directory `inner` of a backend at `outer`. Every path in a call, a filter, a result or
/// an error is translated.
#[derive(Debug, Clone)]
pub(crate) struct Shifted {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) outer: VirtualPath,
    pub(crate) inner: VirtualPath,
    /// Added to every call, so that no link leads to what another mount hides.
    pub(crate) guard: Option<Unshadowed>,
}

/// A filter on outer paths, asked about inner ones.
#[derive(Debug)]
struct ShiftedFilter {
    filter: Filter,
    outer: VirtualPath,
    inner: VirtualPath,
}

#[deny(clippy::missing_trait_methods)]
impl PathFilter for ShiftedFilter {
    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        dir.rebase(&self.inner, &self.outer).is_ok_and(|dir| self.filter.admits_all_under(&dir))
    }

    fn admits_unnameable_in(&self, dir: &VirtualPath) -> bool {
        dir.rebase(&self.inner, &self.outer).is_ok_and(|dir| self.filter.admits_unnameable_in(&dir))
    }

    fn admits(&self, path: &VirtualPath) -> bool {
        path.rebase(&self.inner, &self.outer).is_ok_and(|path| self.filter.admits(&path))
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        match dir.rebase(&self.inner, &self.outer) {
            Ok(dir) => self.filter.enters(&dir),
            // Outside `inner`, only the directories on the way down to it are entered.
            Err(_) => self.inner.starts_with(dir),
        }
    }
}

impl Shifted {
    /// Translates a call's context in place, and gives its inner path.
    fn inward(&self, path: &VirtualPath, context: &mut CallContext) -> Result<VirtualPath> {
        self.shift_context(context);
        self.shift_path(path)
    }

    fn shift_path(&self, path: &VirtualPath) -> Result<VirtualPath> {
        path.rebase(&self.outer, &self.inner).map_err(|error| {
            Error::new(
                error.kind(),
                "is too long for the backend that holds it, or is ~ at its top",
            )
            .at(path)
            .with_source(error)
        })
    }

    fn shift_filter(&self, filter: Filter) -> Filter {
        // Only a filter stops a link from leading out of an inner directory.
        if filter.is_open() && self.inner.is_root() {
            return filter;
        }
        let outer = self.outer.clone();
        let inner = self.inner.clone();
        Filter::default().and(ShiftedFilter { filter, outer, inner })
    }

    fn shift_context(&self, context: &mut CallContext) {
        let mut filter = std::mem::take(&mut context.filter);
        if let Some(guard) = &self.guard {
            filter = filter.and(guard.clone());
        }
        context.filter = self.shift_filter(filter);
        if let Some(dir) = context.exempt_dir() {
            let covers_all = self.outer.starts_with(dir);
            let inner =
                if covers_all { Some(self.inner.clone()) } else { self.shift_path(dir).ok() };
            *context = std::mem::take(context).exempt(inner);
        }
    }

    /// Translates an inner path in place. Gives `false`, and leaves it, if it has no outer form.
    fn outward(&self, path: &mut VirtualPath) -> bool {
        let Ok(outer) = path.rebase(&self.inner, &self.outer) else { return false };
        *path = outer;
        true
    }

    /// Translates the path in an error. One that has no outer form becomes `outer` itself.
    fn outward_error(&self, error: Error) -> Error {
        let path = error.path().map(|path| path.rebase(&self.inner, &self.outer));
        match path {
            Some(Ok(path)) => error.at(&path),
            Some(Err(_)) => error.at(&self.outer),
            None => error,
        }
    }

    /// Translates the paths of a listing. One that has become too long is reported, not dropped.
    fn outward_all<T>(
        &self,
        root: &VirtualPath,
        items: &mut Vec<T>,
        path_of: impl Fn(&mut T) -> &mut VirtualPath,
        skipped: &mut Vec<Skipped>,
    ) {
        let count = items.len() + skipped.len();
        items.retain_mut(|item| self.outward(path_of(item)));
        skipped.retain_mut(|skipped| self.outward(&mut skipped.path));
        if items.len() + skipped.len() < count {
            skipped.push(Skipped::unnameable(root));
        }
    }

    /// Sends the items of a batch whose paths translate, and answers for all in order.
    async fn batch<I, T, F: Future<Output = Vec<Result<T>>>>(
        &self,
        items: Vec<I>,
        path_of: impl Fn(&mut I) -> &mut VirtualPath,
        send: impl FnOnce(Vec<I>) -> F,
    ) -> Vec<Result<T>> {
        let shift = |mut item| {
            let path = path_of(&mut item);
            *path = self.shift_path(path)?;
            Ok(item)
        };
        let send = |items| async {
            let answers = send(items).await.into_iter();
            answers.map(|answer| answer.map_err(|e| self.outward_error(e))).collect()
        };
        send_allowed(items.into_iter().map(shift).collect(), send).await
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Shifted {
    fn capabilities(&self) -> Capabilities {
        let capabilities = self.backend.capabilities();
        let mut mounts = capabilities.mounts().to_vec();
        mounts.retain_mut(|mount| self.outward(&mut mount.path));
        if !mounts.iter().any(|mount| mount.path == self.outer) {
            let holder = capabilities.mount_of(&self.inner);
            let mut root = holder.cloned().unwrap_or_else(|| Mount::new(VirtualPath::root()));
            root.path = self.outer.clone();
            root.host_dir = holder.and_then(|holder| {
                Some(
                    holder
                        .host_dir
                        .as_ref()?
                        .join(VirtualPath::unescape_os(self.inner.relative_to(&holder.path)?)),
                )
            });
            mounts.insert(0, root);
        }
        capabilities.with_mounts(mounts)
    }

    async fn stat(&self, path: &VirtualPath, mut options: StatOptions) -> Result<Entry> {
        let inner = self.inward(path, &mut options.context)?;
        let mut entry =
            self.backend.stat(&inner, options).await.map_err(|e| self.outward_error(e))?;
        entry.path = path.clone();
        Ok(entry)
    }

    async fn ls(&self, path: &VirtualPath, mut options: LsOptions) -> Result<Listing> {
        let inner = self.inward(path, &mut options.context)?;
        let mut listing =
            self.backend.ls(&inner, options).await.map_err(|e| self.outward_error(e))?;
        self.outward_all(path, &mut listing.entries, |entry| &mut entry.path, &mut listing.skipped);
        Ok(listing)
    }

    async fn read(&self, path: &VirtualPath, mut options: ReadOptions) -> Result<ReadResult> {
        let inner = self.inward(path, &mut options.context)?;
        let mut read =
            self.backend.read(&inner, options).await.map_err(|e| self.outward_error(e))?;
        read.entry.path = path.clone();
        Ok(read)
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        let inner = self.inward(path, &mut options.context)?;
        self.backend.write(&inner, text, options).await.map_err(|e| self.outward_error(e))
    }

    async fn edit(&self, path: &VirtualPath, mut options: EditOptions) -> Result<Edited> {
        let inner = self.inward(path, &mut options.context)?;
        self.backend.edit(&inner, options).await.map_err(|e| self.outward_error(e))
    }

    async fn delete(&self, path: &VirtualPath, mut options: DeleteOptions) -> Result<Deleted> {
        let inner = self.inward(path, &mut options.context)?;
        self.backend.delete(&inner, options).await.map_err(|e| self.outward_error(e))
    }

    async fn glob(&self, path: &VirtualPath, mut options: GlobOptions) -> Result<GlobResult> {
        let inner = self.inward(path, &mut options.context)?;
        let mut found =
            self.backend.glob(&inner, options).await.map_err(|e| self.outward_error(e))?;
        self.outward_all(path, &mut found.files, |file| &mut file.path, &mut found.gaps.skipped);
        Ok(found)
    }

    async fn grep(&self, path: &VirtualPath, mut options: GrepOptions) -> Result<GrepResult> {
        let inner = self.inward(path, &mut options.context)?;
        let mut found =
            self.backend.grep(&inner, options).await.map_err(|e| self.outward_error(e))?;
        self.outward_all(path, &mut found.files, |file| &mut file.path, &mut found.gaps.skipped);
        Ok(found)
    }

    async fn upload(&self, files: Vec<Upload>, mut options: UploadOptions) -> Vec<Result<Written>> {
        self.shift_context(&mut options.context);
        self.batch(files, |file| &mut file.path, |files| self.backend.upload(files, options)).await
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        mut options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        self.shift_context(&mut options.context);
        let send = |paths: Vec<_>| async move { self.backend.download(&paths, options).await };
        let mut files = self.batch(paths.to_vec(), |path| path, send).await;
        for (file, path) in files.iter_mut().zip(paths) {
            if let Ok(file) = file {
                file.entry.path = path.clone();
            }
        }
        files
    }

    async fn check(&self, changes: &[Proposal], mut context: CallContext) -> Vec<Error> {
        self.shift_context(&mut context);
        let mut refusals = Vec::new();
        let mut shifted = Vec::with_capacity(changes.len());
        for Proposal { path, change } in changes {
            match self.shift_path(path) {
                Ok(path) => shifted.push(Proposal { path, change: change.clone() }),
                Err(refusal) => refusals.push(refusal),
            }
        }
        let beneath = self.backend.check(&shifted, context).await;
        refusals.extend(beneath.into_iter().map(|error| self.outward_error(error)));
        refusals
    }

    /// Commands would see the files at their inner paths, which breaks rule X4.
    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.shift_path(dir).is_ok_and(|dir| self.backend.may_bypass(&dir))
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}

#[async_trait]
impl Mover for Shifted {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        mut options: TransferOptions,
    ) -> Result<Transferred> {
        let source = self.shift_path(source)?;
        let destination = self.shift_path(destination)?;
        self.shift_context(&mut options.context);
        options.source_filter = self.shift_filter(options.source_filter);
        options.destination_filter = self.shift_filter(options.destination_filter);
        let transfer = agentfs_kit::transfer(&*self.backend, &source, &destination, options);
        transfer.await.map_err(|e| self.outward_error(e))
    }
}

#[async_trait]
impl Nodes for Shifted {
    async fn perform(
        &self,
        path: &VirtualPath,
        mut action: Action,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        // The filter that it gives would be about paths from another root.
        if matches!(action, Action::Expose) && !self.inner.is_root() {
            return Ok(None);
        }
        let inner = self.inward(path, &mut context)?;
        if let Action::HardLink(original) = &mut action {
            *original = self.shift_path(original)?;
        }
        let outcome = self.backend.perform_on_nodes(&inner, action, context).await;
        match outcome.map_err(|e| self.outward_error(e))? {
            Some(Outcome::Path(real)) => {
                Ok(Some(Outcome::Path(real.rebase(&self.inner, &self.outer)?)))
            }
            outcome => Ok(outcome),
        }
    }
}
