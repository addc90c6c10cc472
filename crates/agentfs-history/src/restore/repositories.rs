//! Finding the git repositories that a plan touches. One is of use only when it is whole.

use std::collections::BTreeSet;

use agentfs_core::{Result, VirtualPath};

use super::Plan;
use crate::change::repository_of;

/// A change to a repository that matters is at or beneath one of these.
const PARTS: [&str; 5] = ["objects", "refs", "packed-refs", "HEAD", "worktrees"];

impl Plan {
    /// Each `.git`, and each directory of another name that git would take for one, such as a bare
    /// repository or the mount of a worktree's.
    pub(crate) async fn repositories(&self) -> Result<BTreeSet<VirtualPath>> {
        let mut found = BTreeSet::new();
        let mut candidates = BTreeSet::new();
        for path in self.tasks.keys().chain(self.left_alone.keys()) {
            if let Some(dot_git) = repository_of(path) {
                found.insert(dot_git);
                continue;
            }
            let parts = path.ancestors().chain([path.clone()]);
            let parts = parts.filter(|part| PARTS.contains(&part.name()));
            candidates.extend(parts.filter_map(|part| part.parent()));
        }
        for dir in candidates {
            let has = async |name| self.tree.describe(&dir.join(name)?).await;
            if has("HEAD").await?.is_some() && has("objects").await?.is_some() {
                found.insert(dir);
            }
        }
        Ok(found)
    }

    pub(crate) fn leaves_part_of(&self, dir: &VirtualPath) -> bool {
        self.left_alone.keys().any(|path| path.starts_with(dir))
    }

    /// Leaves all that is in `dir`, and names only that.
    pub(crate) fn leave_whole(&mut self, dir: &VirtualPath, reason: &str) {
        let inside = self.tasks.keys().filter(|path| path.starts_with(dir));
        for path in Vec::from_iter(inside.cloned()) {
            self.leave(&path, reason);
        }
        self.left_alone.retain(|path, _| !path.starts_with(dir));
        self.leave(dir, reason);
    }
}
