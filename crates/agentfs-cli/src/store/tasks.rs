//! Working on several namespaces or batches at once.

use anyhow::Result;

/// How many namespaces are listed, or batches moved, at once. It is within a pool's size.
pub(super) const AT_ONCE: usize = 8;

/// Runs `work` on the runtime's threads, since the main one blocks on files and the terminal.
pub(super) fn in_background<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::spawn(work);
    async { task.await? }
}
