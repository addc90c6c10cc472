use std::{io::Write, sync::Arc};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capabilities, DeleteOptions, Deleted, Download,
    DownloadOptions, EditOptions, Edited, Entry, Error, ErrorKind, Executor, GlobOptions,
    GlobResult, GrepOptions, GrepResult, Listing, LsOptions, Mover, Nodes, Opening, Outcome,
    Proposal, ReadOptions, ReadResult, Result, Skipped, StatOptions, Upload, UploadOptions,
    VirtualPath, WriteOptions, Written, async_trait,
};
use agentfs_kit::{Settings, WritesUnheard, check_rest, rewrite, send_allowed};

use crate::{
    Secrets, check,
    filters::{Screen, Use},
    guard::Guard,
    inspector::{Inspector, Role},
    secrets::{mask_logins, may_have_logins},
};

/// A backend whose host directories keep their secrets, and take nothing that the host would run.
/// It is cheap to clone.
///
/// It keeps `execute`. To hold commands to it as well, put `agentfs_exec::OneTree` above it.
#[derive(Debug, Clone)]
pub struct Safeguards(pub(crate) Arc<Guard>);

impl Safeguards {
    /// Narrows a call, and gives what explains its refusals.
    pub(crate) fn screen(&self, context: &mut CallContext, purpose: Use) -> Screen {
        let screen = Screen::new(&self.0, purpose);
        context.narrow(screen.clone());
        screen
    }

    pub(crate) async fn has_logins(
        &self,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<bool> {
        if !self.0.spot(path).is_some_and(may_have_logins) {
            return Ok(false);
        }
        self.0.at_spot(path, context, |guard, spot| guard.secrets.has_logins(spot)).await
    }

    async fn masked(&self, path: &VirtualPath, context: &CallContext) -> Result<Download> {
        let options = DownloadOptions::new().context(context.clone());
        let file = self.0.backend.download_one(path, options).await?;
        Ok(Download::new(file.entry, mask_logins(&file.bytes).into_owned().into()))
    }

    /// Where a write to `path` leads, and what that is. The caller's own rules come first, so that
    /// a refusal of ours tells nothing of a file that they hide.
    async fn target(
        &self,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<(VirtualPath, Role)> {
        if self.0.spot(path).is_none() {
            return Ok((path.clone(), Role::Plain));
        }
        context.filter.check(path)?;
        let real = self.0.real_path(path, true, context).await;
        if !context.filter.admits(&real) {
            return Err(Error::filtered(path));
        }
        let role = Inspector::new(&self.0, context).role(&real).await?;
        Ok((real, role))
    }

    fn settings_at(&self, path: &VirtualPath) -> Settings {
        Settings::of_mount(&self.0.backend.capabilities(), path)
    }

    async fn upload_inspected(
        &self,
        mut file: Upload,
        real: VirtualPath,
        role: Role,
        mut options: UploadOptions,
    ) -> Result<Written> {
        file.bytes =
            Inspector::new(&self.0, &options.context).file(&real, &role, file.bytes).await?;
        let screen =
            self.screen(&mut options.context, Use::Change([file.path.clone(), real].into()));
        screen.explain(self.store(file, options).await)
    }

    /// Stores bytes that have been judged. A file with logins is written where it lies: programs
    /// that read the real directory have it covered by a mount, which a new file would not have.
    pub(crate) async fn store(&self, file: Upload, options: UploadOptions) -> Result<Written> {
        let (path, context) = (&file.path, &options.context);
        if context.extensions.get::<WritesUnheard>().is_some()
            && self.has_logins(path, context).await?
        {
            let version = async || {
                let stat = StatOptions::new().context(context.clone());
                self.0.backend.stat(path, stat).await.map(|found| found.version)
            };
            file.precondition.check(path, version().await?.as_ref())?;
            let open = Action::Open(Opening::default().write(true));
            if let Some(Outcome::Opened(mut real, _)) =
                self.0.backend.perform_on_nodes(path, open, context.clone()).await?
            {
                let (bytes, size) = (file.bytes.clone(), file.bytes.len() as u64);
                let write =
                    move |_: &Guard| real.write_all(&bytes).and_then(|()| real.set_len(size));
                self.0.on_host(context, write).await?.map_err(|cause| {
                    Error::new(ErrorKind::Other, "cannot be written").at(path).with_source(cause)
                })?;
                return Ok(Written::new(
                    version().await?.ok_or_else(|| Error::not_found(path))?,
                    size,
                ));
            }
        }
        self.0.backend.upload_one(file, options).await
    }

    /// Stores files that need no judging as one batch.
    async fn upload_plain(
        &self,
        files: Vec<Result<(Upload, VirtualPath)>>,
        mut options: UploadOptions,
    ) -> Vec<Result<Written>> {
        let paths =
            files.iter().flatten().flat_map(|(file, real)| [file.path.clone(), real.clone()]);
        let screen = self.screen(&mut options.context, Use::Change(paths.collect()));
        let files = files.into_iter().map(|file| Ok(file?.0)).collect();
        let stored = send_allowed(files, |files| self.0.backend.upload(files, options)).await;
        stored.into_iter().map(|answer| screen.explain(answer)).collect()
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Backend for Safeguards {
    fn capabilities(&self) -> Capabilities {
        let capabilities = self.0.backend.capabilities();
        let mut mounts = capabilities.mounts().to_vec();
        for mount in &mut mounts {
            if let Some(area) = self.0.areas().find(|area| area.top == mount.path) {
                let are_shown = area.allowances.show_secrets;
                mount.extensions.set(Some(if are_shown {
                    Secrets::Shown
                } else {
                    Secrets::Hidden
                }));
            }
        }
        capabilities.with_mounts(mounts)
    }

    async fn stat(&self, path: &VirtualPath, mut options: StatOptions) -> Result<Entry> {
        let screen = self.screen(&mut options.context, Use::Name);
        screen.explain(self.0.backend.stat(path, options).await)
    }

    async fn ls(&self, path: &VirtualPath, mut options: LsOptions) -> Result<Listing> {
        let screen = self.screen(&mut options.context, Use::Name);
        screen.explain(self.0.backend.ls(path, options).await)
    }

    async fn read(&self, path: &VirtualPath, mut options: ReadOptions) -> Result<ReadResult> {
        if self.has_logins(path, &options.context).await? {
            let file = self.masked(path, &options.context).await?;
            return agentfs_kit::read(file.entry, file.bytes, &options, &self.settings_at(path));
        }
        let screen = self.screen(&mut options.context, Use::Read);
        screen.explain(self.0.backend.read(path, options).await)
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        let (real, role) = self.target(path, &options.context).await?;
        if role != Role::Plain {
            return Box::pin(rewrite::write_through(
                self,
                path,
                text,
                &options,
                self.settings_at(path),
            ))
            .await;
        }
        let screen = self.screen(&mut options.context, Use::Change([path.clone(), real].into()));
        screen.explain(self.0.backend.write(path, text, options).await)
    }

    async fn edit(&self, path: &VirtualPath, mut options: EditOptions) -> Result<Edited> {
        let (real, role) = self.target(path, &options.context).await?;
        if role != Role::Plain {
            let context = options.context.clone();
            let edit = rewrite::editing(path, options);
            let (written, count) =
                Box::pin(rewrite::through(self, path, edit, self.settings_at(path), &context))
                    .await?;
            return Ok(Edited::new(written, count));
        }
        let screen = self.screen(&mut options.context, Use::Change([path.clone(), real].into()));
        screen.explain(self.0.backend.edit(path, options).await)
    }

    async fn delete(&self, path: &VirtualPath, mut options: DeleteOptions) -> Result<Deleted> {
        if self.0.spot(path).is_none() && !self.0.holds_area(path) {
            return self.0.backend.delete(path, options).await;
        }
        let removal = Use::removal(&self.0, path, false, &options.context).await?;
        let screen = self.screen(&mut options.context, removal);
        screen.explain(self.0.backend.delete(path, options).await)
    }

    async fn glob(&self, path: &VirtualPath, mut options: GlobOptions) -> Result<GlobResult> {
        // Whoever lists every file, as a backup does, must learn that some are missing.
        let wants_all =
            options.pattern.is_none() && options.extensions.is_empty() && options.include_ignored;
        let screen = self.screen(&mut options.context, Use::Name);
        let mut found = screen.explain(self.0.backend.glob(path, options).await)?;
        if wants_all {
            let hidden = screen.take_refusals();
            found
                .gaps
                .skipped
                .extend(hidden.iter().filter_map(|it| Some(Skipped::because(it.path()?, it))));
            found.gaps.skipped.dedup();
        }
        Ok(found)
    }

    async fn grep(&self, path: &VirtualPath, mut options: GrepOptions) -> Result<GrepResult> {
        let screen = self.screen(&mut options.context, Use::Read);
        screen.explain(self.0.backend.grep(path, options).await)
    }

    async fn upload(&self, files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        let mut answers = Vec::with_capacity(files.len());
        let mut plain = Vec::new();
        for file in files {
            match self.target(&file.path, &options.context).await {
                Ok((real, Role::Plain)) => plain.push(Ok((file, real))),
                Err(refusal) => plain.push(Err(refusal)),
                // It may depend on the files before it, as a `HEAD` does.
                Ok((real, role)) => {
                    answers.extend(
                        self.upload_plain(std::mem::take(&mut plain), options.clone()).await,
                    );
                    answers.push(
                        Box::pin(self.upload_inspected(file, real, role, options.clone())).await,
                    );
                }
            }
        }
        answers.extend(self.upload_plain(plain, options).await);
        answers
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        let mut screened = options.clone();
        let screen = self.screen(&mut screened.context, Use::Read);
        let mut answers = Vec::with_capacity(paths.len());
        for (path, answer) in paths.iter().zip(self.0.backend.download(paths, screened).await) {
            let is_masked = answer.is_err()
                && self.has_logins(path, &options.context).await.unwrap_or_default();
            answers.push(if is_masked {
                self.masked(path, &options.context).await
            } else {
                screen.explain(answer)
            });
        }
        answers
    }

    async fn check(&self, changes: &[Proposal], context: CallContext) -> Vec<Error> {
        let refusals = check::refusals(&self.0, changes, &context).await;
        check_rest(&*self.0.backend, changes, refusals, context).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        self.0.backend.executor()
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.0.spot(dir).is_none() && self.0.backend.may_bypass(dir)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }
}
