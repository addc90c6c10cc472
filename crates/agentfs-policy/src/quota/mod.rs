mod exact;
mod limits;
mod meter;

use std::sync::Arc;

use agentfs_core::Backend;
use agentfs_kit::{Layered, Settings};

use crate::gate::Gated;
pub use limits::Limits;
use meter::Meter;

/// A backend that refuses a write which would pass its [`Limits`].
///
/// The limit on a file's size is always exact. The totals are exact among the clones of one
/// `Quota`, whose writes take turns. What other processes write is counted within 5 seconds, so
/// together they can overshoot by what they write in that time. Where counting is slow and less
/// than half of the quota was in use, a write does not wait for the count, which adds the writes
/// made during it. [`Limits::exact`] closes both gaps. A write that grows nothing is always within the totals.
#[derive(Debug, Clone)]
pub struct Quota(Layered<Gated>);

agentfs_core::forward_backend!(Quota, |this| this.0);

impl Quota {
    /// Puts `backend` under `limits`.
    pub fn new(backend: impl Backend + 'static, limits: Limits) -> Self {
        let backend: Arc<dyn Backend> = Arc::new(backend);
        Self(Layered::new(Gated::new(backend.clone(), Meter::new(backend, limits))))
    }

    /// Sets the size limit and the timeout of edits, which are worked out here.
    #[must_use]
    pub fn with_settings(mut self, settings: Settings) -> Self {
        Arc::make_mut(&mut self.0.0).settings = settings;
        self
    }

    /// Keeps `execute`, although commands bypass the limits.
    #[must_use]
    pub fn keep_execute(mut self, keep_execute: bool) -> Self {
        Arc::make_mut(&mut self.0.0).keep_execute = keep_execute;
        self
    }
}
