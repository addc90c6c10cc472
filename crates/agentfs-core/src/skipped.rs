use std::fmt;

use crate::{Error, VirtualPath};

/// Something that a listing or a search did not look at.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The file or directory. For a name that is not a valid path, the directory above it.
    pub path: VirtualPath,
    /// Why, for a program.
    pub cause: SkipCause,
    /// Why, in words fit for a model.
    pub reason: String,
}

/// Why something is [`Skipped`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SkipCause {
    /// It could not be read.
    Failed,
    /// The directory was read, but holds a name that no [`VirtualPath`] can spell.
    Unnameable,
    /// It is a symbolic link, which no search follows.
    Link,
    /// It has NUL bytes, and so is binary, but the rest looks like text.
    MaybeText,
    /// It was searched for text outside ASCII, in an encoding that is a guess.
    GuessedEncoding,
    /// It is a document whose text was not searched.
    Document,
    /// It is a directory that may hold such documents.
    MayHoldDocuments,
}

impl SkipCause {
    /// Whether something went wrong, as opposed to its being outside what a search covers.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Unnameable)
    }

    /// The cause in words, to follow a path.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Failed => "could not be read",
            Self::Unnameable => {
                "holds a name that is not a valid path, such as one that makes it too long"
            }
            Self::Link => "is a link, which searches do not follow",
            Self::MaybeText => "has NUL bytes, so it is taken for binary",
            Self::GuessedEncoding => "is not Unicode, and had no match in the encoding guessed",
            Self::Document => "is a PDF or Office document",
            Self::MayHoldDocuments => "has too many files to look among them for documents",
        }
    }
}

impl Skipped {
    /// `path` could not be looked at, for `reason`.
    pub fn new(path: VirtualPath, reason: impl Into<String>) -> Self {
        Self { path, cause: SkipCause::Failed, reason: reason.into() }
    }

    /// `path` was skipped because of `error`.
    pub fn because(path: &VirtualPath, error: &Error) -> Self {
        Self::new(path.clone(), error.message())
    }

    /// `path` was skipped for a cause that needs no more words.
    pub fn for_cause(path: &VirtualPath, cause: SkipCause) -> Self {
        Self { path: path.clone(), cause, reason: cause.reason().to_owned() }
    }

    /// Something under `dir` has a name that no [`VirtualPath`] can spell.
    ///
    /// The name is left out: a filter cannot be asked about it, so it may be one to keep hidden.
    pub fn unnameable(dir: &VirtualPath) -> Self {
        Self::for_cause(dir, SkipCause::Unnameable)
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.reason)
    }
}
