//! When a process works on an index. Only searches start that, so a namespace that nobody searches
//! never gets one, and writers never wait for it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Segment, Tables, upkeep};

/// How long an update waits before it begins. A process that only came for one search has gone by
/// then.
const DELAY: Duration = Duration::from_secs(1);
/// How long a namespace that was too small is taken to be so, and is not asked about.
const SMALL_TIME: Duration = Duration::from_secs(10);
/// How often an index is looked over for what deletes have left, and a failure is tried again.
const CHECK_TIME: Duration = Duration::from_secs(300);
/// A connection may hang. What has been built by then is kept.
const LONGEST_UPDATE: Duration = Duration::from_secs(600);

/// What one store knows of the namespaces that it has lately searched.
#[derive(Debug)]
pub(crate) struct Schedule {
    states: Mutex<HashMap<String, CachedStanding>>,
    /// Building takes a core and a connection, so it is done for one namespace at a time.
    one_at_a_time: Semaphore,
}

/// What is known of one namespace, and when that is forgotten.
#[derive(Debug, Clone, Copy)]
struct CachedStanding {
    standing: Standing,
    expires: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Standing {
    Small,
    Indexed,
    /// It is being updated, or that has failed.
    LeftAlone,
}

impl Schedule {
    pub(crate) fn new() -> Self {
        Self { states: Mutex::default(), one_at_a_time: Semaphore::new(1) }
    }

    fn standing(&self, namespace: &str) -> Option<Standing> {
        let state = *self.states.lock().get(namespace)?;
        if state.expires > Instant::now() { Some(state.standing) } else { None }
    }

    fn set(&self, namespace: &str, standing: Standing, time: Duration) {
        let mut states = self.states.lock();
        let now = Instant::now();
        // What has expired is cleared out only when the map would otherwise have to grow.
        if states.len() == states.capacity() {
            states.retain(|_, state| state.expires > now);
        }
        states.insert(namespace.to_owned(), CachedStanding { standing, expires: now + time });
    }
}

pub(super) fn is_known_small(tables: &impl Tables) -> bool {
    tables.schedule().standing(tables.namespace()) == Some(Standing::Small)
}

/// Starts an update if one is due. `segments` are those that a search has just met.
pub(super) fn after_search(tables: &impl Tables, segments: &[Segment]) {
    let is_due = match tables.schedule().standing(tables.namespace()) {
        None => true,
        Some(Standing::Indexed) => {
            segments.is_empty() || segments.iter().any(|it| it.is_stale(tables.limits()))
        }
        Some(Standing::Small | Standing::LeftAlone) => false,
    };
    if is_due && tables.limits().in_background {
        tables.schedule().set(tables.namespace(), Standing::LeftAlone, LONGEST_UPDATE);
        tokio::spawn(update(tables.clone()));
    }
}

async fn update(tables: impl Tables) {
    tokio::time::sleep(DELAY).await;
    let _turn = tables.schedule().one_at_a_time.acquire().await;
    let updated = tokio::time::timeout(LONGEST_UPDATE, upkeep::update(&tables, upkeep::CLAIM_TIME));
    let (standing, time) = match updated.await {
        Ok(Ok(false)) => (Standing::Small, SMALL_TIME),
        Ok(Ok(true)) | Err(_) => (Standing::Indexed, CHECK_TIME),
        Ok(Err(error)) => {
            // A replica or a reader's account can search all the same, only more slowly.
            tracing::info!("the search index was not updated: {error}");
            (Standing::LeftAlone, if error.is_retryable() { SMALL_TIME } else { CHECK_TIME })
        }
    };
    tables.schedule().set(tables.namespace(), standing, time);
}
