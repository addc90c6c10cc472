//! Keeping an undo from breaking a git repository.
//!
//! A later commit may rest on objects that the undone steps stored, without changing any of their
//! files. So it is taken back whole, and only if nothing else has happened in it.

use std::collections::BTreeMap;

use agentfs_changes::Plan;
use agentfs_core::{NodeKind, Result, VirtualPath};
use agentfs_kit::micros;

use super::{reader::Net, select::Selection};
use crate::{
    change::{Notes, is_within},
    repositories::{is_left_in_part, leave_whole, touched_by},
    tree::{Tree, walk},
};

/// Nothing may be struck out of the plan after this. `tops` are the paths that the undo is about.
pub(super) async fn spare_unless_whole(
    plan: &mut Plan<'static>,
    selection: &Selection,
    tops: &[VirtualPath],
    notes: &mut Notes,
) -> Result<()> {
    let repositories = touched_by(plan).await?;
    if repositories.is_empty() {
        return Ok(());
    }
    let since = Since {
        time: selection.start_time(),
        chosen: selection.nets(),
        all: selection.nets_of_all(),
    };
    for repository in repositories {
        let why = if since.has_been_used(&plan.tree, &repository).await? {
            "has been used since"
        } else if is_left_in_part(plan, &repository) || !is_within(&repository, tops) {
            "cannot be taken back whole"
        } else {
            continue;
        };
        leave_whole(plan, &repository, why);
        notes.add(None, "take a repository's commits back with git");
    }
    Ok(())
}

/// What has been recorded since the first of the steps that are being undone.
struct Since {
    time: i64,
    /// What those steps made of each path.
    chosen: BTreeMap<VirtualPath, Net>,
    /// The same, with the later steps that are not being undone.
    all: BTreeMap<VirtualPath, Net>,
}

impl Since {
    async fn has_been_used(&self, tree: &Tree, repository: &VirtualPath) -> Result<bool> {
        // A new object alone needs no other: something must point to it.
        let walk = walk(tree, repository, |dir| dir.name() != "objects").await?;
        for (path, node) in walk.nodes {
            if node.kind == NodeKind::Dir || micros::from_time(node.modified) <= self.time {
                continue;
            }
            let now = tree.look(&path).await?.state;
            let is_as_it_was = self.all.get(&path).is_some_and(|net| now.is(&net.change.before));
            let is_as_it_was_left = self
                .chosen
                .get(&path)
                .is_some_and(|net| !net.is_mixed && now.is(&net.change.after));
            if !is_as_it_was && !is_as_it_was_left {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
