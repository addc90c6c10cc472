//! Backends that can run commands (rules X1 to X4), on Unix.
//!
//! | | Commands run | Isolation |
//! |---|---|---|
//! | [`Shell`] | on the host, as you | **none** |
//! | [`Sandbox`] | on the host, under bubblewrap | no network, no host files but the workspace and the system's |
//! | [`Remote`] | wherever a [`Transport`] reaches | that of the far side |
//!
//! ```
//! use agentfs_core::{BackendExt, ExecuteOptions, Executor};
//! use agentfs_disk::Disk;
//! use agentfs_exec::{CommandSettings, Shell};
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! # let dir = tempfile::tempdir().unwrap();
//! let fs = Shell::new(Disk::open(&dir)?, CommandSettings::new());
//! fs.write_text("/hello.sh", "echo hello\n").await?;
//! assert_eq!(fs.execute("sh hello.sh", ExecuteOptions::new()).await?.output, "hello\n");
//! # Ok(()) }
//! ```

#![cfg(unix)]

mod output;
mod process;
mod remote;
mod sandbox;
mod settings;
mod shell;

pub use remote::{CommandPrefix, Remote, RemoteBuilder, Transport, TransportOutput};
pub use sandbox::{Sandbox, SandboxBuilder};
pub use settings::CommandSettings;
pub use shell::Shell;
