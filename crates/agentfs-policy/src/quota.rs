use std::sync::Arc;

use agentfs_core::{Backend, Filter, VirtualPath};
use agentfs_kit::Settings;

use crate::{judged::JudgedBackend, meter::Meter};

/// The limits of a [`Quota`]. The default has none.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Limits {
    pub(crate) dir: Option<VirtualPath>,
    pub(crate) max_file_bytes: Option<u64>,
    pub(crate) max_total_bytes: Option<u64>,
    pub(crate) max_files: Option<u64>,
    pub(crate) is_exact: bool,
    pub(crate) counted: Filter,
}

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies the limits to one directory, rather than to the whole backend.
    pub fn under(self, dir: VirtualPath) -> Self {
        Self { dir: Some(dir), ..self }
    }

    /// The directory that they are for, unless that is the whole tree.
    pub fn dir(&self) -> Option<&VirtualPath> {
        self.dir.as_ref()
    }

    /// Limits the size of each file.
    pub fn max_file_bytes(self, bytes: u64) -> Self {
        Self { max_file_bytes: Some(bytes), ..self }
    }

    /// Limits the size of all files together.
    pub fn max_total_bytes(self, bytes: u64) -> Self {
        Self { max_total_bytes: Some(bytes), ..self }
    }

    /// Limits the number of files.
    pub fn max_files(self, files: u64) -> Self {
        Self { max_files: Some(files), ..self }
    }

    /// Counts only the files that `filter` admits, such as those that the rules let be
    /// [written](crate::writable). A read-only mount never counts, since no room can be made there.
    pub fn counting(self, filter: Filter) -> Self {
        Self { counted: filter, ..self }
    }

    /// Holds the totals against the writes of other processes too, at the cost of two counts for
    /// each write. The default is no.
    ///
    /// A write is made only if a fresh count leaves room for it. If a second count shows that
    /// another has taken that room meanwhile, the write is taken back and refused.
    pub fn exact(self, is_exact: bool) -> Self {
        Self { is_exact, ..self }
    }
}

/// A backend that refuses a write which would pass its [`Limits`].
///
/// The limit on a file's size is always exact. The totals are exact among the clones of one
/// `Quota`, whose writes take turns. What other processes write is counted within 5 seconds, so
/// together they can overshoot by what they write in that time. Where counting is slow and less
/// than half of the quota was in use, a write does not wait for the count, which adds the writes
/// made during it. [`Limits::exact`] closes both gaps. A write that grows nothing is always within the totals.
#[derive(Debug, Clone)]
pub struct Quota(JudgedBackend);

agentfs_core::forward_backend!(Quota, |this| this.0);

impl Quota {
    /// Puts `backend` under `limits`.
    pub fn new(backend: impl Backend + 'static, limits: Limits) -> Self {
        let backend: Arc<dyn Backend> = Arc::new(backend);
        Self(JudgedBackend::new(backend.clone(), Meter::new(backend, limits)))
    }

    /// Sets the size limit and the timeout of edits, which are worked out here.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self(JudgedBackend { settings, ..self.0 })
    }

    /// Keeps `execute`, although commands bypass the limits.
    #[must_use]
    pub fn keep_execute(self, keep_execute: bool) -> Self {
        Self(JudgedBackend { keep_execute, ..self.0 })
    }
}
