//! What one extraction may take (rule I6).

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use crate::view::{Extracted, Unreadable};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) timeout: Duration,
    pub(crate) max_expanded_bytes: u64,
    pub(crate) max_text_bytes: u64,
    pub(crate) lists_large_stores: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(20),
            max_expanded_bytes: 256 << 20,
            max_text_bytes: 32 << 20,
            lists_large_stores: true,
        }
    }
}

/// What is left of the limits, while one document is read.
#[derive(Debug)]
pub(crate) struct Budget {
    deadline: Option<Instant>,
    room_to_expand: Cell<u64>,
    max_text_bytes: u64,
}

impl Budget {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            deadline: Instant::now().checked_add(limits.timeout),
            room_to_expand: Cell::new(limits.max_expanded_bytes),
            max_text_bytes: limits.max_text_bytes,
        }
    }

    pub(crate) fn check_time(&self) -> Extracted<()> {
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => Err(Unreadable::TooSlow),
            _ => Ok(()),
        }
    }

    pub(crate) fn room_to_expand(&self) -> u64 {
        self.room_to_expand.get()
    }

    pub(crate) fn expand(&self, bytes: u64) -> Extracted<()> {
        let room = self.room_to_expand().checked_sub(bytes).ok_or(Unreadable::ExpandsTooFar)?;
        self.room_to_expand.set(room);
        self.check_time()
    }

    pub(crate) fn check_text(&self, bytes: usize) -> Extracted<()> {
        if bytes as u64 > self.max_text_bytes { Err(Unreadable::TooMuchText) } else { Ok(()) }
    }
}
