//! The count of a long piece of work, in which one file's failure does not stop the rest.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{status::FAILED, terminal::Terminal};

/// It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Progress {
    terminal: Terminal,
    /// It draws only on a terminal.
    bar: ProgressBar,
    totals: Arc<Mutex<Totals>>,
}

#[derive(Debug, Default)]
pub(crate) struct Totals {
    /// The files that were copied, and their bytes.
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    pub(crate) unchanged: u64,
    pub(crate) failures: Vec<String>,
}

impl Totals {
    pub(crate) fn exit_status(&self) -> u8 {
        if self.failures.is_empty() { 0 } else { FAILED }
    }
}

impl Progress {
    pub(crate) fn new(terminal: Terminal) -> Self {
        let template = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {msg}";
        let style = ProgressStyle::with_template(template);
        let bar = ProgressBar::new(0).with_style(style.unwrap_or(ProgressStyle::default_bar()));
        Self { terminal, bar, totals: Arc::default() }
    }

    /// This many more bytes have been found to do.
    pub(crate) fn expect(&self, bytes: u64) {
        self.bar.inc_length(bytes);
    }

    pub(crate) fn describe(&self, stage: String) {
        self.bar.set_message(stage);
    }

    /// Has the bar follow a plan that copies about this many bytes.
    pub(crate) fn spread(&self, bytes: u64) -> agentfs_changes::Progress {
        self.expect(bytes);
        let bar = self.bar.clone();
        agentfs_changes::Progress::new(move |done, all| bar.set_position(bytes / all.max(1) * done))
    }

    pub(crate) fn copied(&self, bytes: u64) {
        self.counted(bytes);
        self.bar.inc(bytes);
    }

    /// As [`copied`](Self::copied), for a file that the bar has shown already.
    pub(crate) fn counted(&self, bytes: u64) {
        let mut totals = self.lock();
        totals.files += 1;
        totals.bytes += bytes;
    }

    pub(crate) fn unchanged(&self, bytes: u64) {
        self.lock().unchanged += 1;
        self.bar.inc(bytes);
    }

    pub(crate) fn failed(&self, error: impl Into<anyhow::Error>) {
        let error = error.into();
        self.bar.suspend(|| self.terminal.error(&error));
        self.lock().failures.push(error.to_string());
    }

    pub(crate) fn has_failures(&self) -> bool {
        !self.lock().failures.is_empty()
    }

    pub(crate) fn note(&self, note: impl std::fmt::Display) {
        self.bar.suspend(|| self.terminal.note(note));
    }

    pub(crate) fn finish(&self) -> Totals {
        self.bar.finish_and_clear();
        std::mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
