//! Running a parser where it can harm nothing else (rule I6).

use std::{
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

use agentfs_core::{Error, ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::view::{Extracted, Unreadable};

/// How many files the whole process converts at once. It is what bounds their memory together.
pub(crate) const AT_ONCE: usize = 4;
/// Parsers recurse, and a stack that overflows ends the process. Untouched pages cost nothing.
const STACK_BYTES: usize = 64 << 20;
/// How long past its time a parser is given to notice by itself.
const GRACE: Duration = Duration::from_secs(1);

/// How long a conversion waits for a free slot before it fails.
const MAX_WAIT: Duration = Duration::from_secs(60);

static SLOTS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(AT_ONCE)));

/// The right to convert one file.
pub(crate) struct Slot(OwnedSemaphorePermit);

impl Slot {
    pub(crate) async fn wait() -> Result<Self> {
        let slot = tokio::time::timeout(MAX_WAIT, SLOTS.clone().acquire_owned()).await;
        slot.map_err(not_started)?.map(Self).map_err(not_started)
    }

    /// Runs `parse` on a thread of its own. One that overruns is left behind, and keeps the slot.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        timeout: Duration,
        parse: impl FnOnce() -> Extracted<T> + Send + 'static,
    ) -> Result<Extracted<T>> {
        let (send, answer) = oneshot::channel();
        let thread =
            thread::Builder::new().name("agentfs-documents".into()).stack_size(STACK_BYTES);
        let work = move || {
            let _slot = self.0;
            let _ = send.send(parse());
        };
        thread.spawn(work).map_err(not_started)?;
        Ok(match tokio::time::timeout(timeout.saturating_add(GRACE), answer).await {
            Ok(Ok(parsed)) => parsed,
            // The thread ended with no answer, so the parser panicked.
            Ok(Err(_)) => Err(Unreadable::Broken),
            Err(_) => Err(Unreadable::TooSlow),
        })
    }
}

pub(crate) fn not_started(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Unavailable, "could not be converted just now").with_source(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn i6_a_panic_stays_inside_and_gives_its_slot_back() -> Result<()> {
        for _ in 0..=AT_ONCE {
            let parsed = Slot::wait().await?.run::<()>(Duration::MAX, || panic!("a fault")).await?;
            assert_eq!(parsed, Err(Unreadable::Broken));
        }
        Ok(())
    }
}
