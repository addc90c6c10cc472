//! The pause before another attempt.

use std::time::Duration;

/// A random part of a span that doubles with each attempt, up to 64 times `first`. It is random so
/// that callers who failed together do not come back together.
pub(crate) fn backoff(first: Duration, attempt: u32) -> Duration {
    (first * (1 << attempt.min(6))).mul_f32(fastrand::f32())
}
