//! One synced directory, and which of its paths are carried.

use agentfs_changes::{Scan, Tree};
use agentfs_core::{NodeKind, Result, Skipped, VirtualPath};

use super::{canary::CANARY_DIR, owner::MARKER_DIR};

/// A synced directory, without the directories beneath it that are synced apart or left out.
#[derive(Debug, Clone)]
pub(super) struct Area {
    pub(super) top: VirtualPath,
    left_out: Vec<VirtualPath>,
    /// The copy has this directory, and what it holds came from us or from our programs.
    pub(super) is_ours: bool,
    /// How many gaps the last scan of the tree had. They have been told of.
    pub(super) gaps: usize,
}

/// Whether it is a name that we give to temporary files. A disk or a remote leaves those out of its
/// listings, so one that was carried there would seem to have been deleted.
fn is_temporary(name: &str) -> bool {
    let Some(rest) = name.strip_prefix(".agentfs-") else { return false };
    let is_random = rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 16;
    is_random || rest == "tmp" || rest == "copy" || rest.starts_with("lock.")
}

impl Area {
    pub(super) fn new<'a>(
        top: &VirtualPath,
        others: impl Iterator<Item = &'a VirtualPath>,
    ) -> Self {
        let beneath = others.filter(|other| *other != top && other.starts_with(top));
        Self { top: top.clone(), left_out: beneath.cloned().collect(), is_ours: false, gaps: 0 }
    }

    /// The top, and a directory on the way to one that is left out, are there whatever happens.
    pub(super) fn carries(&self, path: &VirtualPath) -> bool {
        let is_our_own = |name| name == MARKER_DIR || name == CANARY_DIR || is_temporary(name);
        path.starts_with(&self.top)
            && *path != self.top
            && !(path.as_str().contains("/.agentfs") && path.segments().any(is_our_own))
            && !self.left_out.iter().any(|dir| path.starts_with(dir) || dir.starts_with(path))
    }

    /// What one side has. Pipes and sockets stay where they are made.
    pub(super) async fn scan(&self, side: &Tree<'_>, limit: usize) -> Result<Scan> {
        let enters = |dir: &VirtualPath| !self.left_out.contains(dir);
        let mut scan = side.scan_mount(&self.top, enters, limit).await?;
        let real = scan
            .nodes
            .iter()
            .filter(|(path, node)| node.host_id.is_some() && is_temporary(path.name()));
        scan.gaps.extend(real.map(|(path, _)| {
            Skipped::new(path.clone(), "has a name that agentfs keeps for itself")
        }));
        scan.nodes.retain(|path, node| {
            matches!(node.kind, NodeKind::File | NodeKind::Dir | NodeKind::Link)
                && self.carries(path)
        });
        Ok(scan)
    }
}
