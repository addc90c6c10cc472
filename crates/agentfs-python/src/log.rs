//! Passing what Rust logs on to Python's `logging`.
//!
//! No Rust thread may take the GIL. So lines wait here, and Python collects them after each call.

use std::{
    io,
    sync::{Mutex, PoisonError},
};

use pyo3::prelude::*;
use tracing::{Level, Metadata};
use tracing_subscriber::{filter::Targets, fmt::MakeWriter, layer::SubscriberExt};

/// Later lines are dropped while this many have not been collected.
const MAX_LINES: usize = 10_000;

/// Each line, after its level as Python numbers them.
static LINES: Mutex<Vec<(u8, String)>> = Mutex::new(Vec::new());

pub(crate) fn install() {
    let format =
        tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false);
    let subscriber = tracing_subscriber::registry()
        .with(format.with_writer(Queue))
        .with(Targets::new().with_target("agentfs", Level::INFO));
    // It fails only if the module is being loaded a second time.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// The lines that have been logged since the last time.
#[pyfunction]
pub(crate) fn take_log() -> Vec<(u8, String)> {
    // A fork can leave the lock held for good. If it is only busy, the next call collects them.
    LINES.try_lock().map(|mut lines| std::mem::take(&mut *lines)).unwrap_or_default()
}

struct Queue;

struct Line {
    level: u8,
}

impl MakeWriter<'_> for Queue {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { level: 20 }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        let level = match *event.level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            _ => 20,
        };
        Line { level }
    }
}

impl io::Write for Line {
    /// The formatter writes each event whole.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes).trim().to_owned();
        let mut lines = LINES.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.len() < MAX_LINES {
            lines.push((self.level, line));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
