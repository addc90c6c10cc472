use std::path::PathBuf;

use bytes::Bytes;

use crate::VirtualPath;

/// One change of a set that [`Backend::check`](crate::Backend::check) is asked about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Proposal {
    /// Where it would be made, with no link on the way.
    pub path: VirtualPath,
    /// What would be done there.
    pub change: Proposed,
}

/// What a [`Proposal`] would leave at its path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Proposed {
    /// A file with these bytes.
    File(Bytes),
    /// A file of this size, which is too large to hold. Its bytes are judged when it is written.
    LargeFile(u64),
    /// A symbolic link to this target.
    Link(PathBuf),
    /// A directory.
    Dir,
    /// What is there now, with these permission bits.
    Mode(u32),
    /// Nothing, where there is a file or a link.
    Remove,
    /// Nothing, where there is a directory.
    RemoveDir,
}
