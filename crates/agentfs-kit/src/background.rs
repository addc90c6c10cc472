//! Work that must still be done after its call has been dropped, such as killing a remote command
//! or auditing a change that was already on its way.
//!
//! A program that is about to exit should await [`finished`], under a timeout of its choice.

use std::sync::LazyLock;

use futures::future::BoxFuture;

use crate::Waiting;
use tokio::sync::watch;

/// How many pieces of work are unfinished, in the whole process.
static UNFINISHED: LazyLock<watch::Sender<usize>> = LazyLock::new(|| watch::Sender::new(0));

/// Keeps [`finished`] waiting until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Hold(());

impl Drop for Hold {
    fn drop(&mut self) {
        UNFINISHED.send_modify(|count| *count -= 1);
    }
}

/// Counts the caller as unfinished work. Use it around a call whose cancellation may start some.
pub fn hold() -> Hold {
    UNFINISHED.send_modify(|count| *count += 1);
    Hold(())
}

/// Runs `work` on the current Tokio runtime. Without one, it is dropped.
pub fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let hold = hold();
        runtime.spawn(async move {
            work.await;
            drop(hold);
        });
    }
}

/// Waits until no such work is left.
pub async fn finished() {
    // The sender is a static, so the channel never closes.
    let _ = UNFINISHED.subscribe().wait_for(|count| *count == 0).await;
}

/// Awaits `change`. If this is dropped while `change` is not just waiting, `change` goes on in the
/// background, and keeps whatever it holds until it has really ended.
pub async fn see_through<T: Send + 'static>(
    waiting: Waiting,
    change: impl Future<Output = T> + Send + 'static,
) -> T {
    let mut unfinished = Unfinished { change: None, waiting };
    let answer = unfinished.change.insert(Box::pin(change)).await;
    unfinished.change = None;
    answer
}

/// Holds a change while it runs, and hands it to the background if it is dropped half way.
struct Unfinished<T: Send + 'static> {
    change: Option<BoxFuture<'static, T>>,
    waiting: Waiting,
}

impl<T: Send + 'static> Drop for Unfinished<T> {
    fn drop(&mut self) {
        // A future that has panicked must not be polled again.
        let has_begun = !self.waiting.is_waiting() && !std::thread::panicking();
        if let Some(mut change) = self.change.take()
            && has_begun
        {
            let waiting = self.waiting.clone();
            spawn(async move { drop(waiting.wind_down(change.as_mut()).await) });
        }
    }
}
