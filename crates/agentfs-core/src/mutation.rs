use std::time::SystemTime;

use bytes::Bytes;

use crate::{CallContext, Error, ErrorKind, Result, Version, VirtualPath};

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
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct WriteOptions {
    /// Add the text to the end of the file, and keep what is there. A missing file is created.
    pub append: bool,
    /// [`Precondition::Absent`] makes the write create-only.
    pub precondition: Precondition,
    /// What travels with the call.
    pub context: CallContext,
}

setters!(WriteOptions { append: (bool), precondition: (Precondition), context: (CallContext) });

/// How a text file is stored, beyond the characters that a read shows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TextForm {
    /// Its encoding, by its WHATWG name.
    pub encoding: &'static str,
    /// The encoding was guessed from the bytes.
    pub encoding_is_guess: bool,
    /// It starts with a byte order mark.
    pub has_bom: bool,
    /// The line end that new text gets: `\n`, `\r\n` or `\r`.
    pub line_end: Option<&'static str>,
    /// Its last line has no line end.
    pub has_open_line: bool,
}

/// A file as a write or an upload left it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The new version.
    pub version: Version,
    /// The new size in bytes.
    pub size: u64,
    /// How the file was stored before a write, if it was text. The new text has that form (rule W6).
    pub old_form: Option<TextForm>,
}

impl Written {
    /// A file of `size` bytes at `version`.
    pub fn new(version: Version, size: u64) -> Self {
        Self { version, size, old_form: None }
    }

    /// Sets [`old_form`](field@Self::old_form).
    #[must_use]
    pub fn old_form(self, old_form: Option<TextForm>) -> Self {
        Self { old_form, ..self }
    }
}

/// One exact string, and what to put in its place (rule E1).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replacement {
    /// The text to find, as `read` shows it.
    pub old: String,
    /// The text to put there.
    pub new: String,
    /// Replace every occurrence, rather than insisting on exactly one.
    pub replace_all: bool,
}

impl Replacement {
    /// Replaces the only occurrence of `old`.
    pub fn new(old: impl Into<String>, new: impl Into<String>) -> Self {
        Self { old: old.into(), new: new.into(), replace_all: false }
    }
}

setters!(Replacement { replace_all: (bool) });

/// Options of [`Backend::edit`](crate::Backend::edit).
#[derive(Debug, Clone)]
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
        Self {
            replacements: replacements.into_iter().collect(),
            precondition: Precondition::Any,
            context: CallContext::default(),
        }
    }
}

setters!(EditOptions { precondition: (Precondition), context: (CallContext) });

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
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeleteOptions {
    /// What must be true of the file first. A directory has no version, so it passes only `Any`.
    pub precondition: Precondition,
    /// Make every check and count the files, but delete nothing.
    pub dry_run: bool,
    /// What travels with the call.
    pub context: CallContext,
}

setters!(DeleteOptions { precondition: (Precondition), dry_run: (bool), context: (CallContext) });

/// What a delete removed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deleted {
    /// How many files. Directories are not counted.
    pub files: u64,
}

impl Deleted {
    /// A delete of this many files.
    pub fn new(files: u64) -> Self {
        Self { files }
    }
}

/// One file of an upload.
#[derive(Debug, Clone)]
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
}

impl Upload {
    /// Stores `bytes` at `path`, over any file that is there.
    pub fn new(path: VirtualPath, bytes: impl Into<Bytes>) -> Self {
        Self { path, bytes: bytes.into(), precondition: Precondition::Any, modified: None }
    }
}

setters!(Upload { precondition: (Precondition), modified: Some(SystemTime) });

/// Options of [`Backend::upload`](crate::Backend::upload).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct UploadOptions {
    /// What travels with the call.
    pub context: CallContext,
}

new_is_default!(WriteOptions, DeleteOptions, UploadOptions);
setters!(UploadOptions { context: (CallContext) });
