use std::fmt::Debug;

use agentfs_core::{VirtualPath, async_trait};

use crate::Operation;

/// Asks a person about a call that an `interrupt` rule has stopped (rule A5).
#[async_trait]
pub trait Approver: Debug + Send + Sync {
    /// Waits for the answer. The call goes ahead only if it is granted.
    async fn approve(&self, request: &ApprovalRequest) -> Approval;
}

/// What a call wants to do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApprovalRequest {
    /// The operation that the rule is about.
    pub operation: Operation,
    /// The call, as a verb: `read`, `write`, `edit`, `delete`, `search`, `move` or `copy`.
    pub action: &'static str,
    /// The file, or a directory with all that it holds.
    pub path: VirtualPath,
}

/// The answer to an [`ApprovalRequest`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    /// Go ahead, this once.
    Granted,
    /// Do not.
    Refused,
    /// There is nobody to ask just now.
    Unavailable,
}
