//! A configuration, opened.

use std::sync::Arc;

use agentfs_core::{Backend, BackendExt, ErrorKind, VirtualPath};
use agentfs_history::{Draft, History};
use agentfs_state::State;
use agentfs_tools::{CallOrder, Tools};

use crate::project::Exposed;

/// A configuration, opened.
#[derive(Debug, Clone)]
pub struct Opened {
    /// The whole layout, under its policies.
    pub backend: Arc<dyn Backend>,
    /// The tools over it.
    pub tools: Tools,
    /// The size of the largest file that any of its backends takes.
    pub max_file_bytes: u64,
    /// The mounts, `/` included, that are one namespace of a store.
    pub namespaced: Vec<VirtualPath>,
    /// The lasting mounts that other identities have too. It is empty if no variable is set.
    pub shared: Vec<VirtualPath>,
    /// Its history, if it keeps one. In a draft, that has the draft's own steps.
    pub history: Option<History>,
    /// The draft that it works in, if one was named.
    pub draft: Option<Draft>,
    /// The order of its unfinished tool calls, for a caller that makes several at once.
    pub order: CallOrder,
    /// What a project's commands have of the host.
    pub exposed: Vec<Exposed>,
    /// The mounts whose files are only in memory.
    pub(crate) scratch: Vec<State>,
    /// The sandboxes whose directory is a namespace's.
    pub(crate) own_sandboxes: Vec<Arc<dyn Backend>>,
}

impl Opened {
    /// The most bytes in one tool call: the largest file, with room for JSON's escapes.
    pub fn max_call_bytes(&self) -> u64 {
        self.max_file_bytes.saturating_mul(2).saturating_add(1 << 20)
    }

    /// Whether dropping it may lose files, or end a command's processes.
    pub(crate) fn has_something_to_lose(&self) -> bool {
        self.backend.executor().is_some() || self.scratch.iter().any(|files| !files.is_empty())
    }

    /// Whether the directory of a namespace's sandbox has been deleted, as `store erase` does.
    pub(crate) async fn is_erased(&self) -> bool {
        for sandbox in &self.own_sandboxes {
            // A mount itself is always there, so only a name inside it reaches the disk.
            let found = sandbox.exists("/workspace/any").await;
            if found.is_err_and(|error| error.kind() == ErrorKind::InvalidConfig) {
                return true;
            }
        }
        false
    }
}
