//! Cutting work into batches, and answering for a batch of which only a part was sent on.

use agentfs_core::Result;

/// Cuts `items` into runs of at most `max_items` and `max_bytes`. A larger item goes by itself.
pub fn batches<T>(
    mut items: &[T],
    max_items: usize,
    max_bytes: u64,
    bytes_of: impl Fn(&T) -> u64,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0_u64;
        let fitting = items.iter().take(max_items).take_while(|item| {
            bytes = bytes.saturating_add(bytes_of(item));
            bytes <= max_bytes
        });
        items.split_off(..fitting.count().max(1))
    })
}

/// Gives one answer for each of `checks`, in order: its refusal, or else the next of `answers`.
pub fn merge_refusals<T>(
    checks: impl IntoIterator<Item = Result<()>>,
    answers: impl IntoIterator<Item = Result<T>>,
) -> Vec<Result<T>> {
    let mut answers = answers.into_iter();
    let mut merged = Vec::new();
    for check in checks {
        match check {
            Ok(()) => merged.extend(answers.next()),
            Err(refusal) => merged.push(Err(refusal)),
        }
    }
    merged
}
