//! The error for a URL or a table that this build was made without.

use std::fmt;

use agentfs_core::Error;

/// The cause of such an error. It names the feature of this crate, so that a program can say how to
/// add it.
#[derive(Debug)]
pub struct MissingFeature(pub &'static str);

impl MissingFeature {
    /// `what` is the scheme or the table.
    pub fn needed_by(self, what: &str) -> Error {
        crate::invalid(format!("{what} needs {self}")).with_source(self)
    }
}

impl fmt::Display for MissingFeature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the feature {:?}, which this build lacks", self.0)
    }
}

impl std::error::Error for MissingFeature {}
