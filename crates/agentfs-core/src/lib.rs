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
mod setters;

mod backend;
mod capabilities;
mod context;
mod entry;
mod error;
mod executor;
mod ext;
mod mutation;
mod namespace;
mod nodes;
mod path;
mod read;
mod search;
mod skipped;
mod transfer;

pub use async_trait::async_trait;
pub use bytes::Bytes;

pub use backend::Backend;
pub use capabilities::{Capabilities, Capability, Mount, Secrets};
pub use context::{CallContext, Filter, PathFilter, ToolCall, Waiting};
pub use entry::{Entry, Listing, LsOptions, StatOptions, Version};
pub use error::{Error, ErrorKind, Result};
pub use executor::{ExecuteOptions, Execution, Executor};
pub use ext::BackendExt;
pub use mutation::{
    DeleteOptions, Deleted, EditOptions, Edited, Precondition, Replacement, TextForm, Upload,
    UploadOptions, WriteOptions, Written,
};
pub use namespace::{IntoNamespace, Namespace};
pub use nodes::{Action, Node, NodeChange, NodeKind, Nodes, Opening, Outcome};
pub use path::VirtualPath;
pub use read::{Binary, Content, Download, DownloadOptions, ReadOptions, ReadResult, TextWindow};
pub use search::{
    FileMatches, Gaps, GlobOptions, GlobResult, GrepMode, GrepOptions, GrepResult, Line, Tally,
};
pub use skipped::{SkipCause, Skipped};
pub use transfer::{Mover, TransferOptions, Transferred};
