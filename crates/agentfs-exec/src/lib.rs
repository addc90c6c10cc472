//! Backends that can run commands (rules X1 to X9), on Unix.
//!
//! | | Commands run | Isolation |
//! |---|---|---|
//! | [`Shell`] | on the host, as you | **none** |
//! | [`Sandbox`] | on the host, under bubblewrap | no network, no host files but the workspace and the system's |
//!
//! By themselves, commands see only their own backend's files, and no policy binds them. [`OneTree`]
//! shows them every mount, under every rule.
//!
//! ```
//! use agentfs_core::{BackendExt, ExecuteOptions, Executor};
//! use agentfs_disk::Disk;
//! use agentfs_exec::Shell;
//! use agentfs_remote::CommandSettings;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! # let dir = tempfile::tempdir().unwrap();
//! let fs = Shell::new(Disk::open(&dir)?, CommandSettings::new());
//! fs.write_text("/hello.sh", "echo hello\n").await?;
//! assert_eq!(fs.execute("sh hello.sh", ExecuteOptions::new()).await?.output, "hello\n");
//! # Ok(()) }
//! ```
//!
//! The crate `agentfs-remote` reaches other machines, and needs neither a disk nor Unix.

#![cfg(unix)]

mod one_tree;
mod process;
mod sandbox;
mod shell;

pub use one_tree::{HostCopy, OneTree, OneTreeBuilder, Parking, Way};
pub use sandbox::{Cache, Home, Sandbox, SandboxBuilder};
pub use shell::Shell;
