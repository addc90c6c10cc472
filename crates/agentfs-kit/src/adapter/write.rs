//! Writing one file: exactly once, even when writers race and replies are lost (rules W3 and E4).

use std::{sync::Arc, time::Duration};

use agentfs_core::{
    Capability, Download, Error, ErrorKind, Filter, Precondition, Result, TextForm, Upload,
    Version, VirtualPath, WriteOptions, Written,
};

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{
    StorageBackend,
    fetch::Held,
    retry::{ATTEMPTS, backoff, unanswered},
};
use crate::{
    Fate, Put, Signature, Traffic, append::signature_after, append_in_form, blocking::compute,
    in_line_ends, text_form, text_form_from_ends, traffic::is_outage,
};

/// Gives a file's new bytes from its old ones, and something that is passed on.
type Change<T> = Arc<dyn Fn(Option<Download>) -> Result<(Vec<u8>, T)> + Send + Sync>;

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
    pub(super) async fn rewrite<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        glanced: Option<Download>,
        change: Change<T>,
    ) -> Result<Option<(Written, T)>> {
        let (file, _room) =
            self.complete(glanced).await?.map(|Held { file, room }| (file, room)).unzip();
        let seen = Precondition::unchanged(file.as_ref().and_then(|f| f.entry.version.clone()));
        let size = file.as_ref().map_or(0, |file| file.bytes.len());
        let (bytes, extra) = match compute(size, move || change(file)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(self.why_no_file(path).await);
            }
            changed => changed?,
        };
        let stored = self.store(Upload::new(path.clone(), bytes).precondition(seen)).await;
        unless_lost(stored.map(|written| (written, extra)))
    }

    pub(super) async fn replace(
        &self,
        path: &VirtualPath,
        text: &str,
        options: &WriteOptions,
    ) -> Result<Written> {
        let old = match options.mind_form {
            true => self
                .glance(path)
                .await
                .or_else(|e| if is_outage(&e) { Err(e) } else { Ok(None) })?,
            false => None,
        };
        let old = old.filter(|old| old.entry.size <= Traffic::FREE_BYTES);
        let old_form = old.and_then(|old| text_form(&old.bytes, &self.settings));
        let _reserved = self.reserve(path, text.len() as u64).await?;
        let file = Upload::new(path.clone(), text.to_owned());
        Ok(self.store(file.precondition(options.precondition.clone())).await?.old_form(old_form))
    }

    pub(super) async fn append(
        &self,
        path: &VirtualPath,
        text: &str,
        options: &WriteOptions,
    ) -> Result<Written> {
        let (target, added, settings) = (path.clone(), text.to_owned(), self.settings);
        let (wanted, mind_form) = (options.precondition.clone(), options.mind_form);
        let append: Change<_> = Arc::new(move |file: Option<Download>| {
            wanted.check(&target, file.as_ref().and_then(|file| file.entry.version.as_ref()))?;
            let bytes = file.map(|file| file.bytes).unwrap_or_default();
            append_in_form(&target, &bytes, &added, mind_form, &settings)
        });
        let attempt = || async {
            let glanced = self.glance(path).await?;
            let is_large = glanced.as_ref().is_some_and(|it| it.entry.size > Traffic::FREE_BYTES);
            if is_large
                && let Some((put, size, form)) = self.prepare_append(path, text, options).await?
            {
                let _reserved = self.reserve(path, text.len() as u64).await?;
                let request = || self.storage.append(&put);
                let version = match self.send(path, request).await {
                    Err(lost) if lost.kind() == ErrorKind::OutcomeUnknown => {
                        self.settle(&put, lost, request).await
                    }
                    answer => answer,
                };
                return unless_lost(
                    version.map(|version| Written::new(version, size).old_form(form)),
                );
            }
            let appended = self.rewrite(path, glanced, append.clone()).await?;
            Ok(appended.map(|(written, form)| written.old_form(form)))
        };
        self.until_won(path, attempt).await
    }

    /// The request that adds only `text`, if the store takes such. With it come the file's size
    /// after it, and its form before.
    async fn prepare_append(
        &self,
        path: &VirtualPath,
        text: &str,
        options: &WriteOptions,
    ) -> Result<Option<(Put, u64, Option<TextForm>)>> {
        let Some(ends) = self.ask(path, || self.storage.ends(path)).await? else { return Ok(None) };
        options.precondition.check(path, ends.entry.version.as_ref())?;
        let form = text_form_from_ends(&ends.first, &ends.last).filter(|_| options.mind_form);
        if options.mind_form && form.is_none() {
            return Ok(None);
        }
        let text = in_line_ends(text, form.as_ref()).into_owned();
        let size = ends.entry.size + text.len() as u64;
        self.settings.check_size(path, size)?;
        let path = path.clone();
        compute(text.len(), move || {
            let Some(signature) = signature_after(&ends, &text) else { return Ok(None) };
            let mut put = Put::new(path, text.into(), Precondition::unchanged(ends.entry.version));
            put.signature = Some(signature);
            Ok(Some((put, size, form)))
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
