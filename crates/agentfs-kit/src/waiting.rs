//! Telling a call that only waits from one that may have begun its change.

use std::{
    future::poll_fn,
    iter,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::Poll,
};

/// Tells the wrappers above a call when it is only waiting, for a person or for its turn.
///
/// A change that is dropped then has surely not been made. At any other moment it may already be on
/// its way to the storage. Clones share the state.
#[derive(Debug, Clone, Default)]
pub struct Waiting(Arc<Waits>);

#[derive(Debug, Default)]
struct Waits {
    /// How many waits are going on now, those of nested states included.
    count: AtomicUsize,
    outer: Option<Waiting>,
}

impl Waiting {
    /// A state for one call, where `self` may be shared by many. Its waits count for `self` too.
    #[must_use]
    pub fn nested(&self) -> Self {
        Self(Arc::new(Waits { count: AtomicUsize::new(0), outer: Some(self.clone()) }))
    }

    /// Awaits `wait`, which the call must do before it changes anything.
    pub async fn during<T>(&self, wait: impl Future<Output = T>) -> T {
        /// Ends one wait when it is dropped, even if the future is dropped half way.
        struct WaitGuard<'a>(&'a AtomicUsize);

        impl Drop for WaitGuard<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::SeqCst);
            }
        }
        let mut guards = Vec::new();
        for waiting in iter::successors(Some(self), |waiting| waiting.0.outer.as_ref()) {
            waiting.0.count.fetch_add(1, Ordering::SeqCst);
            guards.push(WaitGuard(&waiting.0.count));
        }
        wait.await
    }

    /// Whether the call is in such a wait now.
    pub fn is_waiting(&self) -> bool {
        self.0.count.load(Ordering::SeqCst) > 0
    }

    /// Runs a change that is no longer wanted, until it ends or can safely be dropped (`None`).
    pub async fn wind_down<F>(&self, mut change: Pin<&mut F>) -> Option<F::Output>
    where
        F: Future + ?Sized,
    {
        poll_fn(|task| {
            if !self.is_waiting()
                && let Poll::Ready(answer) = change.as_mut().poll(task)
            {
                return Poll::Ready(Some(answer));
            }
            if self.is_waiting() { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
