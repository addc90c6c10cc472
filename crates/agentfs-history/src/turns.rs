//! Changes to overlapping paths, one at a time, each on a thread of its own.
//!
//! A change here is many small calls on a disk, and a trip to another thread for each would cost
//! more than they do. A thread also cannot be dropped half way, as a future can.

use std::time::Duration;

use agentfs_core::{CallContext, Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::{CallContextExt, PathQueue, Waiting, background, unblock};
use futures::FutureExt;
use tokio::{runtime::Handle, sync::Semaphore};

const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Limits how many changes run at once. Each may need another of the runtime's 512 blocking
/// threads, so together they must not take them all.
static THREADS: Semaphore = Semaphore::const_new(128);

#[derive(Debug, Default)]
pub(crate) struct Turns(PathQueue);

impl Turns {
    /// Runs `work` when all earlier work at, above or beneath `tops` has ended.
    pub(crate) async fn run<T, F>(
        &self,
        tops: Vec<VirtualPath>,
        context: &CallContext,
        work: impl FnOnce(CallContext) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let top = tops.first().cloned().unwrap_or_else(VirtualPath::root);
        let turn = self.0.enter(tops);
        if turn.wait().now_or_never().is_none() {
            let waiting = context.waiting();
            let waited = waiting.during(tokio::time::timeout(LONGEST_WAIT, turn.wait()));
            waited.await.map_err(|_| {
                let message = "is held up behind earlier changes, and nothing was done. Try again";
                Error::new(ErrorKind::Unavailable, message).at(&top)
            })?;
        }
        on_own_thread(context, |context| async {
            let _turn = turn;
            work(context).await
        })
        .await
    }
}

/// Gives `work` the context, marked as one that may block. Once begun, it runs to its end.
pub(crate) async fn on_own_thread<T, F>(
    context: &CallContext,
    work: impl FnOnce(CallContext) -> F + Send + 'static,
) -> Result<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send,
{
    let mut own = context.clone().may_block(true);
    if context.may_block {
        return Box::pin(work(own)).await;
    }
    // Whatever it waits for from here on, dropping the call no longer stops it.
    own.extensions.set(None::<Waiting>);
    let permit = context.waiting().during(THREADS.acquire()).await;
    let runtime = Handle::current();
    let hold = background::hold();
    unblock(move || {
        let _held = (permit, hold);
        runtime.block_on(Box::pin(work(own)))
    })
    .await
}

/// The deepest path that has all of `paths` at or beneath it.
pub(crate) fn common_top<'a>(paths: impl IntoIterator<Item = &'a VirtualPath>) -> VirtualPath {
    let mut paths = paths.into_iter();
    let mut top = paths.next().cloned().unwrap_or_else(VirtualPath::root);
    for path in paths {
        while !path.starts_with(&top) {
            top = top.parent().unwrap_or_else(VirtualPath::root);
        }
    }
    top
}
