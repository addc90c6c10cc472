//! Read, change, write: how a file is edited or added to when its store can only replace it whole
//! (rules W4 and E4).
//!
//! No lock is held between processes. The write is conditional on the version that was read, and a
//! writer that loses the race starts again from the read.

use std::{sync::Arc, time::Duration};

use agentfs_core::{
    Backend, BackendExt, CallContext, Download, DownloadOptions, Error, ErrorKind, Precondition,
    Replacement, Result, TextForm, Upload, UploadOptions, VirtualPath, WriteOptions, Written,
};
use tokio::time::Instant;

use crate::{Settings, append_in_form, backoff::backoff, edit, unblock};

const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// Gives a file's new bytes, and a value for the caller, such as a count. It is given the file as
/// it is, or `None` if there is none. It may run more than once, and off the async runtime.
pub type Change<T> = Arc<dyn Fn(Option<Download>, &Settings) -> Result<(Vec<u8>, T)> + Send + Sync>;

/// The change that an edit makes. Its value is the number of replacements.
pub fn editing(
    path: &VirtualPath,
    replacements: Vec<Replacement>,
    precondition: Precondition,
) -> Change<u64> {
    let path = path.clone();
    Arc::new(move |file, settings| {
        let file = file.ok_or_else(|| Error::not_found(&path))?;
        precondition.check(&path, file.entry.version.as_ref())?;
        edit(&path, &file.bytes, &replacements, settings)
    })
}

/// The change that an append makes. Its value is the file's form before it.
pub fn appending(
    path: &VirtualPath,
    text: &str,
    options: &WriteOptions,
) -> Change<Option<TextForm>> {
    let path = path.clone();
    let text = text.to_owned();
    let precondition = options.precondition.clone();
    let mind_form = options.mind_form;
    Arc::new(move |file, settings| {
        precondition.check(&path, file.as_ref().and_then(|file| file.entry.version.as_ref()))?;
        let bytes = file.map(|file| file.bytes).unwrap_or_default();
        append_in_form(&path, &bytes, &text, mind_form, settings)
    })
}

/// Makes `change` by a download and an upload, so that every wrapper in `backend` sees the whole
/// of the new file.
pub async fn through<T: Send + 'static>(
    backend: &dyn Backend,
    path: &VirtualPath,
    change: Change<T>,
    settings: Settings,
    context: &CallContext,
) -> Result<(Written, T)> {
    let settings = settings.with_encoding_at(&backend.capabilities(), path);
    let attempt = || async {
        let download = DownloadOptions::new().context(context.clone());
        let old = match backend.download_one(path, download).await {
            Ok(file) => Some(file),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let unchanged = as_it_was_read(old.as_ref());
        let change = change.clone();
        let (bytes, value) = unblock(move || change(old, &settings)).await?;
        let new = Upload::new(path.clone(), bytes).precondition(unchanged);
        let stored = backend.upload_one(new, UploadOptions::new().context(context.clone())).await;
        none_if_race_lost(stored.map(|written| (written, value)))
    };
    retry_lost_races(path, settings.timeout, attempt).await
}

/// The condition that a file is still as it was read, or is still missing.
pub fn as_it_was_read(file: Option<&Download>) -> Precondition {
    Precondition::unchanged(file.and_then(|file| file.entry.version.clone()))
}

/// Paces one writer's attempts.
///
/// The bound is a time and not a count. Each lost race is another writer's success, so under heavy
/// contention a count would fail writers that were only unlucky.
#[derive(Debug)]
pub struct Race {
    started: Instant,
    timeout: Duration,
    losses: u32,
}

impl Race {
    /// Starts the clock.
    pub fn new(timeout: Duration) -> Self {
        Self { started: Instant::now(), timeout, losses: 0 }
    }

    /// Waits a moment after a race for `path` was lost, or fails if the time is up.
    pub async fn pause(&mut self, path: &VirtualPath) -> Result<()> {
        if self.started.elapsed() >= self.timeout {
            return Err(too_many_writers(path));
        }
        tokio::time::sleep(backoff(FIRST_PAUSE, self.losses)).await;
        self.losses = self.losses.saturating_add(1);
        Ok(())
    }
}

/// Repeats `attempt` for as long as it gives `None`, which means that another writer got in between
/// its read and its write.
pub async fn retry_lost_races<T, F: Future<Output = Result<Option<T>>>>(
    path: &VirtualPath,
    timeout: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut race = Race::new(timeout);
    loop {
        match attempt().await? {
            Some(answer) => return Ok(answer),
            None => race.pause(path).await?,
        }
    }
}

/// Turns the answer to a conditional write into what [`retry_lost_races`] takes.
pub fn none_if_race_lost<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.is_conflict() => Ok(None),
        answer => answer.map(Some),
    }
}

/// The error of a write that has lost one race after another, and gives up.
pub fn too_many_writers(path: &VirtualPath) -> Error {
    let message = "is being changed by many writers, and nothing was done. Try again";
    Error::new(ErrorKind::Unavailable, message).at(path)
}
