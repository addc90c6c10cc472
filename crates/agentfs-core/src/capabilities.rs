use std::{fmt, path::PathBuf};

use crate::VirtualPath;

/// Something that a backend does, and that some backends cannot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// Files can be written, edited and uploaded.
    Write,
    /// Files can be deleted.
    Delete,
    /// Any bytes can be stored, not only UTF-8.
    BinaryFiles,
    /// Entries carry a modification time.
    ModifiedTime,
    /// Entries carry a creation time, which survives an overwrite.
    CreatedTime,
    /// Of two racing calls that create `/a` and `/a/b`, at most one succeeds (rule P3).
    AtomicTree,
    /// A delete and a conditional write that race on one file cannot both win (rule W3).
    AtomicDelete,
    /// A directory stays after its last file is deleted, as on a real disk.
    EmptyDirectories,
}

impl Capability {
    /// Every capability.
    pub const ALL: &[Self] = &[
        Self::Write,
        Self::Delete,
        Self::BinaryFiles,
        Self::ModifiedTime,
        Self::CreatedTime,
        Self::AtomicTree,
        Self::AtomicDelete,
        Self::EmptyDirectories,
    ];

    fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// What has been decided about the secrets in a host directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    /// Nothing, so whatever gives the directory to an agent applies the default safeguards.
    Undecided,
    /// A wrapper hides them.
    Hidden,
    /// They are to be shown.
    Shown,
}

/// A directory that is the root of one backend.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mount {
    /// Where the backend appears.
    pub path: VirtualPath,
    /// The host directory that holds its files, if there is one.
    pub host_dir: Option<PathBuf>,
    /// Its files are gone when this process ends.
    pub is_scratch: bool,
    /// Its files cannot be changed, though those of another mount may be.
    pub is_read_only: bool,
    /// Its searches pass over ignored files. A mount with a `host_dir` may do so without saying it
    /// here.
    pub ignores_files: bool,
    /// The most bytes that it reads or writes whole (rule T4).
    pub max_file_bytes: u64,
    /// The WHATWG name of the encoding in which it reads text that is not Unicode, unless it guesses
    /// (rule T2).
    pub legacy_encoding: Option<&'static str>,
    /// Whether the secrets in its `host_dir` are hidden.
    pub secrets: Secrets,
    /// A history records its changes, so that they can be undone.
    pub has_history: bool,
}

impl Mount {
    /// The default of [`max_file_bytes`](field@Self::max_file_bytes), which is 64 MiB.
    pub const DEFAULT_MAX_FILE_BYTES: u64 = 64 << 20;

    /// A backend at `path` that is not a host directory.
    pub fn new(path: VirtualPath) -> Self {
        Self {
            path,
            host_dir: None,
            is_scratch: false,
            is_read_only: false,
            ignores_files: false,
            max_file_bytes: Self::DEFAULT_MAX_FILE_BYTES,
            legacy_encoding: None,
            secrets: Secrets::Undecided,
            has_history: false,
        }
    }

    fn has_real_files(&self) -> bool {
        self.host_dir.is_some()
    }
}

setters!(Mount {
    host_dir: Some(impl Into<PathBuf>),
    is_scratch: (bool),
    is_read_only: (bool),
    ignores_files: (bool),
    max_file_bytes: (u64),
    legacy_encoding: (Option<&'static str>),
    secrets: (Secrets),
    has_history: (bool),
});

/// What a backend declares about itself.
#[derive(Clone, PartialEq, Eq)]
pub struct Capabilities {
    bits: u32,
    shows_documents: bool,
    mounts: Vec<Mount>,
}

impl Capabilities {
    /// No capability: a backend that can only be read.
    pub fn none() -> Self {
        Self { bits: 0, shows_documents: false, mounts: vec![Mount::new(VirtualPath::root())] }
    }

    /// What most backends have: [`Write`](Capability::Write), [`Delete`](Capability::Delete),
    /// [`BinaryFiles`](Capability::BinaryFiles), [`ModifiedTime`](Capability::ModifiedTime) and
    /// [`AtomicDelete`](Capability::AtomicDelete). This set will not grow.
    pub fn standard() -> Self {
        use Capability::{AtomicDelete, BinaryFiles, Delete, ModifiedTime, Write};
        [Write, Delete, BinaryFiles, ModifiedTime, AtomicDelete]
            .into_iter()
            .fold(Self::none(), Self::with)
    }

    /// Adds a capability.
    #[must_use]
    pub fn with(mut self, capability: Capability) -> Self {
        self.bits |= capability.bit();
        self
    }

    /// Takes a capability away.
    #[must_use]
    pub fn without(mut self, capability: Capability) -> Self {
        self.bits &= !capability.bit();
        self
    }

    /// Replaces the list of mounts, which should include `/`.
    #[must_use]
    pub fn with_mounts(mut self, mounts: impl IntoIterator<Item = Mount>) -> Self {
        self.mounts = mounts.into_iter().collect();
        self
    }

    /// Sets [`shows_documents`](Self::shows_documents).
    #[must_use]
    pub fn with_documents(self, shows_documents: bool) -> Self {
        Self { shows_documents, ..self }
    }

    /// Whether reads and searches take documents, such as PDFs, as their text (rule I1).
    pub fn shows_documents(&self) -> bool {
        self.shows_documents
    }

    /// Whether the backend has a capability.
    pub fn has(&self, capability: Capability) -> bool {
        self.bits & capability.bit() != 0
    }

    /// The roots of the backends that make up this one, `/` included. They always exist.
    pub fn mounts(&self) -> &[Mount] {
        &self.mounts
    }

    /// The mount that holds `path`.
    pub fn mount_of(&self, path: &VirtualPath) -> Option<&Mount> {
        self.mounts
            .iter()
            .filter(|mount| path.starts_with(&mount.path))
            .max_by_key(|mount| &mount.path)
    }

    /// Whether any mount has real files, with links and modes, so that two paths may lead to one
    /// file.
    pub fn has_real_files(&self) -> bool {
        self.mounts.iter().any(Mount::has_real_files)
    }

    /// Whether the mount that holds `path` has [real files](Self::has_real_files).
    pub fn has_real_files_at(&self, path: &VirtualPath) -> bool {
        self.mount_of(path).is_some_and(Mount::has_real_files)
    }

    /// Whether anything at or beneath `other` is also beneath `dir`, and in the same mount as it.
    pub fn overlap_in_mount(&self, dir: &VirtualPath, other: &VirtualPath) -> bool {
        dir.starts_with(other)
            || (other.starts_with(dir) && self.mount_of(other) == self.mount_of(dir))
    }

    /// Whether `path` is `/`, a mount or a directory above one, so that deleting it empties a
    /// backend.
    pub fn holds_mount(&self, path: &VirtualPath) -> bool {
        path.is_root() || self.mounts.iter().any(|mount| mount.path.starts_with(path))
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = Capability::ALL.iter().filter(|capability| self.has(**capability));
        f.debug_set().entries(held).entries(&self.mounts).finish()
    }
}
