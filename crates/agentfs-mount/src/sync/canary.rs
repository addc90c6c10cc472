//! Telling a command that has cleared the directory around a mount from one that has deleted the
//! mount's files on purpose.
//!
//! The copy has a file that nobody would delete by name. Git never adds a file named `.git`, and
//! `git clean` removes one that leads nowhere, whatever is ignored.

use agentfs_changes::Tree;
use agentfs_core::{Precondition, Result, VirtualPath};

/// It is never carried.
pub(super) const CANARY_DIR: &str = ".agentfs_mount";

fn canary(top: &VirtualPath) -> Result<VirtualPath> {
    top.join(CANARY_DIR)?.join(".git")
}

pub(super) async fn plant(copy: &Tree<'_>, top: &VirtualPath) -> Result<()> {
    let text = "If this goes, agentfs keeps the files that went with it.\n";
    copy.upload(&canary(top)?, text.into(), Precondition::Any).await
}

/// Says whether it was there, and plants it again if not.
pub(super) async fn has_lived(copy: &Tree<'_>, top: &VirtualPath) -> Result<bool> {
    if copy.stat(&canary(top)?).await?.is_some() {
        return Ok(true);
    }
    plant(copy, top).await.map(|()| false)
}
