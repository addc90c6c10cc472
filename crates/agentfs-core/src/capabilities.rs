use std::{fmt, path::PathBuf};

use derive_setters::Setters;
use strum::VariantArray;

use crate::{Extensions, VirtualPath};

/// Something that a backend does, and that some backends cannot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, VariantArray)]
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
    /// Reads and searches take documents, such as PDFs, as their text (rule I1).
    Documents,
}

impl Capability {
    /// Every capability.
    pub const ALL: &[Self] = Self::VARIANTS;

    fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// A directory that is the root of one backend.
#[derive(Debug, Clone, PartialEq, Eq, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Mount {
    /// Where the backend appears.
    pub path: VirtualPath,
    /// The host directory that holds its files, if there is one.
    #[setters(into)]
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
    /// What the layers say about it, such as its encoding or that a history records it.
    pub extensions: Extensions,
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
            extensions: Extensions::default(),
        }
    }
}

/// What a backend declares about itself.
#[derive(Clone, PartialEq, Eq)]
pub struct Capabilities {
    bits: u32,
    mounts: Vec<Mount>,
}

impl Capabilities {
    /// No capability: a backend that can only be read.
    pub fn none() -> Self {
        Self { bits: 0, mounts: vec![Mount::new(VirtualPath::root())] }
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
        self.mounts.iter().any(|mount| mount.host_dir.is_some())
    }

    /// Whether the mount that holds `path` has [real files](Self::has_real_files).
    pub fn has_real_files_at(&self, path: &VirtualPath) -> bool {
        self.mount_of(path).is_some_and(|mount| mount.host_dir.is_some())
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
