//! Writing one file: exactly once, even when writers race and replies are lost (rules W3 and E4).

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use agentfs_core::{
    Capability, Download, Error, ErrorKind, Filter, Precondition, Result, Upload, Version,
    VirtualPath, Written,
};

use super::{
    StorageBackend,
    retry::{ATTEMPTS, pause, unanswered},
};
use crate::{Fate, Put, Signature, blocking::compute};

impl StorageBackend {
    pub(super) fn require(&self, capability: Capability, path: &VirtualPath) -> Result<()> {
        if self.features.capabilities.has(capability) {
            return Ok(());
        }
        let message = match capability {
            Capability::BinaryFiles => "this storage holds only UTF-8 text",
            Capability::Delete => "this storage cannot delete",
            _ => "this storage is read-only",
        };
        Err(Error::new(ErrorKind::Unsupported, message).at(path))
    }

    /// The checks that need no request.
    pub(super) fn check_write(
        &self,
        path: &VirtualPath,
        size: usize,
        filter: &Filter,
    ) -> Result<()> {
        self.require(Capability::Write, path)?;
        filter.check(path)?;
        if path.is_root() {
            return Err(Error::is_a_directory(path));
        }
        self.settings.check_size(path, size as u64)
    }

    /// Makes the requests that store `files`.
    pub(super) async fn prepare(&self, files: Vec<Upload>) -> Result<Vec<Put>> {
        let signs = self.features.signatures;
        let work = files.iter().filter(|_| signs).map(|file| file.bytes.len()).sum();
        let prepare = move |file: Upload| {
            let mut put = Put::new(file.path, file.bytes, file.precondition);
            put.signature = signs.then(|| Signature::of(&put.bytes)).flatten();
            put
        };
        compute(work, move || Ok(files.into_iter().map(prepare).collect())).await
    }

    pub(super) async fn store(&self, file: Upload) -> Result<Written> {
        let mut answers = self.store_batch(self.prepare(vec![file]).await?).await;
        answers.pop().unwrap_or_else(|| Err(unanswered()))
    }

    /// Reads, changes and writes a file, and starts again if another writer got in between.
    ///
    /// `change` gives the new bytes, and a count that is passed on.
    pub(super) async fn update(
        &self,
        path: &VirtualPath,
        change: impl Fn(Option<Download>) -> Result<(Vec<u8>, u64)> + Send + Sync + 'static,
    ) -> Result<(Written, u64)> {
        let (change, started) = (Arc::new(change), Instant::now());
        for attempt in 0.. {
            let file = self.fetch(path).await?;
            let seen = Precondition::unchanged(file.as_ref().and_then(|f| f.entry.version.clone()));
            let (change, size) = (change.clone(), file.as_ref().map_or(0, |file| file.bytes.len()));
            let (bytes, count) = match compute(size, move || change(file)).await {
                Err(e) if e.kind() == ErrorKind::NotFound => {
                    return Err(self.why_no_file(path).await);
                }
                changed => changed?,
            };
            match self.store(Upload::new(path.clone(), bytes).precondition(seen)).await {
                Err(error) if lost_race(&error) => {}
                stored => return Ok((stored?, count)),
            }
            if started.elapsed() >= self.settings.timeout {
                break;
            }
            pause(Duration::from_millis(2), attempt).await;
        }
        let message = "is being changed by many writers, and nothing was done. Try again";
        Err(Error::new(ErrorKind::Unavailable, message).at(path))
    }

    /// Finds out what became of a write whose reply was lost.
    ///
    /// Only a conditional write is sent again: at most one copy of it can apply.
    pub(super) async fn settle(&self, put: &Put, lost: Error) -> Result<Version> {
        let mut last = lost.clone();
        for _ in 0..ATTEMPTS {
            let may_resend =
                put.precondition != Precondition::Any && last.kind() == ErrorKind::OutcomeUnknown;
            match self.ask(&put.path, || self.storage.fate(put)).await {
                Ok(Fate::Applied(version)) => return Ok(version),
                // No copy has applied, and now that the file has moved on, none can.
                Ok(Fate::NotApplied) if lost_race(&last) => return Err(last),
                Ok(_) if may_resend => {}
                _ => break,
            }
            match self.send(&put.path, || self.storage.put(put)).await {
                Ok(version) => return Ok(version),
                // A refusal may be the doing of the first copy, so look again.
                Err(error) => last = error,
            }
        }
        Err(unanswered().at(&put.path).with_source(lost))
    }
}

fn lost_race(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::PreconditionFailed | ErrorKind::AlreadyExists)
}
