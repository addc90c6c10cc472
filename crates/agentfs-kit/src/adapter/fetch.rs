//! Fetching content, within the budget for bytes in flight (rule U1).
//!
//! A file's size is not known until the store has answered. So the first request takes only a
//! small file's bytes, and a large one is asked for again once there is room for it.

use std::sync::Arc;

use agentfs_core::{Download, Entry, Error, Filter, Result, VirtualPath};

use super::{
    StorageBackend,
    retry::{lost_reply_as_outage, with_default_path},
};
use crate::{Get, Reservation, Traffic, traffic::SharedFetch};

/// The sizes of the files in a download are not known, so its batches are small.
const DOWNLOAD_BATCH: usize = 64;

/// A whole file, and its room in the budget.
pub(super) struct ReservedFile {
    pub(super) file: Download,
    pub(super) room: (Reservation, Option<Arc<SharedFetch>>),
}

fn lacks_bytes(file: &Download) -> bool {
    file.bytes.is_empty() && file.entry.size > Traffic::FREE_BYTES
}

impl StorageBackend {
    fn small_get(&self, path: &VirtualPath) -> Get {
        Get::new(path.clone(), Traffic::FREE_BYTES.min(self.settings.max_file_bytes))
    }

    pub(super) fn listed_get(&self, file: Entry) -> Get {
        let mut get = Get::new(file.path.clone(), self.settings.max_file_bytes);
        get.listed = Some(file);
        get
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        self.within_limit(self.ask(&get.path, || self.storage.get(get)).await?)
    }

    /// A file, whose bytes may be left out if it is large.
    pub(super) async fn fetch_if_small(&self, path: &VirtualPath) -> Result<Option<Download>> {
        if path.is_root() {
            return Ok(None);
        }
        self.get(&self.small_get(path)).await
    }

    /// The whole of a file that `fetch_if_small` gave, or `None` if it has gone since.
    pub(super) async fn finish_fetch(
        &self,
        first_fetch: Option<Download>,
    ) -> Result<Option<ReservedFile>> {
        let Some(file) = first_fetch.filter(|it| !self.hides(&it.entry.path)) else {
            return Ok(None);
        };
        self.check_not_link(&file).await?;
        let reserved = self.reserve(&file.entry.path, file.entry.size).await?;
        if !lacks_bytes(&file) {
            return Ok(Some(ReservedFile { file, room: (reserved, None) }));
        }
        // Every caller here saw this version after its call began, so none gets stale bytes.
        let shared = self.features.traffic.shared_fetch(&file.entry);
        let get = self.listed_get(file.entry);
        let file = shared.get_or_try_init(|| self.get(&get)).await?.clone();
        Ok(file.map(|file| ReservedFile { file, room: (reserved, Some(shared)) }))
    }

    pub(super) async fn fetch(&self, path: &VirtualPath) -> Result<Option<ReservedFile>> {
        self.finish_fetch(self.fetch_if_small(path).await?).await
    }

    /// Fetches a batch, then each file again that failed in a way that may pass.
    pub(super) async fn fetch_batch(
        &self,
        about: &VirtualPath,
        gets: &[Get],
    ) -> Result<Vec<Result<Option<Download>>>> {
        let mut answers = self.ask(about, || self.storage.get_many(gets)).await?;
        let mut store_is_up = true;
        for (get, answer) in gets.iter().zip(&mut answers) {
            let first = std::mem::replace(answer, Ok(None)).map_err(lost_reply_as_outage);
            *answer = match first {
                Ok(file) => self.within_limit(file),
                Err(error) if error.is_retryable() && store_is_up => {
                    let again = self.get(get).await;
                    store_is_up = !again.as_ref().is_err_and(Error::is_retryable);
                    again
                }
                Err(error) => Err(with_default_path(error, &get.path)),
            };
        }
        Ok(answers)
    }

    pub(super) async fn fetch_all(
        &self,
        paths: &[VirtualPath],
        filter: &Filter,
    ) -> Vec<Result<Download>> {
        let check = |path: &VirtualPath| {
            if path.is_root() { Err(Error::is_a_directory(path)) } else { filter.check(path) }
        };
        let mut answers = Vec::with_capacity(paths.len());
        for batch in paths.chunks(DOWNLOAD_BATCH.min(self.batch_files())) {
            let allowed = batch.iter().filter(|path| check(path).is_ok());
            let gets: Vec<_> = allowed.map(|path| self.small_get(path)).collect();
            let mut fetched = self.fetch_batch(&batch[0], &gets).await.map(Vec::into_iter);
            for path in batch {
                let first_fetch = check(path).and_then(|()| match &mut fetched {
                    Ok(files) => files.next().unwrap_or(Ok(None)),
                    Err(error) => Err(error.clone().at(path)),
                });
                let answer = async {
                    match self.finish_fetch(first_fetch?).await? {
                        Some(held) => Ok(held.file),
                        None => Err(self.why_no_file(path).await),
                    }
                };
                answers.push(answer.await);
            }
        }
        answers
    }

    fn within_limit(&self, file: Option<Download>) -> Result<Option<Download>> {
        if let Some(file) = &file {
            self.settings.check_size(&file.entry.path, file.entry.size)?;
        }
        Ok(file)
    }
}
