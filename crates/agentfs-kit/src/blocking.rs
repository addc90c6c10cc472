use agentfs_core::{Error, ErrorKind, Result};

/// Work on fewer bytes than this takes about as long as handing it to another thread.
const INLINE_BYTES: usize = 256 << 10;

/// Runs blocking `work` off the async runtime's own threads.
pub async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| {
        Err(Error::new(ErrorKind::Other, "the operation was interrupted").with_source(error))
    })
}

/// Runs `work` on `bytes` bytes: here if that is quick, and otherwise off the runtime.
pub(crate) async fn compute<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes <= INLINE_BYTES { work() } else { unblock(work).await }
}
