//! Controls over any backend. Each wrapper is itself a backend, so they stack.
//!
//! | | |
//! |---|---|
//! | [`Permissions`] | allow, deny or ask, by path (rules A1 to A6) |
//! | [`ReadOnly`] | refuse every change |
//! | [`Quota`] | limit file size, total bytes and file count |
//! | [`Hooked`] | let a [`WriteHook`] veto a write |
//! | [`Audit`] | record every operation |
//! | [`prune`] | delete files by age |
//!
//! ```
//! use agentfs_core::{BackendExt, ErrorKind};
//! use agentfs_policy::{Mode, Operation, Permissions, Rule};
//! use agentfs_state::State;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! let no_secrets = Rule::new([Operation::Read, Operation::Write], ["/**/.env"], Mode::Deny)?;
//! let fs = Permissions::new(State::new(), [no_secrets]);
//!
//! let refusal = fs.write_text("/app/.env", "KEY=1\n").await.unwrap_err();
//! assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
//! # Ok(()) }
//! ```
//!
//! A command could do what any of these forbids, so all but [`Audit`] drop `execute` unless they
//! are told to keep it.

mod approval;
mod audit;
mod gate;
mod hollow;
mod hook;
mod pattern;
mod permissions;
mod prune;
mod quota;
mod read_only;
mod rules;

pub use approval::{Approval, ApprovalRequest, Approver};
pub use audit::{Audit, AuditRecord, AuditSink, JsonLines, Tracing};
pub use hook::{Hooked, WriteHook};
pub use permissions::Permissions;
pub use prune::{PruneOptions, Pruned, prune};
pub use quota::{Limits, Quota};
pub use read_only::ReadOnly;
pub use rules::{Mode, Operation, Rule, readable, writable};
