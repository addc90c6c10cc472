//! Stopping work on another thread, which dropping a future does not do (rule U2).

use std::{
    io::{self, Read, Seek},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

/// Tells blocking work that its time is up, or that nobody is waiting for it any more.
///
/// The default never does. Clones share the cancellation.
#[derive(Debug, Clone, Default)]
pub struct Cancel {
    dropped: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

/// Sets its [`Cancel`] when it is dropped. Keep it in the future that awaits the work.
#[derive(Debug)]
#[must_use]
pub struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Cancel {
    /// One half for the work, and one for whoever waits for it.
    pub fn pair() -> (Self, CancelOnDrop) {
        let cancel = Self::default();
        let guard = CancelOnDrop(cancel.dropped.clone());
        (cancel, guard)
    }

    /// Whether the work should stop.
    pub fn is_set(&self) -> bool {
        self.dropped.load(Ordering::Relaxed)
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Wraps `source` so that reading fails with [`io::ErrorKind::TimedOut`] once this is set.
    pub fn reader<R: Read + Seek>(&self, source: R) -> impl Read + Seek + use<R> {
        Cancellable { source, cancel: self.clone() }
    }

    /// The same cancellation, which is also set at `deadline`.
    pub(crate) fn until(&self, deadline: Option<Instant>) -> Self {
        Self { dropped: self.dropped.clone(), deadline }
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        if self.is_set() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

struct Cancellable<R> {
    source: R,
    cancel: Cancel,
}

impl<R: Read> Read for Cancellable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cancel.check()?;
        self.source.read(buffer)
    }
}

impl<R: Seek> Seek for Cancellable<R> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.source.seek(position)
    }
}
