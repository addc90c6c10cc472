//! The limit on one identity's requests at once (rule Q5).

use std::{collections::HashMap, sync::Arc};

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::{refusal::Refusal, settings::Vars};

/// It counts by variables alone, since a caller can name any number of threads.
#[derive(Clone)]
pub(super) struct Slots {
    max_per_identity: usize,
    taken: Arc<Mutex<HashMap<Vars, usize>>>,
}

/// Dropping it lets the identity make another request.
pub(super) struct Slot {
    slots: Slots,
    vars: Vars,
}

impl Slots {
    pub(super) fn new(max_per_identity: usize) -> Self {
        Self { max_per_identity, taken: Arc::default() }
    }

    pub(super) fn take(&self, vars: &Vars) -> Result<Slot, Refusal> {
        let mut taken = self.taken.lock();
        let count = taken.entry(vars.clone()).or_default();
        if *count >= self.max_per_identity {
            let message = format!(
                "this identity has {} requests unfinished, which is the limit. Nothing was done",
                self.max_per_identity
            );
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too_many_calls", message));
        }
        *count += 1;
        Ok(Slot { slots: self.clone(), vars: vars.clone() })
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.lock().values().sum()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut taken = self.slots.taken.lock();
        match taken.get_mut(&self.vars) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                taken.remove(&self.vars);
            }
        }
    }
}
