//! Passing on the part of a batch that a wrapper has not refused.

use std::collections::HashSet;

use agentfs_core::{Backend, CallContext, Error, Proposal, Result};

use crate::merge_refusals;

/// Sends the items that were not refused as one batch, and answers for all in order.
pub async fn send_allowed<I, T, F: Future<Output = Vec<Result<T>>>>(
    items: Vec<Result<I>>,
    send: impl FnOnce(Vec<I>) -> F,
) -> Vec<Result<T>> {
    let mut allowed = Vec::with_capacity(items.len());
    let verdicts = Vec::from_iter(items.into_iter().map(|item| item.map(|it| allowed.push(it))));
    let answers = if allowed.is_empty() { Vec::new() } else { send(allowed).await };
    merge_refusals(verdicts, answers)
}

/// Adds to a wrapper's own `refusals` those of the backend beneath it.
///
/// That is not asked about a path which is refused already, or it could tell of a hidden file.
pub async fn check_rest(
    inner: &dyn Backend,
    changes: &[Proposal],
    mut refusals: Vec<Error>,
    context: CallContext,
) -> Vec<Error> {
    if refusals.is_empty() {
        return inner.check(changes, context).await;
    }
    let refused: HashSet<_> = refusals.iter().filter_map(Error::path).collect();
    let rest = Vec::from_iter(changes.iter().filter(|it| !refused.contains(&it.path)).cloned());
    refusals.extend(inner.check(&rest, context).await);
    refusals
}
