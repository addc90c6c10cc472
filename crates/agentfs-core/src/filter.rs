use std::{fmt, sync::Arc};

use crate::{Error, Result, VirtualPath};

/// Decides which paths a call may touch. See [`Filter`].
pub trait PathFilter: fmt::Debug + Send + Sync {
    /// Whether the file at `path` may be touched.
    fn admits(&self, path: &VirtualPath) -> bool;

    /// Whether anything beneath `dir` may be. `false` hides the directory and all that it holds.
    fn enters(&self, dir: &VirtualPath) -> bool;

    /// Whether `dir` is entered, and everything beneath it is admitted. A backend then treats the
    /// directory as it would with no filter, so a rule about some other place costs nothing.
    ///
    /// `false`, the default, is always safe.
    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        let _ = dir;
        false
    }

    /// Whether what is in `dir` under a name that is no valid path may go along, when `dir` is moved,
    /// copied or deleted. By default it may only if everything there is admitted.
    fn admits_unnameable_in(&self, dir: &VirtualPath) -> bool {
        self.admits_all_under(dir)
    }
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

    pub(crate) fn and_all(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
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

    /// Whether everything beneath `dir` may be touched. It may err towards `false`.
    pub fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.0.iter().all(|filter| filter.admits_all_under(dir))
    }

    /// See [`PathFilter::admits_unnameable_in`].
    pub fn admits_unnameable_in(&self, dir: &VirtualPath) -> bool {
        self.0.iter().all(|filter| filter.admits_unnameable_in(dir))
    }

    /// Fails unless the file at `path` may be touched.
    pub fn check(&self, path: &VirtualPath) -> Result<()> {
        if self.admits(path) { Ok(()) } else { Err(Error::filtered(path)) }
    }
}
