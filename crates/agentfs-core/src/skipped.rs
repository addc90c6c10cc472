use std::fmt;

use crate::{Error, VirtualPath};

/// Something that a listing or a search could not look at.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The file or directory. For a name that is not a valid path, the directory above it.
    pub path: VirtualPath,
    /// Why, in words fit for a model.
    pub reason: String,
}

impl Skipped {
    /// `path` was skipped for `reason`.
    pub fn new(path: VirtualPath, reason: impl Into<String>) -> Self {
        Self { path, reason: reason.into() }
    }

    /// `path` was skipped because of `error`.
    pub fn because(path: &VirtualPath, error: &Error) -> Self {
        Self::new(path.clone(), error.message())
    }

    /// Something under `dir` has a name that no [`VirtualPath`] can spell.
    ///
    /// The name is left out: a filter cannot be asked about it, so it may be one to keep hidden.
    pub fn unnameable(dir: &VirtualPath) -> Self {
        let reason = "holds a name that is not a valid path (not UTF-8, too long, or with a \
                      backslash or control character)";
        Self::new(dir.clone(), reason)
    }

    /// Whether [`unnameable`](Self::unnameable) made it. The directory itself was then read.
    #[doc(hidden)]
    pub fn is_unnameable(&self) -> bool {
        *self == Self::unnameable(&self.path)
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.reason)
    }
}
