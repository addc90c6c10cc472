//! Work that goes in the order in which it came, wherever it overlaps.

use std::{collections::BTreeMap, sync::Arc};

use agentfs_core::VirtualPath;
use parking_lot::Mutex;
use tokio::sync::watch;

/// What a piece of work may touch.
pub trait Overlap {
    /// Whether work that came `later` must wait for this.
    fn overlaps(&self, later: &Self) -> bool;
}

/// Each path stands for all that is beneath it too.
impl Overlap for Vec<VirtualPath> {
    fn overlaps(&self, other: &Self) -> bool {
        self.iter().any(|a| other.iter().any(|b| a.starts_with(b) || b.starts_with(a)))
    }
}

/// The unfinished work, each with what it may touch. Clones share it.
#[derive(Debug)]
pub struct PathQueue<R = Vec<VirtualPath>>(Arc<Mutex<Unfinished<R>>>);

/// By order of arrival. Each sender is dropped when its work ends.
type Unfinished<R> = BTreeMap<u64, (R, watch::Sender<()>)>;

/// A place in a [`PathQueue`]. Dropping it lets later work go ahead.
#[derive(Debug)]
#[must_use]
pub struct Ticket<R = Vec<VirtualPath>> {
    queue: PathQueue<R>,
    number: u64,
}

impl<R> Default for PathQueue<R> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<R> Clone for PathQueue<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> PathQueue<R> {
    /// Takes a place after all that have entered before. It does not wait.
    pub fn enter(&self, reach: R) -> Ticket<R> {
        let mut unfinished = self.0.lock();
        let number = unfinished.last_key_value().map_or(0, |(last, _)| last + 1);
        unfinished.insert(number, (reach, watch::Sender::new(())));
        Ticket { queue: self.clone(), number }
    }
}

impl<R: Overlap> Ticket<R> {
    /// Waits until the earlier work that overlaps this has ended.
    pub async fn wait(&self) {
        while let Some(mut earlier) = self.last_in_the_way() {
            // Nothing is ever sent, so this returns when that work has ended.
            let _ = earlier.changed().await;
        }
    }

    /// If each waited for the earliest instead, the end of that would wake a whole queue at once.
    fn last_in_the_way(&self) -> Option<watch::Receiver<()>> {
        let unfinished = self.queue.0.lock();
        let (own, _) = unfinished.get(&self.number)?;
        let mut earlier = unfinished.range(..self.number).rev().map(|(_, work)| work);
        earlier.find(|(reach, _)| reach.overlaps(own)).map(|(_, ended)| ended.subscribe())
    }
}

impl<R> Drop for Ticket<R> {
    fn drop(&mut self) {
        self.queue.0.lock().remove(&self.number);
    }
}
