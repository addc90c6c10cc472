//! Holding a quota against other processes, with no lock between them.
//!
//! Each writer counts after its write as well as before. Of those that race for the last room, the
//! one that lands last sees them all, and takes its own write back.

use std::collections::HashSet;

use agentfs_core::{
    BackendExt, DeleteOptions, DownloadOptions, Error, ErrorKind, Precondition, Result, Tally,
    Upload, UploadOptions, Version, Written,
};
use agentfs_kit::{log_failure, rewrite::too_many_writers, send_allowed};

use super::meter::{Meter, growth_of, less};
use crate::gate::Store;

/// How often a write starts again because another process has changed its file.
const ATTEMPTS: usize = 64;

/// A write that has been let through, and what it takes to undo it.
struct Admitted {
    /// On the condition that the file is still the one that was measured.
    file: Upload,
    growth: Tally,
    /// The file that it replaces, if there is one and this is larger.
    old: Option<Upload>,
}

/// How many of the first files have paths that all differ.
fn count_until_repeat(files: &[Upload]) -> usize {
    let mut paths = HashSet::new();
    for (index, file) in files.iter().enumerate() {
        if !paths.insert(&file.path) {
            return index;
        }
    }
    files.len()
}

impl Meter {
    pub(super) async fn store_exactly(
        &self,
        files: Vec<Upload>,
        store: Store<'_>,
    ) -> Vec<Result<Written>> {
        let mut answers = Vec::with_capacity(files.len());
        let mut rest = &files[..];
        while !rest.is_empty() {
            // A second write to a path can be measured only once the first has been made.
            let (batch, later) = rest.split_at(count_until_repeat(rest));
            for (file, answer) in batch.iter().zip(self.attempt(batch, store).await) {
                answers.push(self.retry_lost_races(file, answer, store).await);
            }
            rest = later;
        }
        answers
    }

    /// Tries again while what fails is a condition of ours, and not one of the caller's.
    async fn retry_lost_races(
        &self,
        file: &Upload,
        mut answer: Result<Written>,
        store: Store<'_>,
    ) -> Result<Written> {
        for _ in 0..ATTEMPTS {
            if file.precondition != Precondition::Any
                || !answer.as_ref().is_err_and(Error::is_conflict)
            {
                return answer;
            }
            answer = self.attempt(std::slice::from_ref(file), store).await.pop().unwrap_or(answer);
        }
        answer.map_err(|_| too_many_writers(&file.path))
    }

    async fn attempt(&self, files: &[Upload], store: Store<'_>) -> Vec<Result<Written>> {
        let mut used = match self.count().await {
            Ok(usage) => usage.counted,
            Err(error) => return files.iter().map(|it| Err(error.clone().at(&it.path))).collect(),
        };
        let mut writes = Vec::with_capacity(files.len());
        for file in files {
            let write = self.admit_exactly(file, used).await;
            if let Ok(write) = &write {
                used = used + write.growth;
            }
            writes.push(write);
        }
        let to_store =
            |write: &Result<Admitted>| Ok(write.as_ref().map_err(Error::clone)?.file.clone());
        let mut answers = send_allowed(writes.iter().map(to_store).collect(), store).await;
        if writes.iter().flatten().any(|write| write.growth != Tally::default()) {
            // If it cannot be counted, the writes stand: they did fit when they were made.
            if let Ok(usage) = self.count().await.inspect_err(log_failure) {
                self.take_back_excess(usage.counted, writes, &mut answers).await;
            }
        }
        answers
    }

    async fn admit_exactly(&self, file: &Upload, used: Tally) -> Result<Admitted> {
        let entry = self.entry_of(&file.path).await?;
        let version = entry.as_ref().and_then(|entry| entry.version.clone());
        file.precondition.check(&file.path, version.as_ref())?;
        let growth = growth_of(file.bytes.len() as u64, entry.as_ref().map(|entry| entry.size));
        self.check_totals(used, growth).map_err(|error| error.at(&file.path))?;

        let mut old = None;
        if entry.is_some() && growth.bytes > 0 {
            match self.backend.download_one(&file.path, DownloadOptions::new()).await {
                Ok(download) => old = Some(Upload::new(file.path.clone(), download.bytes)),
                // It has gone since, so the write's condition will fail.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Admitted {
            file: file.clone().precondition(Precondition::unchanged(version)),
            growth,
            old,
        })
    }

    /// Undoes writes, from the last, until `used` is within the limits.
    async fn take_back_excess(
        &self,
        mut used: Tally,
        writes: Vec<Result<Admitted>>,
        answers: &mut [Result<Written>],
    ) {
        for (write, answer) in writes.into_iter().zip(answers).rev() {
            let (Ok(write), Ok(written)) = (write, &answer) else { continue };
            let without = less(used, write.growth);
            let Err(refusal) = self.check_totals(without, write.growth) else { continue };
            let refusal = refusal.at(&write.file.path);
            *answer = match self.take_back(write, written.version.clone()).await {
                Ok(()) => {
                    used = without;
                    Err(refusal)
                }
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown => Err(error),
                // Someone may have built on it already. It stands, so its caller is told that.
                Err(_) => continue,
            };
        }
    }

    async fn take_back(&self, write: Admitted, written: Version) -> Result<()> {
        let untouched = Precondition::Matches(written);
        match write.old {
            Some(old) => {
                self.backend.upload_one(old.precondition(untouched), UploadOptions::new()).await?;
            }
            None => {
                let options = DeleteOptions::new().precondition(untouched);
                self.backend.delete(&write.file.path, options).await?;
            }
        }
        Ok(())
    }
}
