//! Writing one file: exactly once, even when writers race and replies are lost (rules W3 and E4).

use std::{sync::Arc, time::Duration};

use agentfs_core::{
    Capability, Download, Error, ErrorKind, Filter, Precondition, Result, Upload, Version,
    VirtualPath, Written,
};

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{
    StorageBackend,
    fetch::Held,
    retry::{ATTEMPTS, backoff, unanswered},
};
use crate::{Fate, Put, Signature, Traffic, append::signature_after, blocking::compute};

/// Gives a file's new bytes from its old ones, and a count that is passed on.
type Change = Arc<dyn Fn(Option<Download>) -> Result<(Vec<u8>, u64)> + Send + Sync>;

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

    /// Repeats `attempt` for as long as it gives `None`, which means that another process got in
    /// between its read and its write.
    pub(super) async fn until_won<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        path: &VirtualPath,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let started = Instant::now();
        for round in 0.. {
            if let Some(answer) = attempt().await? {
                return Ok(answer);
            }
            if started.elapsed() >= self.settings.timeout {
                break;
            }
            tokio::time::sleep(backoff(Duration::from_millis(2), round)).await;
        }
        let message = "is being changed by many writers, and nothing was done. Try again";
        Err(Error::new(ErrorKind::Unavailable, message).at(path))
    }

    /// Changes the whole of a file, on the condition that it stays as it was read.
    pub(super) async fn rewrite(
        &self,
        path: &VirtualPath,
        glanced: Option<Download>,
        change: Change,
    ) -> Result<Option<(Written, u64)>> {
        let (file, _room) =
            self.complete(glanced).await?.map(|Held { file, room }| (file, room)).unzip();
        let seen = Precondition::unchanged(file.as_ref().and_then(|f| f.entry.version.clone()));
        let size = file.as_ref().map_or(0, |file| file.bytes.len());
        let (bytes, count) = match compute(size, move || change(file)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(self.why_no_file(path).await);
            }
            changed => changed?,
        };
        let stored = self.store(Upload::new(path.clone(), bytes).precondition(seen)).await;
        unless_lost(stored.map(|written| (written, count)))
    }

    pub(super) async fn append(
        &self,
        path: &VirtualPath,
        text: &str,
        precondition: &Precondition,
    ) -> Result<Written> {
        let (target, added, settings) = (path.clone(), text.to_owned(), self.settings);
        let wanted = precondition.clone();
        let append: Change = Arc::new(move |file: Option<Download>| {
            wanted.check(&target, file.as_ref().and_then(|file| file.entry.version.as_ref()))?;
            let bytes = file.map(|file| file.bytes).unwrap_or_default();
            Ok((crate::append(&target, &bytes, &added, &settings)?, 0))
        });
        let attempt = || async {
            let glanced = self.glance(path).await?;
            let is_large = glanced.as_ref().is_some_and(|it| it.entry.size > Traffic::FREE_BYTES);
            if is_large
                && let Some((put, size)) = self.prepare_append(path, text, precondition).await?
            {
                let _reserved = self.reserve(path, text.len() as u64).await?;
                let request = || self.storage.append(&put);
                let version = match self.send(path, request).await {
                    Err(lost) if lost.kind() == ErrorKind::OutcomeUnknown => {
                        self.settle(&put, lost, request).await
                    }
                    answer => answer,
                };
                return unless_lost(version.map(|version| Written::new(version, size)));
            }
            Ok(self.rewrite(path, glanced, append.clone()).await?.map(|(written, _)| written))
        };
        self.until_won(path, attempt).await
    }

    /// The request that adds only `text`, and the file's size after it, if the store takes such.
    async fn prepare_append(
        &self,
        path: &VirtualPath,
        text: &str,
        precondition: &Precondition,
    ) -> Result<Option<(Put, u64)>> {
        let Some(ends) = self.ask(path, || self.storage.ends(path)).await? else { return Ok(None) };
        precondition.check(path, ends.entry.version.as_ref())?;
        let size = ends.entry.size + text.len() as u64;
        self.settings.check_size(path, size)?;
        let (path, text) = (path.clone(), text.to_owned());
        compute(text.len(), move || {
            let Some(signature) = signature_after(&ends, &text) else { return Ok(None) };
            let mut put = Put::new(path, text.into(), Precondition::unchanged(ends.entry.version));
            put.signature = Some(signature);
            Ok(Some((put, size)))
        })
        .await
    }

    /// Finds out what became of a write whose reply was lost. `request` sends it again.
    ///
    /// Only a conditional write is sent again: at most one copy of it can apply.
    pub(super) async fn settle<'a>(
        &self,
        put: &Put,
        lost: Error,
        request: impl Fn() -> BoxFuture<'a, Result<Version>>,
    ) -> Result<Version> {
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
            match self.send(&put.path, &request).await {
                Ok(version) => return Ok(version),
                // A refusal may be the doing of the first copy, so look again.
                Err(error) => last = error,
            }
        }
        Err(unanswered().at(&put.path).with_source(lost))
    }
}

fn unless_lost<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if lost_race(&error) => Ok(None),
        answer => answer.map(Some),
    }
}

fn lost_race(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::PreconditionFailed | ErrorKind::AlreadyExists)
}
