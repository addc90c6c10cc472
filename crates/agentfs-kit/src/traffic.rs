//! What the calls of one process on one store share: the queue for each file, and a budget of
//! bytes (rules W4 and U1).

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use agentfs_core::{Download, Entry, Error, ErrorKind, Result, Version, VirtualPath};
use parking_lot::Mutex;

use crate::Waiting;
use tokio::{
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

const BUDGET_BYTES: u32 = 128 << 20;

/// Orders the writers of each file, and bounds the bytes that calls hold at once.
///
/// It is cheap to clone, and clones share everything. A store keeps one, and gives each of its
/// namespaces a [`scope`](Self::scope). Two stores must not share one, or an outage in either would
/// hold up the other.
#[derive(Clone)]
pub struct Traffic {
    shared: Arc<Shared>,
    scope: Arc<str>,
}

struct Shared {
    queues: InUse<(Arc<str>, VirtualPath), FileQueue>,
    fetches: InUse<(Arc<str>, VirtualPath, Option<Version>), SharedFetch>,
    budget: Arc<Semaphore>,
    budget_progress: Arc<Progress>,
}

/// The one fetch of a large file that all its readers of the moment use.
pub(crate) type SharedFetch = OnceCell<Option<Download>>;

#[derive(Default)]
struct FileQueue {
    /// Tokio's mutex is fair, so writers go in the order that they came.
    turn: tokio::sync::Mutex<()>,
    progress: Progress,
}

/// Part of the budget, which goes back when this is dropped.
#[derive(Debug, Default)]
#[must_use]
pub struct Reservation(Option<ReservedBytes>);

#[derive(Debug)]
struct ReservedBytes {
    _permit: OwnedSemaphorePermit,
    /// From this instant on, giving the bytes back does not count as progress.
    stalled_at: Instant,
    progress: Arc<Progress>,
}

impl Default for Traffic {
    fn default() -> Self {
        let shared = Shared {
            queues: InUse::default(),
            fetches: InUse::default(),
            budget: Arc::new(Semaphore::new(BUDGET_BYTES as usize)),
            budget_progress: Arc::default(),
        };
        Self { shared: Arc::new(shared), scope: "".into() }
    }
}

impl Traffic {
    /// A call may hold this many bytes without drawing on the budget, so that small calls never
    /// wait behind large ones.
    pub const FREE_BYTES: u64 = 256 << 10;

    /// Empty queues, and a budget of 128 MiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same budget, with the queues of the namespace whose key is `key`.
    #[must_use]
    pub fn scope(&self, key: &str) -> Self {
        Self { shared: self.shared.clone(), scope: key.into() }
    }

    /// Runs `change` once the earlier ones on `path` have ended.
    ///
    /// It waits for as long as those ahead are being answered, and gives up after `timeout` in
    /// which none was.
    pub async fn in_turn<T>(
        &self,
        path: &VirtualPath,
        timeout: Duration,
        waiting: &Waiting,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let queue = self.shared.queues.get((self.scope.clone(), path.clone()));
        let Some(_turn) = waiting.during(queue.progress.wait(queue.turn.lock(), timeout)).await
        else {
            let message = "is held up behind earlier changes, and nothing was done. Try again";
            return Err(Error::new(ErrorKind::Unavailable, message).at(path));
        };
        let answer = change.await;
        if !answer.as_ref().is_err_and(is_outage) {
            queue.progress.note();
        }
        answer
    }

    /// Waits until `bytes` fit in the budget. More than the whole budget takes all of it.
    ///
    /// It gives up after `timeout` in which no bytes came back. A call must not ask while it holds a
    /// reservation, or two such calls could wait for each other.
    pub async fn reserve(
        &self,
        path: &VirtualPath,
        bytes: u64,
        timeout: Duration,
    ) -> Result<Reservation> {
        if bytes <= Self::FREE_BYTES {
            return Ok(Reservation(None));
        }
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(BUDGET_BYTES);
        let Shared { budget, budget_progress, .. } = &*self.shared;
        match budget_progress.wait(budget.clone().acquire_many_owned(bytes), timeout).await {
            Some(Ok(permit)) => Ok(Reservation(Some(ReservedBytes {
                _permit: permit,
                stalled_at: later(timeout / 2),
                progress: budget_progress.clone(),
            }))),
            _ => {
                let message =
                    "was not handled, because other large files are in the way. Try again";
                Err(Error::new(ErrorKind::Unavailable, message).at(path))
            }
        }
    }

    /// Take it only with a reservation for the file, since it keeps the bytes alive.
    pub(crate) fn shared_fetch(&self, file: &Entry) -> Arc<SharedFetch> {
        self.shared.fetches.get((self.scope.clone(), file.path.clone(), file.version.clone()))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // One that was held for much of a timeout has most likely met a stalled store. Counting it
        // would keep a long queue waiting through one timeout after another.
        if let Some(ReservedBytes { stalled_at, progress, .. }) = &self.0
            && Instant::now() < *stalled_at
        {
            progress.note();
        }
    }
}

crate::debug_only!(Traffic {});

pub(crate) fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown)
}

/// The instant that is `span` from now. A setting may be too long to add to the clock.
fn later(span: Duration) -> Instant {
    Instant::now() + span.min(Duration::from_secs(u32::MAX.into()))
}

/// When a queue last moved.
#[derive(Debug, Default)]
struct Progress(Mutex<Option<Instant>>);

impl Progress {
    fn note(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    /// Awaits `turn`, unless the queue stands still for `timeout`.
    async fn wait<T>(&self, turn: impl Future<Output = T>, timeout: Duration) -> Option<T> {
        // Pinned, so that it keeps its place from one round to the next.
        let mut turn = std::pin::pin!(turn);
        let mut time_left = timeout;
        while !time_left.is_zero() {
            if let Ok(turn) = timeout_at(later(time_left), &mut turn).await {
                return Some(turn);
            }
            let last_moved = (*self.0.lock())?;
            time_left = timeout.saturating_sub(last_moved.elapsed());
        }
        None
    }
}

/// A map whose values last only while someone holds them.
struct InUse<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for InUse<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Default> InUse<K, V> {
    fn get(&self, key: K) -> Arc<V> {
        let mut map = self.0.lock();
        if let Some(value) = map.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        // Clearing out just before the map would grow costs a constant for each insertion.
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
            let held = map.len();
            map.reserve(held);
        }
        let value = Arc::default();
        map.insert(key, Arc::downgrade(&value));
        value
    }
}
