//! What an agent must not do in a directory that a person works in, with no rule having to say so.
//!
//! - It does not see the **secrets** that git does not track, such as `.env` (rule A8).
//! - It cannot leave anything that the host **runs by itself**: git's hooks and the settings that
//!   name programs, and the settings of MCP clients, editors and shells (rule A9).
//!
//! `Tools`, `OneTree` and every configuration apply the defaults. Build [`Safeguards`] yourself to
//! relax them.
//!
//! ```
//! use agentfs_core::BackendExt;
//! use agentfs_disk::Disk;
//! use agentfs_safeguards::{Allowances, Safeguards};
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! # let project = tempfile::tempdir().unwrap();
//! # std::fs::write(project.path().join(".env"), "KEY=1\n").unwrap();
//! let guarded = Safeguards::builder(Disk::open(&project)?).build();
//! assert!(guarded.read_text("/.env").await.is_err());
//! assert!(guarded.write_text("/.mcp.json", "{}").await.is_err());
//!
//! let with_secrets = Allowances { show_secrets: true, ..Allowances::default() };
//! let relaxed = Safeguards::builder(Disk::open(&project)?).allow(with_secrets).build();
//! assert_eq!(relaxed.read_text("/.env").await?, "KEY=1\n");
//! # Ok(()) }
//! ```

mod allowances;
mod area;
mod autorun;
mod backend;
mod builder;
mod check;
mod exposure;
mod filters;
mod git;
mod guard;
mod inspector;
mod ledger;
mod nodes;
mod refusals;
mod secrets;
mod transfer;

pub use allowances::{Allowances, Secrets};
pub use backend::Safeguards;
pub use builder::SafeguardsBuilder;
