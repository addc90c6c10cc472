//! A host directory as an agentfs backend, on Unix.
//!
//! ```
//! use agentfs_core::BackendExt;
//! use agentfs_disk::Disk;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! # let dir = tempfile::tempdir().unwrap();
//! let fs = Disk::open(&dir)?.gitignore(true);
//! fs.write_text("/src/main.rs", "fn main() {}\n").await?;
//! assert_eq!(fs.search("main").await?.files[0].path, "/src/main.rs");
//! # Ok(()) }
//! ```
//!
//! Every path is opened one name at a time from a handle on the root, and the kernel never follows
//! a link for us. So nothing outside the root is reachable even while links are being swapped, and
//! the place that a permission rule is asked about is the place that is opened. `cap-std` gives
//! the first of these but not the second, since it does not say where a link led.
//!
//! A write replaces the file by renaming a new one over it. That makes it atomic, at a price: other
//! hard links keep the old content, and so does a program that has the file open. An append spares
//! such a program.

#![cfg(unix)]

mod append;
mod databases;
mod delete;
mod dir;
mod disk;
mod errors;
mod git_dir;
mod hard_links;
mod ignores;
mod index;
mod list;
mod nodes;
mod parsed;
mod place;
mod read;
mod repository;
mod search;
mod transfer;
mod unsynced;
mod walk;
mod write;

pub use disk::Disk;
pub use index::IndexLimits;
