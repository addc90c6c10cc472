//! Working through many files in bounded memory.

use agentfs_core::Result;

pub(crate) const BATCH_FILES: usize = 512;
pub(crate) const BATCH_BYTES: u64 = 16 << 20;

/// Cuts `items` into batches. One that is too large for any is alone in its own.
pub(crate) fn batches<T>(mut items: &[T], size: fn(&T) -> u64) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let mut count: usize = 0;
        for item in items.iter().take(BATCH_FILES) {
            bytes += size(item);
            if bytes > BATCH_BYTES {
                break;
            }
            count += 1;
        }
        // With no items left, this gives `None`.
        items.split_off(..count.max(1))
    })
}

/// Fails if the whole batch met an outage. Going on would fail every later batch in turn, each
/// after its own timeout.
pub(crate) fn stop_if_down<T>(answers: &[Result<T>]) -> Result<()> {
    let is_outage = |answer: &Result<T>| answer.as_ref().is_err_and(|error| error.is_retryable());
    match answers.first() {
        Some(Err(error)) if answers.iter().all(is_outage) => Err(error.clone()),
        _ => Ok(()),
    }
}
