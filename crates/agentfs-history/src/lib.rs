//! See what an agent did, and take it back (rules H1 to H8 and Y1 to Y5).
//!
//! | | |
//! |---|---|
//! | [`History`] | records each change as it passes, and gives a log, a diff and an undo |
//! | [`Draft`] | keeps changes in a layer of their own, until they are applied or discarded |
//!
//! ```
//! use agentfs_core::BackendExt;
//! use agentfs_history::{DiffOptions, History, Steps, UndoOptions};
//! use agentfs_state::State;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! let (files, journal) = (State::new(), State::new());
//! let fs = History::builder(files, journal).build();
//!
//! fs.write_text("/plan.md", "Ship on Friday.\n").await?;
//! fs.mark("agreed").await?;
//! fs.replace("/plan.md", "Friday", "Sunday").await?;
//!
//! let since = Steps::SinceMark("agreed".into());
//! let diff = fs.diff(&since, DiffOptions::new()).await?;
//! assert!(diff.patch.ends_with(b"-Ship on Friday.\n+Ship on Sunday.\n"));
//!
//! fs.undo(&since, UndoOptions::new()).await?;
//! assert_eq!(fs.read_text("/plan.md").await?, "Ship on Friday.\n");
//! # Ok(()) }
//! ```
//!
//! Both come down to a change set: for each path, its state before and after. So they share one
//! diff, and `agentfs-changes` applies both.
//!
//! Put them beneath permissions, so that a refused call never reaches them, and give them the same
//! rules, quotas, hooks and audit as an [`Access`].

mod access;
mod batches;
mod change;
mod diff;
mod draft;
mod history;
mod journal;
mod lines;
mod report;
mod repositories;
mod sources;
mod tree;
mod turns;

use agentfs_changes::concurrently;
use agentfs_core::{Error, ErrorKind, Result};

pub use access::Access;
pub use agentfs_changes::Progress;
pub use change::{ChangeKind, FileChange};
pub use diff::{Diff, DiffOptions, FileDiff};
pub use draft::{Draft, DraftBuilder};
pub use history::{History, HistoryBuilder, Step, Steps, UndoOptions};
pub use report::{LeftAlone, Report};

fn check_format(what: &str, format: u64, newest: u64) -> Result<()> {
    if !(1..=newest).contains(&format) {
        let message = format!(
            "the {what} has format {format}, and this release knows none after {newest}. Upgrade agentfs"
        );
        return Err(Error::new(ErrorKind::Incompatible, message));
    }
    Ok(())
}

fn unless_missing<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}

/// What is behind the lock is sound at every point, so a panic elsewhere need not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
