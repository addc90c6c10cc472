//! The files of one conversation thread, in memory.
//!
//! A [`State`] is a persistent map, so a snapshot, a restore and a fork take constant time. Clones
//! share their files, as an agent and its subagents should. A [`Checkpointer`] keeps a thread
//! across runs, in any backend.
//!
//! ```
//! use agentfs_core::BackendExt;
//! use agentfs_state::State;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! let fs = State::new();
//! fs.write_text("/plan.md", "1. Read the code\n").await?;
//!
//! let before = fs.snapshot();
//! fs.remove("/plan.md").await?;
//! fs.restore(&before); // The step failed, so take it back.
//! assert_eq!(fs.read_text("/plan.md").await?, "1. Read the code\n");
//! # Ok(()) }
//! ```

mod checkpoint;
mod json;
mod link;
mod owner;
mod state;
mod storage;
mod thread;
mod tree;

pub use state::{Snapshot, State};
pub use thread::{Checkpointer, Thread};
