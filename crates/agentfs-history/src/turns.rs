//! Changes to overlapping paths, one at a time, each on a thread of its own.
//!
//! A change here is many small calls on a disk, and a trip to another thread for each would cost
//! more than they do. A thread also cannot be dropped half way, as a future can.

use std::{sync::Mutex, time::Duration};

use agentfs_core::{CallContext, Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::{CallContextExt, Waiting, background, unblock};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, watch},
};

use crate::lock;

const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Limits how many changes run at once. Each may need another of the runtime's 512 blocking
/// threads, so together they must not take them all.
static THREADS: Semaphore = Semaphore::const_new(128);

/// Those that have a turn or wait for one, each with its paths. A channel closes as its turn ends.
#[derive(Debug, Default)]
pub(crate) struct Turns(Mutex<Vec<(Vec<VirtualPath>, watch::Receiver<()>)>>);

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
        let (turn, earlier) = self.join(tops);
        if !earlier.is_empty() {
            let all_ended = async {
                for mut other in earlier {
                    let _ = other.changed().await;
                }
            };
            let waiting = context.waiting();
            let waited = waiting.during(tokio::time::timeout(LONGEST_WAIT, all_ended));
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

    /// Joins the queue. Gives this turn, which ends when it is dropped, and the earlier turns whose
    /// paths overlap its own.
    fn join(&self, tops: Vec<VirtualPath>) -> (watch::Sender<()>, Vec<watch::Receiver<()>>) {
        let overlaps = |other: &VirtualPath| {
            tops.iter().any(|top| top.starts_with(other) || other.starts_with(top))
        };
        let mut all = lock(&self.0);
        all.retain(|(_, ended)| ended.has_changed().is_ok());
        let earlier = all.iter().filter(|(others, _)| others.iter().any(overlaps));
        let earlier = earlier.map(|(_, ended)| ended.clone()).collect();
        let (turn, ended) = watch::channel(());
        all.push((tops, ended));
        (turn, earlier)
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
