use std::{sync::Arc, time::Duration};

use agentfs_core::{Backend, Error, ErrorKind, Result, VirtualPath};

use super::{note::Note, provider::Provider};

const WORKSPACE: &str = "/workspace";
const LIFETIME: Duration = Duration::from_secs(15 * 60);
/// A person may step away between two runs of one thread.
const REMEMBERED_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// The options of a [`Hosted`](crate::Hosted).
#[derive(Debug)]
#[must_use]
pub struct HostedBuilder {
    pub(super) provider: Box<dyn Provider>,
    pub(super) id: Option<String>,
    pub(super) lifetime: Option<Duration>,
    pub(super) root: Option<String>,
    pub(super) note: Option<Note>,
    pub(super) renews: bool,
}

impl HostedBuilder {
    /// Uses a sandbox that exists, instead of making one. It is never removed.
    pub fn attach(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// How long the sandbox outlives this process, if nothing removes it. The default is 15 minutes,
    /// or an hour if it is remembered. Fails for less than a second, or more than 30 days.
    pub fn lifetime(self, lifetime: Duration) -> Result<Self> {
        if !(Duration::from_secs(1)..=MAX_LIFETIME).contains(&lifetime) {
            let message = "a sandbox's lifetime is at least a second, and at most 30 days";
            return Err(Error::new(ErrorKind::InvalidConfig, message));
        }
        Ok(Self { lifetime: Some(lifetime), ..self })
    }

    /// The directory that is `/` to the file tools, and where commands start. It is made if it is
    /// missing. Without one, tools and commands use the same paths.
    pub fn root(self, dir: impl Into<String>) -> Self {
        Self { root: Some(dir.into()), ..self }
    }

    /// Notes the id of the sandbox that is made, in a file of `store`, and leaves it running. Whoever
    /// comes with the same file, within its lifetime, has the same sandbox.
    pub fn remembered(self, store: impl Backend + 'static, file: VirtualPath) -> Self {
        Self { note: Some(Note::new(Arc::new(store), file)), ..self }
    }

    /// Makes another sandbox if the one that is remembered had gone before its first use here.
    pub fn renew(self, renews: bool) -> Self {
        Self { renews, ..self }
    }

    pub(super) fn working_dir(&self) -> &str {
        self.root.as_deref().unwrap_or(WORKSPACE)
    }

    /// Whether the sandbox is made here and not remembered, so that it is ours to remove.
    pub(super) fn is_disposable(&self) -> bool {
        self.id.is_none() && self.note.is_none()
    }

    pub(super) fn time_to_live(&self) -> Duration {
        let usual = if self.note.is_some() { REMEMBERED_LIFETIME } else { LIFETIME };
        self.lifetime.or(self.provider.fixed_lifetime()).unwrap_or(usual)
    }
}
