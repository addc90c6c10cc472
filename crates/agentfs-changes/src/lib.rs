//! The one way to change many files: scan, check, apply (rules V7 to V10).
//!
//! | | |
//! |---|---|
//! | [`Tree::scan`] | finds what is there, and the gaps where it could not look |
//! | [`Plan`] | has, for each path, what is there and what is wanted |
//! | [`Plan::check`] | finds what would be refused, and writes nothing |
//! | [`Plan::apply`] | writes in batches, deletes last, and takes it all back if one change fails |
//!
//! Every change is conditional on the path being as it was seen, so no lock is needed between
//! processes. After a kill, a plan made from the same [`Change`]s finishes the work.
//!
//! ```
//! use agentfs_changes::{OnFailure, Plan, Tree};
//! use agentfs_core::{BackendExt, CallContext, VirtualPath};
//! use agentfs_state::State;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! let (old, new, top) = (State::new(), State::new(), VirtualPath::root());
//! old.write_text("/docs/a.md", "Hello.\n").await?;
//!
//! let source = Tree::borrowing(&old, CallContext::new());
//! let mut plan = Plan::new(Tree::borrowing(&new, CallContext::new()));
//! let (files, there) = (source.scan(&top).await?, plan.tree.scan(&top).await?);
//! plan.copy(&source, &files, &there).await?;
//! plan.check(&source).await?;
//! plan.apply(&source, OnFailure::TakeBack(CallContext::new())).await?;
//!
//! assert_eq!(new.read_text("/docs/a.md").await?, "Hello.\n");
//! # Ok(()) }
//! ```

mod apply;
mod check;
mod copy;
mod plan;
mod progress;
mod saved;
mod source;
mod state;
mod take_back;
mod tree;
mod write;

use agentfs_core::Result;

pub use apply::OnFailure;
pub use check::{Provisional, Settled};
pub use plan::{Made, Origin, Plan, Task};
pub use progress::Progress;
pub use source::{Fetcher, Request, Source, batches};
pub use state::{Change, ContentId, MAX_FILE_BYTES, State, Target};
pub use tree::{
    Children, Content, NewFile, Scan, Seen, Tree, if_there, implied_mode, without_links,
};

/// Runs some at once, which hides a store's round trips, and gives their answers in order.
pub async fn concurrently<T>(mut calls: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    use futures::{StreamExt, TryStreamExt, stream};
    const AT_ONCE: usize = 16;
    // A history makes one call for each change, and a queue would cost as much as the call.
    if calls.len() == 1
        && let Some(only) = calls.pop()
    {
        return Ok(vec![Box::pin(only).await?]);
    }
    stream::iter(calls).buffered(AT_ONCE).try_collect().await
}
