//! The protocol that every agentfs backend speaks.
//!
//! A [`Backend`] is a tree of files. This crate holds that trait and the types in its signatures,
//! and nothing else: no runtime, no I/O and no file semantics (those are in `agentfs-kit`).
//!
//! ```
//! use agentfs_core::{Backend, BackendExt, ReadOptions, Result, VirtualPath};
//!
//! async fn remember(fs: &dyn Backend) -> Result<()> {
//!     // The everyday call is one line.
//!     fs.write_text("/notes.md", "Prefers tabs.\n").await?;
//!     // The full form takes a parsed path and options.
//!     fs.read(&"/notes.md".parse()?, ReadOptions::new().limit(10)).await?;
//!     Ok(())
//! }
//!
//! assert_eq!(VirtualPath::parse(r"src\.\main.rs")?, "/src/main.rs");
//! assert!(VirtualPath::parse("/src/../../etc").is_err());
//! # Ok::<(), agentfs_core::Error>(())
//! ```
//!
//! Options and results are `#[non_exhaustive]`, so the protocol can grow without breaking a
//! program. The price is that they are built with constructors rather than struct literals.

#[macro_use]
mod constructor;

mod backend;
mod capabilities;
mod context;
mod entry;
mod error;
mod escape;
mod executor;
mod ext;
mod extensions;
mod filter;
mod forward;
mod mutation;
mod nodes;
mod parse;
mod path;
mod proposal;
mod read;
mod search;
mod skipped;
mod transfer;

pub use async_trait::async_trait;
pub use bytes::Bytes;

pub use backend::*;
pub use capabilities::*;
pub use context::*;
pub use entry::*;
pub use error::*;
pub use executor::*;
pub use ext::*;
pub use extensions::*;
pub use filter::*;
pub use forward::*;
pub use mutation::*;
pub use nodes::*;
pub use path::*;
pub use proposal::*;
pub use read::*;
pub use search::*;
pub use skipped::*;
pub use transfer::*;
