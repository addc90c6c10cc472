//! Any backend as a real directory, on Linux (rules F1 to F5).
//!
//! ```no_run
//! # async fn example(backend: impl agentfs_core::Backend + 'static) -> agentfs_core::Result<()> {
//! let mounted = agentfs_mount::MountBuilder::new(backend).at("/mnt/agent").await?;
//! // Programs now work in /mnt/agent, under whatever policies the backend has.
//! mounted.unmount().await
//! # }
//! ```
//!
//! A request goes down through three layers:
//!
//! | Module | Speaks of |
//! |---|---|
//! | `fuse` | the kernel's requests and replies |
//! | `files`, with `inodes` and `buffer` | inodes and open files |
//! | `tree`, with `stored` | paths: real files where the backend has them, and else its whole files |

#![cfg(target_os = "linux")]

mod buffer;
mod failure;
mod files;
mod fuse;
mod inodes;
mod mount;
mod stored;
mod tree;
mod watchdog;

pub use mount::{MountBuilder, Mounted};
