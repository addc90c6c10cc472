//! The errors of a configuration.

use std::fmt;

use agentfs_core::{Error, ErrorKind};

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfig, message.into())
}

/// Gives what says which entry of a configuration an error is about.
pub(crate) fn within(entry: impl fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| {
        let kind = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::InvalidPath => ErrorKind::InvalidConfig,
            kind => kind,
        };
        Error::new(kind, format!("{entry}: {error}")).with_source(error)
    }
}

/// The cause of the error for a URL or a table that this build was made without. It names the
/// feature of this crate, so that a program can say how to add it.
#[derive(Debug)]
pub struct MissingFeature(pub &'static str);

impl MissingFeature {
    /// `what` is the scheme or the table.
    pub fn needed_by(self, what: &str) -> Error {
        invalid(format!("{what} needs {self}")).with_source(self)
    }
}

impl fmt::Display for MissingFeature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the feature {:?}, which this build lacks", self.0)
    }
}

impl std::error::Error for MissingFeature {}
