//! The exit statuses, other than 0.

pub(crate) const FAILED: u8 = 1;
/// Bad usage or configuration.
pub(crate) const MISUSED: u8 = 2;
