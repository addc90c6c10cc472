use std::{fmt::Debug, sync::Arc};

use agentfs_core::{Backend, Error, ErrorKind, Result, Upload, VirtualPath, Written, async_trait};
use agentfs_kit::Settings;

use crate::vetted::{Judge, Store, Vetted, store_allowed};

/// Looks at each write, and may veto it. `examples/secret_scan.rs` is one.
#[async_trait]
pub trait WriteHook: Debug + Send + Sync {
    /// `bytes` is the whole file as the write, edit, append or upload would leave it.
    ///
    /// An error is the reason for a veto, in words fit for a model.
    async fn check(&self, path: &VirtualPath, bytes: &[u8]) -> Result<(), String>;
}

/// A backend whose writes go past a [`WriteHook`].
#[derive(Debug, Clone)]
pub struct Hooked(Vetted);

agentfs_core::forward_backend!(Hooked, |this| this.0);

impl Hooked {
    /// Puts `hook` in front of `backend`.
    pub fn new(backend: impl Backend + 'static, hook: impl WriteHook + 'static) -> Self {
        Self(Vetted::new(Arc::new(backend), Veto(hook)))
    }

    /// Sets the size limit and the timeout of edits, which are worked out here.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self(Vetted { settings, ..self.0 })
    }

    /// Keeps `execute`, although commands bypass the hook.
    #[must_use]
    pub fn keep_execute(self, keep_execute: bool) -> Self {
        Self(Vetted { keep_execute, ..self.0 })
    }
}

#[derive(Debug)]
struct Veto<H>(H);

#[async_trait]
impl<H: WriteHook> Judge for Veto<H> {
    async fn judge(&self, files: Vec<Upload>, store: Store<'_>) -> Vec<Result<Written>> {
        let mut verdicts = Vec::with_capacity(files.len());
        for file in files {
            verdicts.push(match self.0.check(&file.path, &file.bytes).await {
                Ok(()) => Ok(file),
                Err(reason) => {
                    let message = format!("was not written: {reason}");
                    Err(Error::new(ErrorKind::PermissionDenied, message).at(&file.path))
                }
            });
        }
        store_allowed(verdicts, store).await
    }
}
