//! Git does not know a repository whose `refs` or `objects` has gone, and leaves either empty. A
//! store keeps no empty directory, so these two are shown wherever there is a `HEAD`.

use agentfs_core::VirtualPath;

pub(crate) const NEEDED_DIRS: [&str; 2] = ["objects", "refs"];

pub(crate) fn may_be_repository(dir: &VirtualPath) -> bool {
    dir.name().ends_with(".git")
}
