//! Git does not know a repository whose `refs` or `objects` has gone, and leaves either empty. A
//! store keeps an empty directory only if a program made it there, so these two are shown wherever
//! there is a `HEAD`.

use agentfs_changes::Scan;
use agentfs_core::{Entry, Node, VirtualPath};

pub(crate) const NEEDED_DIRS: [&str; 2] = ["objects", "refs"];

pub(crate) fn may_be_repository(dir: &VirtualPath) -> bool {
    dir.name().ends_with(".git")
}

pub(crate) fn add_needed_dirs(scan: &mut Scan) {
    let heads =
        scan.nodes.iter().filter(|(path, node)| node.host_id.is_none() && path.name() == "HEAD");
    for repository in
        Vec::from_iter(heads.filter_map(|(head, _)| head.parent()).filter(may_be_repository))
    {
        for dir in NEEDED_DIRS.iter().filter_map(|name| repository.join(name).ok()) {
            scan.nodes.entry(dir.clone()).or_insert_with(|| Node::from(&Entry::dir(dir)));
        }
    }
}
