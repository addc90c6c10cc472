//! Finding the git repositories that a plan touches. One is of use only when it is whole.

use std::collections::BTreeSet;

use agentfs_changes::Plan;
use agentfs_core::{Result, VirtualPath};

use crate::{change::repository_of, report::leave};

/// A change to a repository that matters is at or beneath one of these.
const PARTS: [&str; 5] = ["objects", "refs", "packed-refs", "HEAD", "worktrees"];

/// Each `.git`, and each directory of another name that git would take for one, such as a bare
/// repository or the mount of a worktree's.
pub(crate) async fn touched_by(plan: &Plan<'_>) -> Result<BTreeSet<VirtualPath>> {
    let mut found = BTreeSet::new();
    let mut candidates = BTreeSet::new();
    for path in plan.tasks.keys().chain(plan.failures.keys()) {
        if let Some(dot_git) = repository_of(path) {
            found.insert(dot_git);
            continue;
        }
        let parts = path.ancestors().chain([path.clone()]);
        let parts = parts.filter(|part| PARTS.contains(&part.name()));
        candidates.extend(parts.filter_map(|part| part.parent()));
    }
    for dir in candidates {
        let has = async |name| plan.tree.describe(&dir.join(name)?).await;
        if has("HEAD").await?.is_some() && has("objects").await?.is_some() {
            found.insert(dir);
        }
    }
    Ok(found)
}

pub(crate) fn is_left_in_part(plan: &Plan<'_>, dir: &VirtualPath) -> bool {
    plan.failures.keys().any(|path| path.starts_with(dir))
}

/// Leaves all that is in `dir`, and names only that.
pub(crate) fn leave_whole(plan: &mut Plan<'_>, dir: &VirtualPath, reason: &'static str) {
    for path in Vec::from_iter(plan.beneath(dir).map(|(path, _)| path.clone())) {
        leave(plan, &path, reason);
    }
    plan.failures.retain(|path, _| !path.starts_with(dir));
    leave(plan, dir, reason);
}
