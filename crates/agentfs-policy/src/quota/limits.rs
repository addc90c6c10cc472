use agentfs_core::{Filter, VirtualPath};
use derive_setters::Setters;

/// The limits of a [`Quota`](crate::Quota). The default has none.
#[derive(Debug, Clone, Default, Setters)]
#[setters(strip_option)]
#[must_use]
pub struct Limits {
    /// Applies the limits to one directory, rather than to the whole backend.
    #[setters(rename = "under")]
    pub(super) dir: Option<VirtualPath>,
    /// Limits the size of each file.
    pub(super) max_file_bytes: Option<u64>,
    /// Limits the size of all files together.
    pub(super) max_total_bytes: Option<u64>,
    /// Limits the number of files.
    pub(super) max_files: Option<u64>,
    /// Holds the totals against the writes of other processes too, at the cost of two counts for
    /// each write. The default is no.
    ///
    /// A write is made only if a fresh count leaves room for it. If a second count shows that
    /// another has taken that room meanwhile, the write is taken back and refused.
    #[setters(rename = "exact")]
    pub(super) is_exact: bool,
    /// Counts only the files that a filter admits, such as those that the rules let be
    /// [written](crate::writable). A read-only mount never counts, since no room can be made there.
    #[setters(rename = "counting")]
    pub(super) counted: Filter,
}

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// The directory that they are for, unless that is the whole tree.
    pub fn dir(&self) -> Option<&VirtualPath> {
        self.dir.as_ref()
    }
}
