//! Any backend as a real directory (rules F1 to F13). There are three ways.
//!
//! | | What a program works on | Needs |
//! |---|---|---|
//! | `Guard` | the real files, with each change made for it | a disk, a sandbox, and Linux 5.19 |
//! | `MountBuilder` | the backend itself, a system call at a time | FUSE, on Linux |
//! | [`SyncBuilder`] | a copy, whose changes are sent back when it has ended | another backend, to hold the copy |
//!
//! ```no_run
//! # #[cfg(target_os = "linux")]
//! # async fn example(backend: impl agentfs_core::Backend + 'static) -> agentfs_core::Result<()> {
//! let mounted = agentfs_mount::MountBuilder::new(backend).at("/mnt/agent").await?;
//! // Programs now work in /mnt/agent, under whatever policies the backend has.
//! mounted.unmount().await
//! # }
//! ```

#[cfg(target_os = "linux")]
mod by_path;
mod git;
#[cfg(target_os = "linux")]
mod guard;
#[cfg(target_os = "linux")]
mod live;
mod sync;

#[cfg(target_os = "linux")]
pub use guard::{Area, Guard, SandboxMount};
#[cfg(target_os = "linux")]
pub use live::{MountBuilder, Mounted};
pub use sync::{Parking, SyncBuilder, SyncReport, Synced};

/// A panic in one request must not take the whole directory away from every program.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
