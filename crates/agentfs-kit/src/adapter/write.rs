//! Writing one file: exactly once, even when writers race and replies are lost (rules W3 and E4).

use agentfs_core::{
    Capability, Download, Error, ErrorKind, Filter, Precondition, Result, Upload, Version,
    VirtualPath, WriteOptions, Written,
};
use futures::future::BoxFuture;

use super::{
    StorageBackend,
    fetch::ReservedFile,
    records::RECORDS,
    retry::{ATTEMPTS, unanswered},
};
use crate::{
    Fate, Put, Signature, TextForm, Traffic,
    append::signature_after,
    append_by_ends,
    blocking::compute,
    micros,
    rewrite::{
        Change, as_it_was_read, none_if_race_lost, replacement, retry_lost_races,
        unless_unreadable, writing,
    },
    with_old_form,
};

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
        if self.hides(path) {
            let message = format!("has the name {RECORDS}, which a store keeps for itself");
            return Err(Error::new(ErrorKind::InvalidPath, message).at(path));
        }
        self.settings.check_size(path, size as u64)
    }

    /// Makes the requests that store `files`.
    pub(super) async fn prepare(&self, files: Vec<Upload>) -> Result<Vec<Put>> {
        let signs = self.features.signatures;
        let work = if signs { files.iter().map(|file| file.bytes.len()).sum() } else { 0 };
        let prepare = move |file: Upload| {
            let mut put = Put::new(file.path, file.bytes, file.precondition);
            if let Some(time) = file.modified {
                put.time = micros::to_time(micros::from_time(time));
            }
            if signs {
                put.signature = Signature::of(&put.bytes);
            }
            put
        };
        compute(work, move || Ok(files.into_iter().map(prepare).collect())).await
    }

    pub(super) async fn store(&self, file: Upload) -> Result<Written> {
        let mut answers = self.store_batch(self.prepare(vec![file]).await?).await;
        answers.pop().unwrap_or_else(|| Err(unanswered()))
    }

    /// Changes the whole of a file, on the condition that it stays as it was read.
    pub(super) async fn rewrite<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        first_fetch: Option<Download>,
        change: Change<T>,
    ) -> Result<Option<(Written, T)>> {
        let (file, _room) = match self.finish_fetch(first_fetch).await? {
            Some(ReservedFile { file, room }) => (Some(file), Some(room)),
            None => (None, None),
        };
        let seen = as_it_was_read(file.as_ref());
        let settings = self.settings;
        let size = file.as_ref().map_or(0, |file| file.bytes.len());
        let (bytes, extra) = match compute(size, move || change(file, &settings)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(self.why_no_file(path).await);
            }
            changed => changed?,
        };
        let stored = self.store(Upload::new(path.clone(), bytes).precondition(seen)).await;
        none_if_race_lost(stored.map(|written| (written, extra)))
    }

    pub(super) async fn replace(
        &self,
        path: &VirtualPath,
        text: &str,
        options: &WriteOptions,
    ) -> Result<Written> {
        // The room for the old file is given back before that for the new one is asked for.
        let (file, form) = {
            let old = match self.fetch(path).await {
                Err(is_link) if is_link.kind() == ErrorKind::Unsupported => return Err(is_link),
                old => unless_unreadable(old)?,
            };
            let (old, _room) = old.map(|old| (old.file, old.room)).unzip();
            replacement(path, old, text, options, self.settings).await?
        };
        let _reserved = self.reserve(path, file.bytes.len() as u64).await?;
        Ok(with_old_form(self.store(file).await?, form))
    }

    pub(super) async fn append(
        &self,
        path: &VirtualPath,
        text: &str,
        options: &WriteOptions,
    ) -> Result<Written> {
        let append = writing(path, text, options);
        let attempt = || async {
            let first_fetch = self.fetch_if_small(path).await?;
            let is_large =
                first_fetch.as_ref().is_some_and(|it| it.entry.size > Traffic::FREE_BYTES);
            if is_large
                && let Some((put, size, form)) = self.prepare_append(path, text, options).await?
            {
                let _reserved = self.reserve(path, text.len() as u64).await?;
                let request = || self.storage.append(&put);
                let version = match self.send(path, request).await {
                    Err(lost) if lost.kind() == ErrorKind::OutcomeUnknown => {
                        self.resolve_lost_reply(&put, lost, request).await
                    }
                    answer => answer,
                };
                return none_if_race_lost(
                    version.map(|version| with_old_form(Written::new(version, size), Some(form))),
                );
            }
            let appended = self.rewrite(path, first_fetch, append.clone()).await?;
            Ok(appended.map(|(written, form)| with_old_form(written, form)))
        };
        retry_lost_races(path, self.settings.timeout, attempt).await
    }

    /// The request that adds only `text`, with the file's size after it and its form before it.
    /// Gives `None` if the whole file must be rewritten instead.
    async fn prepare_append(
        &self,
        path: &VirtualPath,
        text: &str,
        options: &WriteOptions,
    ) -> Result<Option<(Put, u64, TextForm)>> {
        let Some(ends) = self.ask(path, || self.storage.ends(path)).await? else { return Ok(None) };
        options.precondition.check(path, ends.entry.version.as_ref())?;
        let Some((text, form)) = append_by_ends(&ends.first, &ends.last, text) else {
            return Ok(None);
        };
        let text = text.into_owned();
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
    pub(super) async fn resolve_lost_reply<'a>(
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
                Ok(Fate::NotApplied) if last.is_conflict() => return Err(last),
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
