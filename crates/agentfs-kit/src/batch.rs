//! Answering for a batch of which only a part was sent on.

use agentfs_core::Result;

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
