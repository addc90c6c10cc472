//! Writing files in batches (rule B1), and keeping files and directories apart (rule P3).

use std::collections::{HashMap, HashSet};

use agentfs_core::{
    Capability, Error, ErrorKind, Filter, Precondition, Result, Upload, Version, VirtualPath,
    Written,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    StorageBackend,
    retry::{unanswered, with_default_path},
};
use crate::{Put, traffic::is_outage};

const BATCH_BYTES: usize = 4 << 20;
const CONCURRENT_CHECKS: usize = 16;

/// Files that can be written in any order.
#[derive(Default)]
struct Batch {
    /// Where each file's answer goes.
    positions: Vec<usize>,
    files: Vec<Upload>,
    bytes: usize,
    paths: HashSet<VirtualPath>,
    dirs: HashSet<VirtualPath>,
}

impl Batch {
    fn takes(&self, file: &Upload, max_files: usize) -> bool {
        self.files.len() < max_files
            && self.bytes + file.bytes.len() <= BATCH_BYTES
            && !self.paths.contains(&file.path)
            && !self.dirs.contains(&file.path)
            && !file.path.ancestors().any(|dir| self.paths.contains(&dir))
    }

    fn push(&mut self, position: usize, file: Upload) {
        self.positions.push(position);
        self.bytes += file.bytes.len();
        self.paths.insert(file.path.clone());
        self.dirs.extend(file.path.ancestors());
        self.files.push(file);
    }
}

impl StorageBackend {
    pub(super) async fn store_all(
        &self,
        files: Vec<Upload>,
        filter: &Filter,
    ) -> Vec<Result<Written>> {
        let mut answers = Vec::with_capacity(files.len());
        let mut batches: Vec<Batch> = Vec::new();
        for (position, file) in files.into_iter().enumerate() {
            if let Err(refusal) = self.check_upload(&file, filter) {
                answers.push(Err(refusal));
                continue;
            }
            // This answer stands only if the file's batch is never sent.
            let message = "was not sent, because the storage is not answering. Try again";
            answers.push(Err(Error::new(ErrorKind::Unavailable, message).at(&file.path)));
            match batches.last_mut() {
                Some(batch) if batch.takes(&file, self.batch_files()) => batch.push(position, file),
                _ => {
                    let mut batch = Batch::default();
                    batch.push(position, file);
                    batches.push(batch);
                }
            }
        }
        // The signatures of the next batch are worked out while this one is stored.
        let prepare = async |batch: Batch| (batch.positions, self.prepare(batch.files).await);
        let mut prepared =
            stream::iter(Vec::from_iter(batches.into_iter().map(prepare))).buffered(2);
        while let Some((positions, Ok(puts))) = prepared.next().await {
            let stored = self.store_within_budget(puts).await;
            let is_down = stored.iter().all(|answer| answer.as_ref().is_err_and(is_outage));
            for (position, answer) in positions.into_iter().zip(stored) {
                answers[position] = answer;
            }
            if is_down {
                break;
            }
        }
        answers
    }

    async fn store_within_budget(&self, puts: Vec<Put>) -> Vec<Result<Written>> {
        let bytes = puts.iter().map(|put| put.bytes.len() as u64).sum();
        match self.reserve(&VirtualPath::root(), bytes).await {
            Ok(_reserved) => self.store_batch(puts).await,
            Err(error) => puts.iter().map(|put| Err(error.clone().at(&put.path))).collect(),
        }
    }

    fn check_upload(&self, file: &Upload, filter: &Filter) -> Result<()> {
        self.check_write(&file.path, file.bytes.len(), filter)?;
        match self.require(Capability::BinaryFiles, &file.path) {
            Err(refusal) if simdutf8::basic::from_utf8(&file.bytes).is_err() => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Stores files whose order does not matter, and answers for each.
    pub(super) async fn store_batch(&self, mut puts: Vec<Put>) -> Vec<Result<Written>> {
        let paths: Vec<_> = puts.iter().map(|put| put.path.clone()).collect();
        let before = async {
            self.record_name().await?;
            self.clashes(&puts).await
        };
        let mut clashes = match before.await {
            Ok(clashes) => clashes,
            Err(error) => return paths.iter().map(|path| Err(error.clone().at(path))).collect(),
        };
        puts.retain(|put| !clashes.contains_key(&put.path));
        let mut sent = self.put_all(&puts).await.into_iter().zip(&puts);
        let answer = |path: &VirtualPath| {
            if let Some(clash) = clashes.remove(path) {
                return Err(clash);
            }
            let (version, put) = sent.next().ok_or_else(|| unanswered().at(path))?;
            Ok(Written::new(version?, put.bytes.len() as u64))
        };
        paths.iter().map(answer).collect()
    }

    /// Sends the writes. One that failed within a batch, in a way that may pass, is sent again by
    /// itself, and one whose reply was lost is looked into.
    async fn put_all(&self, puts: &[Put]) -> Vec<Result<Version>> {
        let (mut answers, mut may_retry) = match puts {
            [] => return Vec::new(),
            [put] => (vec![self.send(&put.path, || self.storage.put(put)).await], false),
            [first, ..] => match self.send(&first.path, || self.storage.put_many(puts)).await {
                Ok(answers) => (answers, true),
                Err(e) => (puts.iter().map(|put| Err(e.clone().at(&put.path))).collect(), false),
            },
        };
        // Each of these steps can cost a timeout, so the first that fails is the last.
        let mut may_resolve = true;
        for (put, answer) in puts.iter().zip(&mut answers) {
            if may_retry && answer.as_ref().is_err_and(Error::is_retryable) {
                *answer = self.send(&put.path, || self.storage.put(put)).await;
                may_retry = !answer.as_ref().is_err_and(is_outage);
            }
            match answer {
                Err(lost) if lost.kind() == ErrorKind::OutcomeUnknown && may_resolve => {
                    *answer =
                        self.resolve_lost_reply(put, lost.clone(), || self.storage.put(put)).await;
                    may_resolve = answer.is_ok();
                }
                Err(error) => *error = with_default_path(error.clone(), &put.path),
                Ok(_) => {}
            }
        }
        answers
    }

    /// The files that would be created over a directory or beneath a file, unless the store checks.
    async fn clashes(&self, files: &[Put]) -> Result<HashMap<VirtualPath, Error>> {
        let mut clashes = HashMap::new();
        if self.features.capabilities.has(Capability::AtomicTree) {
            return Ok(clashes);
        }
        let may_create = |file: &&Put| !matches!(file.precondition, Precondition::Matches(_));
        let paths: Vec<_> = files.iter().filter(may_create).map(|file| &file.path).collect();
        let parents: HashSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();

        let are_dirs: Vec<_> = paths.iter().map(|path| self.is_dir(path)).collect();
        let heads: Vec<_> = parents.iter().map(|parent| self.head(parent)).collect();
        let (are_dirs, heads): (Vec<_>, Vec<_>) = futures::try_join!(
            stream::iter(are_dirs).buffered(CONCURRENT_CHECKS).try_collect(),
            stream::iter(heads).buffered(CONCURRENT_CHECKS).try_collect(),
        )?;
        let in_the_way: HashSet<_> = heads.into_iter().flatten().map(|file| file.path).collect();

        for (path, is_dir) in paths.into_iter().zip(are_dirs) {
            let clash = if is_dir {
                Error::is_a_directory(path)
            } else if path.ancestors().any(|parent| in_the_way.contains(&parent)) {
                Error::parent_is_a_file(path)
            } else {
                continue;
            };
            // A file that another program has already put there can still be overwritten.
            if self.head(path).await?.is_none() {
                clashes.insert(path.clone(), clash);
            }
        }
        Ok(clashes)
    }
}
