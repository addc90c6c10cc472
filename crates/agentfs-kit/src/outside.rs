//! A filter that keeps a call out of some directories, even if a link leads there.

use std::sync::Arc;

use agentfs_core::{PathFilter, VirtualPath};

/// Admits what is in none of these directories.
#[derive(Debug, Clone)]
pub struct Outside(Arc<[VirtualPath]>);

impl Outside {
    /// A filter for these directories.
    pub fn of(dirs: impl IntoIterator<Item = VirtualPath>) -> Self {
        Self(dirs.into_iter().collect())
    }
}

impl PathFilter for Outside {
    fn admits(&self, path: &VirtualPath) -> bool {
        !self.0.iter().any(|top| path.starts_with(top))
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.admits(dir)
    }

    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.admits(dir) && !self.0.iter().any(|top| top.starts_with(dir))
    }
}
