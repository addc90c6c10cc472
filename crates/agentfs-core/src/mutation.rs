use std::time::SystemTime;

use bytes::Bytes;
use derive_setters::Setters;

use crate::{CallContext, Error, ErrorKind, Extensions, Result, Version, VirtualPath};

/// What must be true of a file for a change to go ahead (rule W3).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Precondition {
    /// Nothing.
    #[default]
    Any,
    /// There is no such file.
    Absent,
    /// The file is at this version.
    Matches(Version),
}

impl Precondition {
    /// The precondition that holds for as long as a file stays as it was seen.
    pub fn unchanged(seen: Option<Version>) -> Self {
        seen.map_or(Self::Absent, Self::Matches)
    }

    /// Fails unless the precondition holds for a file that is at `current`, or is missing.
    pub fn check(&self, path: &VirtualPath, current: Option<&Version>) -> Result<()> {
        let holds = match self {
            Self::Any => true,
            Self::Absent => current.is_none(),
            Self::Matches(version) => current == Some(version),
        };
        if holds { Ok(()) } else { Err(self.failure(path)) }
    }

    /// The error to give when a store has found that the precondition does not hold.
    pub fn failure(&self, path: &VirtualPath) -> Error {
        match self {
            Self::Absent => Error::new(ErrorKind::AlreadyExists, "already exists"),
            _ => Error::new(ErrorKind::PreconditionFailed, "has changed since it was read"),
        }
        .at(path)
    }
}

/// Options of [`Backend::write`](crate::Backend::write).
#[derive(Debug, Clone, Default, Setters)]
#[non_exhaustive]
pub struct WriteOptions {
    /// Add the text to the end of the file, and keep what is there. A missing file is created.
    pub append: bool,
    /// [`Precondition::Absent`] makes the write create-only.
    pub precondition: Precondition,
    /// What travels with the call.
    pub context: CallContext,
}

/// A file as a write or an upload left it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The new version.
    pub version: Version,
    /// The new size in bytes.
    pub size: u64,
    /// What else is known, such as how a text file was stored before a write (rule W6).
    pub extensions: Extensions,
}

constructor!(Written(version: Version, size: u64), extensions);

/// One exact string, and what to put in its place (rule E1).
#[derive(Debug, Clone, PartialEq, Eq, Setters)]
#[non_exhaustive]
pub struct Replacement {
    /// The text to find, as `read` shows it.
    pub old: String,
    /// The text to put there.
    #[setters(skip)]
    pub new: String,
    /// Replace every occurrence, rather than insisting on exactly one.
    pub replace_all: bool,
}

constructor!(Replacement(old: impl Into<String>, new: impl Into<String>), replace_all);

/// Options of [`Backend::edit`](crate::Backend::edit).
#[derive(Debug, Clone, Setters)]
#[non_exhaustive]
pub struct EditOptions {
    /// Applied in order, each to the result of the last, and all or none (rule E3).
    pub replacements: Vec<Replacement>,
    /// What must be true of the file first.
    pub precondition: Precondition,
    /// What travels with the call.
    pub context: CallContext,
}

impl EditOptions {
    /// An edit made of these replacements.
    pub fn new(replacements: impl IntoIterator<Item = Replacement>) -> Self {
        let replacements = replacements.into_iter().collect();
        Self { replacements, precondition: Precondition::Any, context: CallContext::new() }
    }
}

/// A file as an edit left it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edited {
    /// The new version.
    pub version: Version,
    /// The new size in bytes.
    pub size: u64,
    /// How many occurrences were replaced.
    pub replacements: u64,
}

impl Edited {
    /// The result of a write that made `replacements` replacements.
    pub fn new(written: Written, replacements: u64) -> Self {
        Self { version: written.version, size: written.size, replacements }
    }
}

/// Options of [`Backend::delete`](crate::Backend::delete).
#[derive(Debug, Clone, Default, Setters)]
#[non_exhaustive]
pub struct DeleteOptions {
    /// What must be true of the file first. A directory has no version, so it passes only `Any`.
    pub precondition: Precondition,
    /// Make every check and count the files, but delete nothing.
    pub dry_run: bool,
    /// What travels with the call.
    pub context: CallContext,
}

/// What a delete removed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deleted {
    /// How many files. Directories are not counted.
    pub files: u64,
}

constructor!(Deleted(files: u64));

/// One file of an upload.
#[derive(Debug, Clone, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Upload {
    /// Where it goes.
    pub path: VirtualPath,
    /// Its bytes.
    pub bytes: Bytes,
    /// What must be true of the file first.
    pub precondition: Precondition,
    /// The time to give it instead of now. An object store cannot, and another backend may not.
    pub modified: Option<SystemTime>,
    /// If it is a new file on a disk, only its owner may read it, from the first moment.
    pub is_private: bool,
}

constructor!(Upload(path: VirtualPath, bytes: impl Into<Bytes>), precondition, modified, is_private);

/// Options of [`Backend::upload`](crate::Backend::upload).
#[derive(Debug, Clone, Default, Setters)]
#[non_exhaustive]
pub struct UploadOptions {
    /// What travels with the call.
    pub context: CallContext,
}

constructor!(WriteOptions, DeleteOptions, UploadOptions);
