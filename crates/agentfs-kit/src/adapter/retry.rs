//! Timeouts and retries, for every store.

use std::time::Duration;

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::StorageBackend;
use crate::backoff::backoff;

/// How often a request is tried in all, unless the store is only busy.
pub(super) const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(25);

impl StorageBackend {
    /// Sends a request that changes nothing, and so can always be sent again.
    pub async fn ask<'a, T>(
        &self,
        path: &VirtualPath,
        request: impl Fn() -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.send(path, || {
            Box::pin(futures::TryFutureExt::map_err(request(), lost_reply_as_outage))
        })
        .await
        .map_err(lost_reply_as_outage)
    }

    /// Sends a request, and sends it again only while it surely has not applied.
    ///
    /// All the attempts share one timeout, so a stalled store costs a call one timeout. A store
    /// that is down is given up on after a few, and one that is busy only when time is up.
    pub(super) async fn send<'a, T: 'a>(
        &self,
        path: &VirtualPath,
        request: impl Fn() -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        let time_left = || self.settings.timeout.saturating_sub(started.elapsed());
        let mut attempt = 1;
        loop {
            let sent = Instant::now();
            let error = match tokio::time::timeout(time_left(), request()).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => error,
                Err(elapsed) => unanswered().with_source(elapsed),
            };
            let pause = backoff(FIRST_PAUSE, attempt) + error.retry_after().unwrap_or_default();
            let may_pass =
                error.retry_after().is_some() || (error.is_retryable() && attempt < ATTEMPTS);
            // An attempt that the timeout cut short would turn a known outcome into an unknown one.
            let needed = pause + sent.elapsed() * 2 + self.settings.timeout / 20;
            if !may_pass || needed >= time_left() {
                return Err(with_default_path(error, path));
            }
            tokio::time::sleep(pause).await;
            attempt += 1;
        }
    }
}

pub(super) fn unanswered() -> Error {
    let message = "the storage did not answer, so the change may or may not have been made. \
                   Look before trying again";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// A lost reply to a request that changes nothing is only an outage.
pub(super) fn lost_reply_as_outage(error: Error) -> Error {
    if error.kind() != ErrorKind::OutcomeUnknown {
        return error;
    }
    let outage = Error::new(ErrorKind::Unavailable, "the storage did not answer. Try again");
    match error.path().cloned() {
        Some(path) => outage.at(&path).with_source(error),
        None => outage.with_source(error),
    }
}

/// Gives an error a path, unless the store already has.
pub(super) fn with_default_path(error: Error, path: &VirtualPath) -> Error {
    if error.path().is_some() { error } else { error.at(path) }
}
