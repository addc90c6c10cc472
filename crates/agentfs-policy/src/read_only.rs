use std::sync::Arc;

use agentfs_core::{Backend, Capabilities, Capability, Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::{Change, Layer, Layered};

/// A backend that refuses every change, and cannot execute.
#[derive(Debug, Clone)]
pub struct ReadOnly(Layered<NoChanges>);

agentfs_core::forward_backend!(ReadOnly, |this| this.0);

impl ReadOnly {
    /// Makes `backend` read-only.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self(Layered::new(NoChanges(Arc::new(backend))))
    }
}

#[derive(Debug)]
struct NoChanges(Arc<dyn Backend>);

impl Layer for NoChanges {
    const FILTERS: bool = false;

    fn inner(&self) -> &dyn Backend {
        &*self.0
    }

    fn allow_change(&self, _: &VirtualPath, _: Change) -> Result<()> {
        Err(Error::new(ErrorKind::PermissionDenied, "permission denied: it is read-only"))
    }

    fn allow_read(&self, _: &VirtualPath) -> Result<()> {
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        self.0.capabilities().without(Capability::Write).without(Capability::Delete)
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        self.0.may_bypass(dir)
    }
}
