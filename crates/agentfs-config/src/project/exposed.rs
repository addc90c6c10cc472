//! What a project's commands have of the host, as a list for people.

use std::path::PathBuf;

/// Something of the host that a project's commands have, besides the project and the system.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exposed {
    /// How they have it.
    pub exposure: Exposure,
    /// What it belongs to, such as `uv`.
    pub name: String,
    /// Where it is on the host.
    pub path: PathBuf,
}

/// How commands have something of the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Exposure {
    /// Their own home is kept there.
    Home,
    /// It is the repository that holds the project. It is read-only, and its secrets are hidden.
    Repository,
    /// It is read-only.
    ReadOnly,
    /// They read it, and what they add to it is kept apart.
    Cache,
    /// They have a copy of the certificates in it.
    Certificates,
    /// They have its registries' addresses, without any login.
    Registries,
}
