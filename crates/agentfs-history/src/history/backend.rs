//! A history as a backend. Reads go straight through.

use std::sync::Arc;

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, Executor, GlobOptions, GlobResult,
    GrepOptions, GrepResult, Listing, LsOptions, Mover, Nodes, Outcome, Proposal, ReadOptions,
    ReadResult, Result, StatOptions, TransferOptions, Transferred, Upload, UploadOptions,
    VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::Recorded;

use super::{History, reach::Reach};

impl History {
    fn files(&self) -> &Arc<dyn Backend> {
        self.recorder.files()
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for History {
    fn capabilities(&self) -> Capabilities {
        let capabilities = self.files().capabilities();
        let mut mounts = capabilities.mounts().to_vec();
        for mount in &mut mounts {
            mount.extensions.set(self.recorder.records(&mount.path).then_some(Recorded));
        }
        capabilities.with_mounts(mounts)
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        self.files().stat(path, options).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.files().ls(path, options).await
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        self.files().read(path, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        options: WriteOptions,
    ) -> Result<Written> {
        let reach = Reach::Files(vec![path.clone()]);
        let context = options.context.clone();
        let files = self.files().clone();
        let path = path.clone();
        let text = text.to_owned();
        let write =
            |context| async move { files.write(&path, &text, options.context(context)).await };
        self.recorder.record("write", reach, &context, write).await
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        let reach = Reach::ExistingFile(path.clone());
        let context = options.context.clone();
        let files = self.files().clone();
        let path = path.clone();
        let edit = |context| async move { files.edit(&path, options.context(context)).await };
        self.recorder.record("edit", reach, &context, edit).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        if options.dry_run {
            return self.files().delete(path, options).await;
        }
        let reach = Reach::Delete(path.clone(), options.clone());
        let context = options.context.clone();
        let files = self.files().clone();
        let path = path.clone();
        let delete = |context| async move { files.delete(&path, options.context(context)).await };
        self.recorder.record("delete", reach, &context, delete).await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        self.files().glob(path, options).await
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        self.files().grep(path, options).await
    }

    /// Each mount's files go by themselves, so that one which is down fails only its own.
    async fn upload(&self, files: Vec<Upload>, mut options: UploadOptions) -> Vec<Result<Written>> {
        options.context.tool_call.get_or_insert_with(|| agentfs_core::ToolCall::new("upload"));
        let mount_of = |file: &Upload| self.recorder.capabilities().mount_of(&file.path);
        let mut answers = Vec::with_capacity(files.len());
        for share in files.chunk_by(|a, b| mount_of(a) == mount_of(b)) {
            let reach = Reach::Files(share.iter().map(|file| file.path.clone()).collect());
            let backend = self.files().clone();
            let batch = share.to_vec();
            let own = options.clone();
            let upload =
                |context| async move { Ok(backend.upload(batch, own.context(context)).await) };
            match self.recorder.record("upload", reach, &options.context, upload).await {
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
        self.files().download(paths, options).await
    }

    async fn check(&self, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        self.files().check(changes, context).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        self.commands.executor()
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        !self.recorder.records(dir) && self.files().may_bypass(dir)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}

#[async_trait]
impl Mover for History {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        if options.dry_run {
            return agentfs_kit::transfer(&**self.files(), source, destination, options).await;
        }
        let files = self.files().clone();
        let from = source.clone();
        let to = destination.clone();
        let reach = Reach::Transfer(from.clone(), to.clone(), Box::new(options.clone()));
        let verb = options.verb();
        let context = options.context.clone();
        let transfer = |context| async move {
            agentfs_kit::transfer(&*files, &from, &to, options.context(context)).await
        };
        self.recorder.record(verb, reach, &context, transfer).await
    }
}

#[async_trait]
impl Nodes for History {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        let is_passed_over = match &action {
            // Times are not part of a state.
            Action::Change(change) if change.mode.is_none() => {
                self.recorder.touch(std::slice::from_ref(path));
                true
            }
            Action::WillWrite => self.recorder.keep_pending(path, &context),
            action => !action.writes(),
        };
        if is_passed_over {
            return self.files().perform_on_nodes(path, action, context).await;
        }
        let reach = Reach::Node(path.clone(), action.clone());
        let name = action.name();
        let files = self.files().clone();
        let path = path.clone();
        let perform = |context| async move { files.perform_on_nodes(&path, action, context).await };
        self.recorder.record(name, reach, &context, perform).await
    }
}
