use std::{fmt::Debug, sync::Arc};

use agentfs_core::{
    Backend, BackendExt, DownloadOptions, Error, ErrorKind, Proposal, Proposed, Result,
    TransferOptions, Upload, VirtualPath, Written, async_trait,
};
use agentfs_kit::{Layered, Settings, send_allowed};

use crate::gate::{Arrival, Gate, Gated, Store};

/// Looks at each write, and may veto it. `examples/secret_scan.rs` is one.
#[async_trait]
pub trait WriteHook: Debug + Send + Sync {
    /// `bytes` is the whole file as the write, edit, append, upload, move or copy would leave it.
    ///
    /// An error is the reason for a veto, in words fit for a model.
    async fn check(&self, path: &VirtualPath, bytes: &[u8]) -> Result<(), String>;
}

/// A backend whose writes go past a [`WriteHook`].
#[derive(Debug, Clone)]
pub struct Hooked(Layered<Gated>);

agentfs_core::forward_backend!(Hooked, |this| this.0);

impl Hooked {
    /// Puts `hook` in front of `backend`.
    pub fn new(backend: impl Backend + 'static, hook: impl WriteHook + 'static) -> Self {
        Self(Layered::new(Gated::new(Arc::new(backend), Veto(hook))))
    }

    /// Sets the size limit and the timeout of edits, which are worked out here.
    #[must_use]
    pub fn with_settings(mut self, settings: Settings) -> Self {
        Arc::make_mut(&mut self.0.0).settings = settings;
        self
    }

    /// Keeps `execute`, although commands bypass the hook.
    #[must_use]
    pub fn keep_execute(mut self, keep_execute: bool) -> Self {
        Arc::make_mut(&mut self.0.0).keep_execute = keep_execute;
        self
    }
}

#[derive(Debug)]
struct Veto<H>(H);

impl<H: WriteHook> Veto<H> {
    async fn ask(&self, path: &VirtualPath, bytes: &[u8]) -> Result<()> {
        self.0.check(path, bytes).await.map_err(|reason| {
            Error::new(ErrorKind::PermissionDenied, format!("was not written: {reason}")).at(path)
        })
    }
}

#[async_trait]
impl<H: WriteHook> Gate for Veto<H> {
    async fn store(&self, files: Vec<Upload>, store: Store<'_>) -> Vec<Result<Written>> {
        let mut verdicts = Vec::with_capacity(files.len());
        for file in files {
            verdicts.push(self.ask(&file.path, &file.bytes).await.map(|()| file));
        }
        send_allowed(verdicts, store).await
    }

    async fn check(&self, changes: &[&Proposal]) -> Vec<Error> {
        let mut refusals = Vec::new();
        for Proposal { path, change } in changes {
            if let Proposed::File(bytes) = change {
                refusals.extend(self.ask(path, bytes).await.err());
            }
        }
        refusals
    }

    async fn admit_transfer(
        &self,
        backend: &dyn Backend,
        _: &VirtualPath,
        arrivals: &[Arrival],
        options: &TransferOptions,
    ) -> Result<()> {
        let download = DownloadOptions::new().context(options.source_context());
        for Arrival { file, to } in arrivals {
            let file = backend.download_one(&file.path, download.clone()).await?;
            self.ask(to, &file.bytes).await?;
        }
        Ok(())
    }
}
