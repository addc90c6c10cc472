use agentfs_core::{Filter, VirtualPath};

/// The limits of a [`Quota`](crate::Quota). The default has none.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Limits {
    pub(super) dir: Option<VirtualPath>,
    pub(super) max_file_bytes: Option<u64>,
    pub(super) max_total_bytes: Option<u64>,
    pub(super) max_files: Option<u64>,
    pub(super) is_exact: bool,
    pub(super) counted: Filter,
}

impl Limits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies the limits to one directory, rather than to the whole backend.
    pub fn under(self, dir: VirtualPath) -> Self {
        Self { dir: Some(dir), ..self }
    }

    /// The directory that they are for, unless that is the whole tree.
    pub fn dir(&self) -> Option<&VirtualPath> {
        self.dir.as_ref()
    }

    /// Limits the size of each file.
    pub fn max_file_bytes(self, bytes: u64) -> Self {
        Self { max_file_bytes: Some(bytes), ..self }
    }

    /// Limits the size of all files together.
    pub fn max_total_bytes(self, bytes: u64) -> Self {
        Self { max_total_bytes: Some(bytes), ..self }
    }

    /// Limits the number of files.
    pub fn max_files(self, files: u64) -> Self {
        Self { max_files: Some(files), ..self }
    }

    /// Counts only the files that `filter` admits, such as those that the rules let be
    /// [written](crate::writable). A read-only mount never counts, since no room can be made there.
    pub fn counting(self, filter: Filter) -> Self {
        Self { counted: filter, ..self }
    }

    /// Holds the totals against the writes of other processes too, at the cost of two counts for
    /// each write. The default is no.
    ///
    /// A write is made only if a fresh count leaves room for it. If a second count shows that
    /// another has taken that room meanwhile, the write is taken back and refused.
    pub fn exact(self, is_exact: bool) -> Self {
        Self { is_exact, ..self }
    }
}
