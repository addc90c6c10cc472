//! What a scheme must know besides its URL.

use agentfs_core::VirtualPath;

use crate::source::Source;

/// Where in a layout, and for whom, a URL is opened.
#[derive(Default)]
#[cfg_attr(not(feature = "full"), allow(dead_code, reason = "some schemes are left out"))]
pub(crate) struct Site {
    /// The prefix that it is mounted at, if that is not `/`.
    pub(crate) prefix: Option<VirtualPath>,
    /// The process stays, so a disk's index is worth building.
    pub(crate) live_index: bool,
    /// A database that is not there is an error, and is not made.
    pub(crate) must_exist: bool,
    /// The whole layout is read-only.
    pub(crate) only_reads: bool,
    /// A layout's trial has checked the machine once for all its tenants.
    pub(crate) is_tenant: bool,
    /// Where the thread notes the sandboxes that it keeps.
    pub(crate) notes: Option<Source>,
    /// The prefixes of the layout, if a container's commands are to work on a copy of them all.
    pub(crate) copied: Option<Vec<VirtualPath>>,
}
