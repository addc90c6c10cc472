//! A draft as a backend. Each call goes straight to the base unless it is about a drafted mount.

use agentfs_core::{
    Backend, CallContext, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Error, Executor, GlobOptions, GlobResult, GrepOptions, GrepResult,
    Listing, LsOptions, Mover, Nodes, Proposal, ReadOptions, ReadResult, Result, StatOptions,
    Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::CallContextExt;

use super::{
    Draft,
    links::Resolved,
    view::{Side, View},
};
use crate::{concurrently, turns::common_top};

impl Draft {
    async fn locate(&self, path: &VirtualPath, context: &CallContext) -> Result<(View, Resolved)> {
        let view = self.view(context).await?;
        let target = Box::pin(view.resolve(path, true, &context.filter)).await?;
        Ok((view, target))
    }
}

impl View {
    async fn backend_of(&self, target: &Resolved, context: &CallContext) -> Result<&dyn Backend> {
        let side =
            self.side_of(&target.real).await?.ok_or_else(|| target.missing(&context.filter))?;
        Ok(&*self.on(side, &target.real).backend)
    }

    async fn locate_file(
        &self,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<(Resolved, Side)> {
        let target = self.resolve(path, true, &context.filter).await?;
        target.check(&context.filter)?;
        let side =
            self.side_of(&target.real).await?.ok_or_else(|| target.missing(&context.filter))?;
        Ok((target, side))
    }

    /// Each side gets its share as one batch.
    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Result<Vec<Result<Download>>> {
        let locate = async |path| Ok(self.locate_file(path, &options.context).await);
        let located = concurrently(paths.iter().map(locate).collect()).await?;
        let share = |wanted| {
            let share = located.iter().flatten().filter(move |(_, side)| *side == wanted);
            Vec::from_iter(share.map(|(target, _)| target.real.clone()))
        };
        let own = share(Side::Layer);
        let base = share(Side::Base);
        let mut own = self.real_layer().backend.download(&own, options.clone()).await.into_iter();
        let mut base = self.base.backend.download(&base, options.clone()).await.into_iter();
        let mut answers = Vec::with_capacity(paths.len());
        for place in located {
            match place {
                Err(error) => answers.push(Err(error)),
                Ok((target, side)) => {
                    let file = if side == Side::Layer { own.next() } else { base.next() };
                    let Some(file) = file else { break };
                    answers.push(file.map_err(|error| target.error(error)).map(|mut file| {
                        file.entry.path = target.asked;
                        file
                    }));
                }
            }
        }
        Ok(answers)
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Draft {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities.clone()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        if !self.is_drafted(path) {
            return self.base().stat(path, options).await;
        }
        let (view, target) = self.locate(path, &options.context).await?;
        let backend = view.backend_of(&target, &options.context).await?;
        let context = target.context(&options.context);
        let mut entry = backend
            .stat(&target.real, options.context(context))
            .await
            .map_err(|e| target.error(e))?;
        entry.path = path.clone();
        Ok(entry)
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        if !self.is_drafted(path) {
            return self.base().ls(path, options).await;
        }
        let (view, dir) = self.locate(path, &options.context).await?;
        view.ls(&dir, options).await.map_err(|error| dir.error(error))
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        if !self.is_drafted(path) {
            return self.base().read(path, options).await;
        }
        let (view, target) = self.locate(path, &options.context).await?;
        let backend = view.backend_of(&target, &options.context).await?;
        let mut context = target.context(&options.context);
        context.set_encoding(context.encoding().or(self.encoding_at(path)));
        let mut read = backend
            .read(&target.real, options.context(context))
            .await
            .map_err(|e| target.error(e))?;
        read.entry.path = path.clone();
        Ok(read)
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        if !self.is_drafted(path) {
            return self.base().write(path, text, options).await;
        }
        let path = path.clone();
        let text = text.to_owned();
        let context = options.context.clone();
        let tops = vec![path.clone()];
        self.change(tops, &context, |view, own| view.write(path, text, options.context(own))).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        if !self.is_drafted(path) {
            return self.base().edit(path, options).await;
        }
        let path = path.clone();
        let context = options.context.clone();
        self.change(vec![path.clone()], &context, |view, own| view.edit(path, options.context(own)))
            .await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        if !self.holds_drafted(path) {
            return self.base().delete(path, options).await;
        }
        if self.0.capabilities.holds_mount(path) {
            return self.delete_children(path, options).await;
        }
        let path = path.clone();
        let context = options.context.clone();
        self.change(vec![path.clone()], &context, |view, own| {
            view.delete(path, options.context(own))
        })
        .await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        if !self.holds_drafted(path) {
            return self.base().glob(path, options).await;
        }
        let (view, root) = self.locate(path, &options.context).await?;
        view.glob(&root, options).await.map_err(|error| root.error(error))
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        if !self.holds_drafted(path) {
            return self.base().grep(path, options).await;
        }
        let (view, root) = self.locate(path, &options.context).await?;
        view.grep(&root, options).await.map_err(|error| root.error(error))
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let mut answers = Vec::with_capacity(files.len());
        for share in files.chunk_by(|a, b| self.is_drafted(&a.path) == self.is_drafted(&b.path)) {
            let batch = share.to_vec();
            let own = options.clone();
            if !self.is_drafted(&share[0].path) {
                answers.extend(self.base().upload(batch, own).await);
                continue;
            }
            let top = common_top(share.iter().map(|file| &file.path));
            let upload = |view: View, context| view.upload(batch, own.context(context));
            match self.change(vec![top], &options.context, upload).await {
                Ok(stored) => answers.extend(stored),
                Err(error) => {
                    answers.extend(share.iter().map(|it| Err(error.clone().at(&it.path))))
                }
            }
        }
        answers
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let context = options.context.clone();
        let download = async { self.view(&context).await?.download(paths, options).await };
        download
            .await
            .unwrap_or_else(|error| paths.iter().map(|path| Err(error.clone().at(path))).collect())
    }

    async fn check(&self, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        // What is drafted reaches the base, and is judged there, only when the draft is applied.
        let direct =
            Vec::from_iter(changes.iter().filter(|it| !self.is_drafted(&it.path)).cloned());
        self.base().check(&direct, context).await
    }

    /// The base's commands would change its real files. `agentfs_exec::OneTree` gives a draft its own.
    fn executor(&self) -> Option<&dyn Executor> {
        None
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        !self.is_drafted(dir) && self.base().may_bypass(dir)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}
