//! What the history needs of a tree, beyond what a plan does.

use agentfs_changes::Seen;
use agentfs_core::{DeleteOptions, Node, NodeKind, Result, VirtualPath};
use agentfs_kit::micros;

use crate::unless_missing;

pub(crate) type Tree = agentfs_changes::Tree<'static>;

/// All that is at and beneath a path in one mount, less the directories that are only implied.
pub(crate) struct Walk {
    /// In order, so a directory comes before what it holds.
    pub(crate) nodes: Vec<(VirtualPath, Node)>,
    /// The directories that hold more than could be listed.
    pub(crate) gaps: Vec<VirtualPath>,
}

/// It stays out of the directories for which `enters` says no.
pub(crate) async fn walk(
    tree: &Tree,
    top: &VirtualPath,
    enters: impl Fn(&VirtualPath) -> bool,
) -> Result<Walk> {
    let scan = tree.scan_mount(top, enters, usize::MAX).await?;
    let is_kept = |(_, node): &(_, Node)| node.kind != NodeKind::Dir || !node.is_implied;
    Ok(Walk {
        nodes: scan.nodes.into_iter().filter(is_kept).collect(),
        gaps: scan.gaps.into_iter().map(|gap| gap.path).collect(),
    })
}

/// Deletes a file or a tree, if it is there.
pub(crate) async fn delete(tree: &Tree, path: &VirtualPath) -> Result<()> {
    let options = DeleteOptions::new().context(tree.context.clone());
    unless_missing(tree.backend.delete(path, options).await).map(drop)
}

/// When it last changed, unless it is a directory.
pub(crate) fn modified(seen: &Seen) -> Option<i64> {
    let node = seen.node.as_ref().filter(|node| node.kind != NodeKind::Dir)?;
    Some(micros::from_time(node.modified))
}
