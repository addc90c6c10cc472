use std::path::PathBuf;

use agentfs_core::VirtualPath;

/// A host directory, and where commands see it.
#[derive(Debug, Clone)]
pub(crate) struct Bind {
    pub(crate) source: PathBuf,
    pub(crate) at: VirtualPath,
    pub(crate) is_read_only: bool,
    pub(crate) mount_points: MountPoints,
}

/// How a directory comes by the mount points that are in it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum MountPoints {
    /// It has them already.
    Given,
    /// They are made, unless something of its owner's is in the way.
    Made,
    /// They are made, whatever is in the way. It is only scratch.
    Forced,
}

impl Bind {
    pub(crate) fn writable(source: PathBuf, at: VirtualPath) -> Self {
        Self { source, at, is_read_only: false, mount_points: MountPoints::Made }
    }

    pub(crate) fn scratch(source: PathBuf, at: VirtualPath) -> Self {
        Self { source, at, is_read_only: false, mount_points: MountPoints::Forced }
    }

    /// A writable directory of ours that is no mount of the tree.
    pub(super) fn private(source: PathBuf, at: VirtualPath) -> Self {
        Self { is_read_only: false, ..Self::read_only(source, at) }
    }

    pub(crate) fn read_only(source: PathBuf, at: VirtualPath) -> Self {
        Self { source, at, is_read_only: true, mount_points: MountPoints::Given }
    }
}
