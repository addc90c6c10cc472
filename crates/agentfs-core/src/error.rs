use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use strum::IntoStaticStr;

use crate::{Extensions, VirtualPath};

/// The result of a backend call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// Nothing is at the path.
    NotFound,
    /// The file exists, and the call asked to create it.
    AlreadyExists,
    /// The call needs a file, and the path is a directory.
    IsADirectory,
    /// The call needs a directory, and the path or one of its parents is a file.
    NotADirectory,
    /// The text is not a valid path.
    InvalidPath,
    /// An argument other than the path is wrong.
    InvalidInput,
    /// The text that an edit looks for is not in the file.
    NoMatch,
    /// The text that an edit looks for is in the file more than once.
    AmbiguousMatch,
    /// The call needs text, and the file is binary.
    NotText,
    /// The file is not at the version that the call named.
    PreconditionFailed,
    /// A size limit would be passed.
    TooLarge,
    /// The storage is full, or a quota would be passed.
    NoSpace,
    /// A rule, a hook or the storage forbids the call.
    PermissionDenied,
    /// A rule wants a person's approval, and there is nobody to ask.
    ApprovalRequired,
    /// The backend cannot do this, or cannot honour one of the options.
    Unsupported,
    /// The storage could not be reached or was busy. A retry is safe.
    Unavailable,
    /// A change was sent and no answer came, so it may have applied. Look before retrying.
    OutcomeUnknown,
    /// A URL, a config file or a builder's input is wrong.
    InvalidConfig,
    /// The stored data is not ours, is damaged, or has a newer format.
    Incompatible,
    /// Anything else.
    Other,
}

impl ErrorKind {
    /// A stable `snake_case` name, for logs and JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A failed call.
///
/// Its `Display` form is fit to show a model: it names the virtual path, and never a host path,
/// SQL, a URL or a secret (rule P4). Those details go in the [source](std::error::Error::source),
/// which is for logs.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    // Kept out of the message so that a router can put its prefix back.
    path: Option<VirtualPath>,
    message: Cow<'static, str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    detail: Detail,
    /// What else is known, for a caller that puts the error in its own words.
    pub extensions: Extensions,
}

/// What tells apart errors of one kind that call for different handling.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Detail {
    None,
    Filtered,
    PathIsAFile,
    Busy { seconds: u32 },
}

impl Error {
    /// An error with no path yet. Leave the path out of `message`, and add it with [`Self::at`].
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        let (message, extensions) = (message.into(), Extensions::default());
        Self { kind, path: None, message, source: None, detail: Detail::None, extensions }
    }

    /// Sets the path that the error is about.
    #[must_use]
    pub fn at(mut self, path: &VirtualPath) -> Self {
        self.path = Some(path.clone());
        self
    }

    /// The same error in other words.
    #[must_use]
    pub fn reworded(self, message: impl Into<Cow<'static, str>>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// Attaches the underlying error, for logs.
    #[must_use]
    pub fn with_source(
        mut self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.source = Some(source.into().into());
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The path that the error is about.
    pub fn path(&self) -> Option<&VirtualPath> {
        self.path.as_ref()
    }

    /// The message, without the path.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether making the same call again is safe, and may succeed.
    pub fn is_retryable(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }

    /// Whether a conditional change failed because the file was not as its condition said, as when
    /// another writer came first.
    pub fn is_conflict(&self) -> bool {
        matches!(self.kind, ErrorKind::PreconditionFailed | ErrorKind::AlreadyExists)
    }

    /// Whether the call's [`Filter`](crate::Filter) refused, as opposed to the storage.
    ///
    /// Only then may a wider listing or search go on as if nothing were there.
    pub fn is_filtered(&self) -> bool {
        self.detail == Detail::Filtered
    }

    /// For a [busy](Self::busy) storage, the least time to wait. It may be zero.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.detail {
            Detail::Busy { seconds } => Some(Duration::from_secs(seconds.into())),
            _ => None,
        }
    }

    /// The storage is up, but has turned the request away for now, as a throttled one does.
    ///
    /// `retry_after` is the wait that it asked for, in whole seconds, or zero.
    pub fn busy(message: impl Into<Cow<'static, str>>, retry_after: Duration) -> Self {
        let seconds = retry_after.as_secs().try_into().unwrap_or(u32::MAX);
        Self { detail: Detail::Busy { seconds }, ..Self::new(ErrorKind::Unavailable, message) }
    }

    /// Nothing is at `path`.
    pub fn not_found(path: &VirtualPath) -> Self {
        Self::new(ErrorKind::NotFound, "not found").at(path)
    }

    /// `path` is a directory where a file is needed.
    pub fn is_a_directory(path: &VirtualPath) -> Self {
        Self::new(ErrorKind::IsADirectory, "is a directory, not a file").at(path)
    }

    /// `path` is a file where a directory is needed.
    pub fn not_a_directory(path: &VirtualPath) -> Self {
        let error = Self::new(ErrorKind::NotADirectory, "is a file (not_a_directory)").at(path);
        Self { detail: Detail::PathIsAFile, ..error }
    }

    /// Whether it is [`not_a_directory`](Self::not_a_directory), where the path itself is the file,
    /// and not one of its parents.
    pub fn path_is_a_file(&self) -> bool {
        self.detail == Detail::PathIsAFile
    }

    /// `path` cannot be created, because one of its parents is a file.
    pub fn parent_is_a_file(path: &VirtualPath) -> Self {
        let message = "one of its parents is a file (not_a_directory)";
        Self::new(ErrorKind::NotADirectory, message).at(path)
    }

    /// The call may not touch `path`.
    pub fn permission_denied(path: &VirtualPath) -> Self {
        Self::new(ErrorKind::PermissionDenied, "permission denied").at(path)
    }

    /// The call's filter does not admit `path`.
    pub fn filtered(path: &VirtualPath) -> Self {
        Self { detail: Detail::Filtered, ..Self::permission_denied(path) }
    }

    /// The directory at `path` cannot be deleted, because the call may not touch all that it holds.
    pub fn holds_protected_files(path: &VirtualPath) -> Self {
        let message = "permission denied for something inside it, so nothing was deleted";
        Self { message: message.into(), ..Self::filtered(path) }
    }

    /// The directory at `path` cannot be moved or copied, because the call may not touch all that
    /// it would take from there, or put there.
    pub fn transfers_protected_files(path: &VirtualPath) -> Self {
        let message = "permission denied for something inside it, so nothing was changed";
        Self { message: message.into(), ..Self::filtered(path) }
    }

    /// The file at `path` has, or would have, more than `limit` bytes.
    pub fn too_large(path: &VirtualPath, size: u64, limit: u64) -> Self {
        let message = format!("{size} bytes is over the limit of {limit} bytes for one file");
        Self::new(ErrorKind::TooLarge, message).at(path)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(f, "{path}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
