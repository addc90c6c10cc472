//! Trying a request again, and the pause before that.

use std::time::Duration;

use agentfs_core::{Error, Result};

/// Makes a request until it succeeds, or `pause_after` gives `None` for its error. That is told how
/// many attempts have been made. If the error asks for a longer pause, it gets it.
pub async fn retrying<T, F: Future<Output = Result<T>>>(
    request: impl Fn() -> F,
    pause_after: impl Fn(&Error, u32) -> Option<Duration>,
) -> Result<T> {
    let mut attempts = 0;
    loop {
        let error = match request().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        attempts += 1;
        let Some(pause) = pause_after(&error, attempts) else { return Err(error) };
        tokio::time::sleep(pause.max(error.retry_after().unwrap_or_default())).await;
    }
}

/// A random part of a span that doubles with each attempt, up to 64 times `first`. It is random so
/// that callers who failed together do not come back together.
pub(crate) fn backoff(first: Duration, attempt: u32) -> Duration {
    (first * (1 << attempt.min(6))).mul_f32(fastrand::f32())
}
