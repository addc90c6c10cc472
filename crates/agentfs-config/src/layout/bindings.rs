//! The bindings that a layout keeps, and when it lets them go (rule N6). A binding is the
//! configuration as it has been opened for one identity.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, watch},
    time::Instant,
};

use super::identity::Identity;
use crate::opened::Opened;

const MAX_IDLE: Duration = Duration::from_secs(30 * 60);
/// Past this many, a binding that has nothing to lose goes before its time.
const MAX_BINDINGS: usize = 1000;
/// A caller names its own threads, so it must not be able to pile them up.
const MAX_THREADS: usize = 32;

/// It is empty while the binding is being made, and if that has failed.
pub(super) type Slot = Arc<OnceCell<Arc<Opened>>>;

#[derive(Debug)]
pub(super) struct Bindings {
    kept: Mutex<BTreeMap<Identity, Kept>>,
    max_idle: watch::Sender<Duration>,
}

#[derive(Debug)]
struct Kept {
    slot: Slot,
    last_used: Instant,
}

impl Kept {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.slot) > 1
            || self.slot.get().is_some_and(|opened| Arc::strong_count(opened) > 1)
    }

    fn has_something_to_lose(&self) -> bool {
        self.slot.get().is_some_and(|opened| opened.has_something_to_lose())
    }
}

impl Bindings {
    pub(super) fn start() -> Arc<Self> {
        let (max_idle, changes) = watch::channel(MAX_IDLE);
        let bindings = Arc::new(Self { kept: Mutex::default(), max_idle });
        tokio::spawn(sweep(Arc::downgrade(&bindings), changes));
        bindings
    }

    pub(super) fn slot(&self, identity: &Identity) -> Slot {
        let mut all = self.kept.lock();
        let now = Instant::now();
        if let Some(kept) = all.get_mut(identity) {
            kept.last_used = now;
            return kept.slot.clone();
        }
        discard(make_room(&mut all, identity));
        let kept = Kept { slot: Slot::default(), last_used: now };
        all.entry(identity.clone()).or_insert(kept).slot.clone()
    }

    /// Does nothing if another caller has already put a new slot in its place.
    pub(super) fn evict(&self, identity: &Identity, slot: Slot) {
        let mut all = self.kept.lock();
        if all.get(identity).is_some_and(|kept| Arc::ptr_eq(&kept.slot, &slot)) {
            drop(slot);
            discard(all.remove(identity).into_iter().collect());
        }
    }

    pub(super) fn len(&self) -> usize {
        self.kept.lock().len()
    }

    pub(super) fn set_max_idle(&self, time: Duration) {
        self.max_idle.send_replace(time);
    }

    fn evict_idle(&self, max_idle: Duration) {
        let now = Instant::now();
        let has_been_idle = |_: &Identity, kept: &mut Kept| {
            // Idle time counts from the end of a long call, not from its start.
            if kept.is_in_use() {
                kept.last_used = now;
                return false;
            }
            now - kept.last_used >= max_idle
        };
        discard(self.kept.lock().extract_if(.., has_been_idle).map(|(_, kept)| kept).collect());
    }
}

/// Takes out what must go before `newcomer` is kept.
fn make_room(all: &mut BTreeMap<Identity, Kept>, newcomer: &Identity) -> Vec<Kept> {
    let first_of_caller = Identity { thread: None, ..newcomer.clone() };
    let of_caller = all.range(first_of_caller..).take_while(|(it, _)| it.vars == newcomer.vars);
    let threads: Vec<_> = of_caller.filter(|(it, _)| it.thread.is_some()).collect();
    let oldest = if threads.len() >= MAX_THREADS {
        least_recent(threads.into_iter())
    } else if all.len() >= MAX_BINDINGS {
        least_recent(all.iter().filter(|(_, kept)| !kept.has_something_to_lose()))
    } else {
        None
    };
    oldest.and_then(|identity| all.remove(&identity)).into_iter().collect()
}

fn least_recent<'a>(among: impl Iterator<Item = (&'a Identity, &'a Kept)>) -> Option<Identity> {
    let unused = among.filter(|(_, kept)| !kept.is_in_use());
    unused.min_by_key(|(_, kept)| kept.last_used).map(|(identity, _)| identity.clone())
}

/// Drops bindings on a blocking thread. Ending a sandbox blocks, and so may freeing many files that
/// are in memory.
fn discard(evicted: Vec<Kept>) {
    if !evicted.is_empty() {
        tokio::task::spawn_blocking(move || drop(evicted));
    }
}

/// Evicts idle bindings now and then, and starts its wait again when the limit changes. It ends
/// when the layout does.
async fn sweep(bindings: Weak<Bindings>, mut max_idle: watch::Receiver<Duration>) {
    loop {
        let limit = *max_idle.borrow_and_update();
        let pause = (limit / 4).clamp(Duration::from_millis(50), Duration::from_secs(60));
        let has_timed_out = tokio::time::timeout(pause, max_idle.changed()).await.is_err();
        let Some(bindings) = bindings.upgrade() else { return };
        if has_timed_out {
            bindings.evict_idle(limit);
        }
    }
}
