mod nodes;
mod transfer;

use std::sync::Arc;

use agentfs_core::{
    Backend, CallContext, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Error, ErrorKind, Executor, Gaps, GlobOptions, GlobResult,
    GrepOptions, GrepResult, Listing, LsOptions, Mover, Nodes, PathFilter, Proposal, Proposed,
    ReadOptions, ReadResult, Result, Skipped, StatOptions, Upload, UploadOptions, VirtualPath,
    WriteOptions, Written, async_trait,
};
use agentfs_kit::{CallContextExt, check_rest};

use crate::{
    Approval, ApprovalRequest, Approver, Mode,
    Operation::{self, Read, Write},
    Rule,
    hollow::Names,
    rules::{Access, Interrupted},
};

/// A backend under permission rules. The first rule that matches decides, and the default allows.
///
/// The rules travel down with each call as a filter. So the backend drops denied paths before it
/// applies a cap, and a backend with links tests the file that it actually opens.
#[derive(Debug, Clone)]
pub struct Permissions {
    backend: Arc<dyn Backend>,
    rules: Arc<[Rule]>,
    approver: Option<Arc<dyn Approver>>,
    keep_execute: bool,
}

fn nobody_to_ask() -> Error {
    let message = "needs a person's approval, and there is nobody to ask";
    Error::new(ErrorKind::ApprovalRequired, message)
}

impl Permissions {
    /// Puts `backend` under `rules`.
    pub fn new(backend: impl Backend + 'static, rules: impl IntoIterator<Item = Rule>) -> Self {
        let rules = rules.into_iter().collect();
        Self { backend: Arc::new(backend), rules, approver: None, keep_execute: false }
    }

    /// Sets who answers for `interrupt` rules. With nobody, such a call fails as needing approval.
    #[must_use]
    pub fn approver(self, approver: Arc<dyn Approver>) -> Self {
        Self { approver: Some(approver), ..self }
    }

    /// Keeps `execute`, although commands bypass the rules (rule A6).
    #[must_use]
    pub fn keep_execute(self, keep_execute: bool) -> Self {
        Self { keep_execute, ..self }
    }

    fn access(&self, operations: &'static [Operation], context: &CallContext) -> Access {
        Access {
            rules: self.rules.clone(),
            operations,
            exempt: context.exempt_dir().cloned(),
            approved: None,
        }
    }

    fn approver_for(&self, context: &CallContext) -> Option<&dyn Approver> {
        self.approver.as_deref().filter(|_| context.may_ask())
    }

    async fn ask_approver(
        &self,
        operation: Operation,
        action: &'static str,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<()> {
        let request = ApprovalRequest { operation, action, path: path.clone() };
        let approval = match self.approver_for(context) {
            Some(approver) => context.waiting().during(approver.approve(&request)).await,
            None => Approval::Unavailable,
        };
        let error = match approval {
            Approval::Granted => return Ok(()),
            Approval::Refused => {
                Error::new(ErrorKind::PermissionDenied, "permission denied: approval was refused")
            }
            Approval::Unavailable => nobody_to_ask(),
        };
        Err(error.at(path))
    }

    /// Lets a call on one file through, after asking if a rule says to.
    async fn admit(
        &self,
        operations: &'static [Operation],
        action: &'static str,
        path: &VirtualPath,
        context: &mut CallContext,
    ) -> Result<()> {
        let mut access = self.access(operations, context);
        if access.stopped_by(Mode::Deny, path).is_some() {
            return Err(Error::filtered(path));
        }
        if let Some(operation) = access.stopped_by(Mode::Interrupt, path) {
            self.ask_approver(operation, action, path, context).await?;
            access = access.approve(path);
        }
        context.narrow(access);
        Ok(())
    }

    fn names<'a>(&'a self, context: &'a CallContext) -> Names<'a> {
        Names::new(&*self.backend, self.access(&[Read], context), context)
    }

    /// Keeps an "is a directory" error from giving away a directory that holds only denied files.
    async fn hide_hollow<T>(
        &self,
        path: &VirtualPath,
        context: &CallContext,
        answer: Result<T>,
    ) -> Result<T> {
        if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::IsADirectory) {
            self.names(context).check_not_hollow(path).await?;
        }
        answer
    }

    /// Adds to `gaps` the files that a search passed over because each needs approval (rule S3).
    async fn awaiting_approval(
        &self,
        root: &VirtualPath,
        search: &GrepOptions,
        access: Access,
        gaps: &mut Gaps,
    ) -> Result<()> {
        if !access.may_apply_under(Mode::Interrupt, root) {
            return Ok(());
        }
        let mut options = GlobOptions::all()
            .include_ignored(search.include_ignored)
            .context(search.context.clone());
        options.pattern.clone_from(&search.glob);
        options.deadline = search.deadline;
        options.context.narrow(Interrupted(access));
        let found = match self.backend.glob(root, options).await {
            Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(()),
            found => found?,
        };
        let reason = "needs approval, so read or search it by its own path";
        gaps.skipped.extend(found.files.into_iter().map(|file| Skipped::new(file.path, reason)));
        gaps.timed_out |= found.gaps.timed_out;
        Ok(())
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Permissions {
    fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        let names = self.names(&options.context);
        let entry = self.backend.stat(path, options.clone().context(names.narrowed())).await?;
        if entry.is_dir {
            names.check_not_hollow(path).await?;
        }
        Ok(entry)
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        self.names(&options.context).ls(path, options.clone()).await
    }

    async fn read(&self, path: &VirtualPath, mut options: ReadOptions) -> Result<ReadResult> {
        let context = options.context.clone();
        self.admit(&[Read], "read", path, &mut options.context).await?;
        self.hide_hollow(path, &context, self.backend.read(path, options).await).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        // The answer to an append tells of the file's size and encoding.
        let operations: &[_] = if options.append { &[Write, Read] } else { &[Write] };
        let may_read = options.append || self.access(&[Read], &options.context).admits(path);
        self.admit(operations, "write", path, &mut options.context).await?;
        let mut written = self.backend.write(path, text, options).await?;
        if !may_read {
            written.extensions.set(None::<agentfs_kit::TextForm>);
        }
        Ok(written)
    }

    async fn edit(&self, path: &VirtualPath, mut options: EditOptions) -> Result<Edited> {
        let context = options.context.clone();
        self.admit(&[Write, Read], "edit", path, &mut options.context).await?;
        self.hide_hollow(path, &context, self.backend.edit(path, options).await).await
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        let strict = self.access(&[Write], &options.context);
        let under = |access: Access, dry_run| {
            let mut options = options.clone().dry_run(dry_run);
            options.context.narrow(access);
            self.backend.delete(path, options)
        };
        let is_named = strict.stopped_by(Mode::Interrupt, path).is_some();
        if !strict.may_interrupt(path) {
            return under(strict, options.dry_run).await;
        }
        // Nobody is asked about a delete that would fail anyway, or that reaches no such file.
        let lenient = strict.clone().approve(path);
        let counted = under(lenient.clone(), true).await?;
        if options.dry_run {
            return Ok(counted);
        }
        if !is_named && under(strict.clone(), true).await.is_ok() {
            return under(strict, false).await;
        }
        self.ask_approver(Write, "delete", path, &options.context).await?;
        under(lenient, false).await
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        let names = self.names(&options.context);
        let found = self.backend.glob(path, options.clone().context(names.narrowed())).await?;
        if found.totals().files == 0 {
            names.check_not_hollow(path).await?;
        }
        Ok(found)
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        let mut access = self.access(&[Read], &options.context);
        let is_named = access.stopped_by(Mode::Interrupt, path).is_some();
        if is_named {
            self.ask_approver(Read, "search", path, &options.context).await?;
            access = access.approve(path);
        }
        let mut narrowed = options.clone();
        narrowed.context.narrow(access.clone());
        let mut found = self.backend.grep(path, narrowed).await?;
        if found.files.is_empty() {
            self.names(&options.context).check_not_hollow(path).await?;
        }
        if !is_named {
            self.awaiting_approval(path, &options, access, &mut found.gaps).await?;
        }
        Ok(found)
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let access = self.access(&[Write], &options.context);
        if files.iter().all(|file| access.stopped_by(Mode::Interrupt, &file.path).is_none()) {
            let mut options = options;
            options.context.narrow(access);
            return self.backend.upload(files, options).await;
        }
        // Every question comes before the first write, so a call dropped at one has changed nothing.
        let mut admitted = Vec::with_capacity(files.len());
        for file in &files {
            let mut options = options.clone();
            let verdict = self.admit(&[Write], "write", &file.path, &mut options.context).await;
            admitted.push(verdict.map(|()| options));
        }
        let mut answers = Vec::with_capacity(files.len());
        for (file, options) in files.into_iter().zip(admitted) {
            match options {
                Ok(options) => answers.extend(self.backend.upload(vec![file], options).await),
                Err(refusal) => answers.push(Err(refusal)),
            }
        }
        answers
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let access = self.access(&[Read], &options.context);
        let mut strict = options.clone();
        strict.context.narrow(access.clone());
        let mut answers = Vec::with_capacity(paths.len());
        for (path, mut answer) in paths.iter().zip(self.backend.download(paths, strict).await) {
            if access.stopped_by(Mode::Interrupt, path).is_some() {
                let mut options = options.clone();
                answer = match self.admit(&[Read], "read", path, &mut options.context).await {
                    Ok(()) => {
                        agentfs_core::BackendExt::download_one(&self.backend, path, options).await
                    }
                    Err(refusal) => Err(refusal),
                };
            }
            answers.push(self.hide_hollow(path, &options.context, answer).await);
        }
        answers
    }

    async fn check(&self, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        let access = self.access(&[Write], &context);
        // Where there is someone to ask, the question comes when the change is made.
        let can_ask = self.approver_for(&context).is_some();
        let refusal = |Proposal { path, change }: &Proposal| match change {
            Proposed::Dir | Proposed::RemoveDir | Proposed::Mode(_) => {
                (!access.enters(path)).then(|| Error::filtered(path))
            }
            _ if access.stopped_by(Mode::Deny, path).is_some() => Some(Error::filtered(path)),
            _ => (!can_ask && !access.admits(path)).then(|| nobody_to_ask().at(path)),
        };
        let refusals = changes.iter().filter_map(refusal).collect();
        check_rest(&*self.backend, changes, refusals, context).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        if self.keep_execute { self.backend.executor() } else { None }
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        let capabilities = self.backend.capabilities();
        let is_unruled = self.access(&[Read, Write], &CallContext::new()).admits_all_under(dir)
            || !self.rules.iter().any(|rule| rule.may_stop_in_mount(dir, &capabilities));
        is_unruled && self.backend.may_bypass(dir)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}
