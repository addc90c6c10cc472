use agentfs_core::{Capabilities, Filter, Mount, VirtualPath};

/// The rules that bind whoever reads a history or a draft, undoes or applies (rule H7).
///
/// The default allows everything. `agentfs_policy::readable` and `writable` give the two filters for
/// a list of rules.
#[derive(Debug, Clone, Default)]
pub struct Access {
    readable: Filter,
    writable: Filter,
}

impl Access {
    /// A path that is not `readable` shows in no log, diff or report. One that is not `writable` is
    /// left alone.
    pub fn new(readable: Filter, writable: Filter) -> Self {
        Self { readable, writable }
    }

    pub(crate) fn shows(&self, path: &VirtualPath) -> bool {
        self.readable.admits(path)
    }

    pub(crate) fn may_change(&self, path: &VirtualPath, is_dir: bool) -> bool {
        passes(&self.writable, path, is_dir)
    }
}

pub(crate) fn passes(filter: &Filter, path: &VirtualPath, is_dir: bool) -> bool {
    if is_dir { filter.enters(path) } else { filter.admits(path) }
}

/// Whether a mount's changes matter to the tree's owner. Scratch does not, unless there is nothing
/// else, as in a tree that is all in memory.
pub(crate) fn matters(mount: &Mount, capabilities: &Capabilities) -> bool {
    !mount.is_scratch || capabilities.mounts().iter().all(|other| other.is_scratch)
}
