//! Several backends as one tree, routed by path prefix (rules C1 to C3).
//!
//! ```
//! use agentfs_composite::Composite;
//! use agentfs_core::BackendExt;
//! use agentfs_state::State;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! let memories = State::new();
//! let fs = Composite::builder(State::new()).mount("/memories/", memories.clone()).build()?;
//!
//! fs.write_text("/memories/style.md", "Short sentences.\n").await?;
//! assert!(memories.exists("/style.md").await?);
//! assert_eq!(fs.find("*.md").await?[0].path, "/memories/style.md");
//! # Ok(()) }
//! ```
//!
//! [`Subtree`] is the reverse of a mount: one directory of a backend, as a whole backend.

mod composite;
mod delete;
mod junction;
mod nodes;
mod search;
mod shifted;
mod subtree;

pub use composite::{Composite, CompositeBuilder};
pub use subtree::RealFiles;
pub use subtree::Subtree;
