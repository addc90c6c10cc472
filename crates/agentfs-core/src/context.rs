use std::{fmt, sync::Arc};

use crate::{Error, Result, VirtualPath};

/// Decides which paths a call may touch. See [`Filter`].
pub trait PathFilter: fmt::Debug + Send + Sync {
    /// Whether the file at `path` may be touched.
    fn admits(&self, path: &VirtualPath) -> bool;

    /// Whether anything beneath `dir` may be. `false` hides the directory and all that it holds.
    fn enters(&self, dir: &VirtualPath) -> bool;
}

/// The paths that one call may touch. The default admits all.
///
/// Every backend honours it. Listings and searches leave out other paths before they apply any
/// cap. A call on one such path is denied, and a recursive delete that would reach one does
/// nothing. A backend with links tests a link's target as well as its name, which only the backend
/// can do without a gap between the test and the open.
#[derive(Debug, Clone, Default)]
pub struct Filter(Vec<Arc<dyn PathFilter>>);

impl Filter {
    /// Narrows the filter to the paths that `other` also admits.
    #[must_use]
    pub fn and(mut self, other: impl PathFilter + 'static) -> Self {
        self.0.push(Arc::new(other));
        self
    }

    /// Whether every path is admitted, so that a backend need not ask.
    pub fn is_open(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the file at `path` may be touched.
    pub fn admits(&self, path: &VirtualPath) -> bool {
        self.0.iter().all(|filter| filter.admits(path))
    }

    /// Whether anything beneath `dir` may be touched.
    pub fn enters(&self, dir: &VirtualPath) -> bool {
        self.0.iter().all(|filter| filter.enters(dir))
    }

    /// Fails unless the file at `path` may be touched.
    pub fn check(&self, path: &VirtualPath) -> Result<()> {
        if self.admits(path) { Ok(()) } else { Err(Error::permission_denied(path)) }
    }
}

/// What travels with every call, from the caller through each wrapper to the backend.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CallContext {
    /// The paths that the call may touch.
    pub filter: Filter,
    /// A directory that the harness keeps for itself, such as the one for offloaded results.
    /// Permission rules do not apply inside it, for this call (rule O3).
    pub exempt: Option<VirtualPath>,
    /// Ties the call to a trace or a tool call in audit records.
    pub trace_id: Option<Arc<str>>,
}

new_is_default!(CallContext);
setters!(CallContext {
    filter: (Filter),
    exempt: Some(VirtualPath),
    trace_id: Some(impl Into<Arc<str>>),
});
