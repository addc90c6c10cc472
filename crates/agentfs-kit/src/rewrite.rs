//! Read, change, write: how a file is edited or added to when its store can only replace it whole
//! (rules W4 and E4).
//!
//! No lock is held between processes. The write is conditional on the version that was read, and a
//! writer that loses the race starts again from the read.

use std::{sync::Arc, time::Duration};

use agentfs_core::{
    Backend, BackendExt, CallContext, Download, DownloadOptions, EditOptions, Error, ErrorKind,
    Precondition, Result, Upload, UploadOptions, VirtualPath, WriteOptions, Written,
};
use tokio::time::Instant;

use crate::{
    CallContextExt, Settings, TextForm, backoff::backoff, blocking::compute, edit,
    traffic::is_outage, unblock, with_old_form, write,
};

const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// Gives a file's new bytes, and a value for the caller, such as a count. It is given the file as
/// it is, or `None` if there is none. It may run more than once, and off the async runtime.
pub type Change<T> = Arc<dyn Fn(Option<Download>, &Settings) -> Result<(Vec<u8>, T)> + Send + Sync>;

/// The change that an edit makes. Its value is the number of replacements.
pub fn editing(path: &VirtualPath, options: EditOptions) -> Change<u64> {
    let path = path.clone();
    let EditOptions { replacements, precondition, context, .. } = options;
    Arc::new(move |file, settings| {
        let file = file.ok_or_else(|| Error::not_found(&path))?;
        precondition.check(&path, file.entry.version.as_ref())?;
        edit(&path, &file.bytes, &replacements, &settings.reading(context.encoding()))
    })
}

/// The change that a write or an append makes. Its value is the file's form before it.
pub fn writing(path: &VirtualPath, text: &str, options: &WriteOptions) -> Change<Option<TextForm>> {
    let (path, text, options) = (path.clone(), text.to_owned(), options.clone());
    Arc::new(move |file, settings| match file {
        Some(file) => {
            options.precondition.check(&path, file.entry.version.as_ref())?;
            write(&path, &file.bytes, &text, &options, settings)
        }
        None => options.precondition.check(&path, None).map(|()| (text.clone().into(), None)),
    })
}

/// The old file for a write that replaces all of it. One that cannot be read, as one that is too
/// large, may still be replaced.
pub(crate) fn unless_unreadable<T>(old: Result<Option<T>>) -> Result<Option<T>> {
    old.or_else(|error| if is_outage(&error) { Err(error) } else { Ok(None) })
}

/// Makes a write or an append as [`through`] makes any change.
pub async fn write_through(
    backend: &dyn Backend,
    path: &VirtualPath,
    text: &str,
    options: &WriteOptions,
    settings: Settings,
) -> Result<Written> {
    let context = &options.context;
    if options.append {
        let append = writing(path, text, options);
        let (written, form) = through(backend, path, append, settings, context).await?;
        return Ok(with_old_form(written, form));
    }
    let settings = settings.with_encoding_at(&backend.capabilities(), path);
    let old = backend.download_one(path, DownloadOptions::new().context(context.clone())).await;
    let (file, form) =
        replacement(path, unless_unreadable(old.map(Some))?, text, options, settings).await?;
    let written = backend.upload_one(file, UploadOptions::new().context(context.clone())).await?;
    Ok(with_old_form(written, form))
}

/// The upload that replaces `old` with `text`. It takes only the form from `old`, so another
/// writer that comes between is no reason to start again.
pub(crate) async fn replacement(
    path: &VirtualPath,
    old: Option<Download>,
    text: &str,
    options: &WriteOptions,
    settings: Settings,
) -> Result<(Upload, Option<TextForm>)> {
    let (bytes, form) = match old {
        Some(old) => {
            let change = writing(path, text, options);
            compute(old.bytes.len() + text.len(), move || change(Some(old), &settings)).await?
        }
        None => (text.into(), None),
    };
    Ok((Upload::new(path.clone(), bytes).precondition(options.precondition.clone()), form))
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
