/// Which of the safeguards are lifted. The default is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Allowances {
    /// Secrets are ordinary files.
    pub show_secrets: bool,
    /// Hooks, and the settings of git, MCP clients, editors and shells, are ordinary files.
    pub allow_autorun: bool,
}

impl Allowances {
    /// No safeguard at all, for a directory that only agentfs uses.
    pub const ALL: Self = Self { show_secrets: true, allow_autorun: true };

    /// What either allows.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            show_secrets: self.show_secrets || other.show_secrets,
            allow_autorun: self.allow_autorun || other.allow_autorun,
        }
    }
}

/// What has been decided about the secrets in a host directory, as an extension of its mount.
/// Whatever gives an agent a directory with no decision applies the default safeguards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    /// They are hidden.
    Hidden,
    /// They are to be shown.
    Shown,
}
