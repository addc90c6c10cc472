use std::sync::Arc;

use agentfs_core::{
    Backend, CallContext, Capabilities, DeleteOptions, Deleted, Download, DownloadOptions,
    EditOptions, Edited, Entry, Error, ErrorKind, Executor, GlobOptions, GlobResult, GrepOptions,
    GrepResult, Listing, LsOptions, PathFilter, ReadOptions, ReadResult, Result, Skipped,
    StatOptions, Upload, UploadOptions, VirtualPath, WriteOptions, Written, async_trait,
};

use crate::{
    Approval, ApprovalRequest, Approver, Mode,
    Operation::{self, Read, Write},
    Rule,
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

fn narrow(context: &mut CallContext, filter: impl PathFilter + 'static) {
    context.filter = std::mem::take(&mut context.filter).and(filter);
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
            exempt: context.exempt.clone(),
            approved: None,
        }
    }

    async fn ask(
        &self,
        operation: Operation,
        action: &'static str,
        path: &VirtualPath,
    ) -> Result<()> {
        let request = ApprovalRequest { operation, action, path: path.clone() };
        let approval = match &self.approver {
            Some(approver) => approver.approve(&request).await,
            None => Approval::Unavailable,
        };
        match approval {
            Approval::Granted => return Ok(()),
            Approval::Refused => Err(Error::new(
                ErrorKind::PermissionDenied,
                "permission denied: approval was refused",
            )),
            Approval::Unavailable => Err(Error::new(
                ErrorKind::ApprovalRequired,
                "needs a person's approval, and there is nobody to ask",
            )),
        }
        .map_err(|error| error.at(path))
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
            return Err(Error::permission_denied(path));
        }
        if let Some(operation) = access.stopped_by(Mode::Interrupt, path) {
            self.ask(operation, action, path).await?;
            access = access.approve(path);
        }
        narrow(context, access);
        Ok(())
    }

    /// Narrows a call that shows names only, for which no approval is needed.
    fn names_only(&self, context: &mut CallContext) {
        let access = self.access(&[Read], context).approve(&VirtualPath::root());
        narrow(context, access);
    }

    /// Whether `dir` exists only for the sake of denied files, which showing it would reveal.
    async fn is_hollow(&self, dir: &VirtualPath, context: &CallContext) -> Result<bool> {
        if !self.access(&[Read], context).may_apply_under(Mode::Deny, dir)
            || self.backend.capabilities().holds_mount(dir)
        {
            return Ok(false);
        }
        let mut any_file = GlobOptions::all().limit(0).context(context.clone());
        self.names_only(&mut any_file.context);
        let has_none = async |options| match self.backend.glob(dir, options).await {
            Err(error) if error.is_retryable() => Err(error),
            found => Ok(found.is_ok_and(|found| !found.gaps.is_partial())),
        };
        Ok(has_none(any_file).await?
            && !has_none(GlobOptions::all().limit(0).context(context.clone())).await?)
    }

    /// Answers for a hollow directory as if it were not there.
    async fn check_not_hollow(&self, dir: &VirtualPath, context: &CallContext) -> Result<()> {
        if !self.is_hollow(dir, context).await? {
            return Ok(());
        }
        let is_denied = self.access(&[Read], context).stopped_by(Mode::Deny, dir).is_some();
        Err(if is_denied { Error::permission_denied(dir) } else { Error::not_found(dir) })
    }

    async fn hide_hollow<T>(
        &self,
        path: &VirtualPath,
        context: &CallContext,
        answer: Result<T>,
    ) -> Result<T> {
        if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::IsADirectory) {
            self.check_not_hollow(path, context).await?;
        }
        answer
    }

    /// The files that a search passed over because each needs approval (rule S3).
    async fn awaiting_approval(
        &self,
        root: &VirtualPath,
        search: &GrepOptions,
        access: Access,
    ) -> Result<Vec<Skipped>> {
        if !access.may_apply_under(Mode::Interrupt, root) {
            return Ok(Vec::new());
        }
        let mut options = GlobOptions::all()
            .include_ignored(search.include_ignored)
            .context(search.context.clone());
        options.pattern.clone_from(&search.glob);
        narrow(&mut options.context, Interrupted(access));
        let files = match self.backend.glob(root, options).await {
            Err(error) if error.kind() == ErrorKind::NotADirectory => Vec::new(),
            found => found?.files,
        };
        let reason = "needs approval, so read or search it by its own path";
        Ok(files.into_iter().map(|file| Skipped::new(file.path, reason)).collect())
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Permissions {
    fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, mut options: StatOptions) -> Result<Entry> {
        let context = options.context.clone();
        self.names_only(&mut options.context);
        let entry = self.backend.stat(path, options).await?;
        if entry.is_dir {
            self.check_not_hollow(path, &context).await?;
        }
        Ok(entry)
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        // Paging happens here, or a page could end at the name of a hollow directory.
        let mut whole = options.clone();
        whole.limit = None;
        self.names_only(&mut whole.context);
        let listing = self.backend.ls(path, whole).await?;
        let mut entries = Vec::with_capacity(listing.entries.len());
        for entry in listing.entries {
            if entries.len() > options.limit.unwrap_or(usize::MAX).max(1) {
                break;
            }
            if !entry.is_dir || !self.is_hollow(&entry.path, &options.context).await? {
                entries.push(entry);
            }
        }
        if entries.is_empty() {
            self.check_not_hollow(path, &options.context).await?;
        }
        Ok(agentfs_kit::paginate(entries, listing.skipped, &options))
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
        self.admit(operations, "write", path, &mut options.context).await?;
        self.backend.write(path, text, options).await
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
            narrow(&mut options.context, access);
            self.backend.delete(path, options)
        };
        let is_named = strict.stopped_by(Mode::Interrupt, path).is_some();
        if !is_named && !strict.may_apply_under(Mode::Interrupt, path) {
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
        self.ask(Write, "delete", path).await?;
        under(lenient, false).await
    }

    async fn glob(&self, path: &VirtualPath, mut options: GlobOptions) -> Result<GlobResult> {
        let context = options.context.clone();
        self.names_only(&mut options.context);
        let found = self.backend.glob(path, options).await?;
        if found.files.is_empty() {
            self.check_not_hollow(path, &context).await?;
        }
        Ok(found)
    }

    async fn grep(&self, path: &VirtualPath, options: GrepOptions) -> Result<GrepResult> {
        let mut access = self.access(&[Read], &options.context);
        let is_named = access.stopped_by(Mode::Interrupt, path).is_some();
        if is_named {
            self.ask(Read, "search", path).await?;
            access = access.approve(path);
        }
        let mut narrowed = options.clone();
        narrow(&mut narrowed.context, access.clone());
        let mut found = self.backend.grep(path, narrowed).await?;
        if found.files.is_empty() {
            self.check_not_hollow(path, &options.context).await?;
        }
        if !is_named {
            found.gaps.skipped.extend(self.awaiting_approval(path, &options, access).await?);
        }
        Ok(found)
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let access = self.access(&[Write], &options.context);
        if files.iter().all(|file| access.stopped_by(Mode::Interrupt, &file.path).is_none()) {
            let mut options = options;
            narrow(&mut options.context, access);
            return self.backend.upload(files, options).await;
        }
        let mut answers = Vec::with_capacity(files.len());
        for file in files {
            let mut options = options.clone();
            match self.admit(&[Write], "write", &file.path, &mut options.context).await {
                Ok(()) => answers.extend(self.backend.upload(vec![file], options).await),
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
        narrow(&mut strict.context, access.clone());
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

    fn executor(&self) -> Option<&dyn Executor> {
        self.backend.executor().filter(|_| self.keep_execute)
    }
}
