//! Finding, listing and fetching.

use agentfs_core::{Download, Entry, Error, Filter, Listing, LsOptions, Result, VirtualPath};

use super::{
    StorageBackend,
    retry::{harmless, located},
};
use crate::{Get, Scan, paginate, visible};

/// The sizes of the files in a download are not known, so its batches are small.
const DOWNLOAD_BATCH: usize = 64;

impl StorageBackend {
    pub(super) async fn head(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        if path.is_root() {
            return Ok(None);
        }
        self.ask(path, || self.storage.head(path)).await
    }

    pub(super) async fn is_dir(&self, path: &VirtualPath) -> Result<bool> {
        Ok(path.is_root() || self.ask(path, || self.storage.is_dir(path)).await?)
    }

    pub(super) async fn find(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        match self.head(path).await? {
            Some(file) => Ok(Some(file)),
            None => Ok(self.is_dir(path).await?.then(|| Entry::dir(path.clone()))),
        }
    }

    /// What a listing or a search starts at. Where another program has made `path` both a file and
    /// a directory, that is the directory.
    pub(super) async fn root_of_search(
        &self,
        path: &VirtualPath,
        filter: &Filter,
    ) -> Result<Entry> {
        let found = match self.is_dir(path).await? {
            true => Some(Entry::dir(path.clone())),
            false => self.head(path).await?,
        };
        visible(filter, path, found)
    }

    pub(super) async fn list_children(
        &self,
        dir: &VirtualPath,
        options: &LsOptions,
    ) -> Result<Listing> {
        let filter = &options.context.filter;
        // One more than the page, to tell whether another follows.
        let limit = options.limit.filter(|_| filter.is_open());
        let mut scan =
            Scan::new(dir.clone(), limit.map_or(usize::MAX, |n| n.max(1).saturating_add(1)));
        scan.after.clone_from(&options.after);
        let page = self.ask(dir, || self.storage.children(&scan)).await?;
        if (page.is_empty() || !filter.enters(dir))
            && !self.root_of_search(dir, filter).await?.is_dir
        {
            return Err(Error::not_a_directory(dir));
        }
        Ok(paginate(page.entries, page.skipped, options))
    }

    pub(super) async fn fetch(&self, path: &VirtualPath) -> Result<Option<Download>> {
        if path.is_root() {
            return Ok(None);
        }
        let get = Get::new(path.clone(), self.settings.max_file_bytes);
        self.within_limit(self.ask(path, || self.storage.get(&get)).await?)
    }

    pub(super) async fn fetch_existing(&self, path: &VirtualPath) -> Result<Download> {
        match self.fetch(path).await? {
            Some(file) => Ok(file),
            None => Err(self.why_no_file(path).await),
        }
    }

    pub(super) async fn why_no_file(&self, path: &VirtualPath) -> Error {
        match self.is_dir(path).await {
            Ok(true) => Error::is_a_directory(path),
            Ok(false) => Error::not_found(path),
            Err(error) => error,
        }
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
            let first = std::mem::replace(answer, Ok(None)).map_err(harmless);
            *answer = match first {
                Ok(file) => self.within_limit(file),
                Err(error) if error.is_retryable() && store_is_up => {
                    let again = self.fetch(&get.path).await;
                    store_is_up = !again.as_ref().is_err_and(Error::is_retryable);
                    again
                }
                Err(error) => Err(located(error, &get.path)),
            };
        }
        Ok(answers)
    }

    pub(super) async fn fetch_all(
        &self,
        paths: &[VirtualPath],
        filter: &Filter,
    ) -> Vec<Result<Download>> {
        let check = |path: &VirtualPath| match path.is_root() {
            true => Err(Error::is_a_directory(path)),
            false => filter.check(path),
        };
        let mut answers = Vec::with_capacity(paths.len());
        for batch in paths.chunks(DOWNLOAD_BATCH.min(self.batch_files())) {
            let allowed = batch.iter().filter(|path| check(path).is_ok());
            let gets: Vec<_> =
                allowed.map(|path| Get::new(path.clone(), self.settings.max_file_bytes)).collect();
            let mut fetched = self.fetch_batch(&batch[0], &gets).await.map(Vec::into_iter);
            for path in batch {
                let found = check(path).and_then(|()| match &mut fetched {
                    Ok(files) => files.next().unwrap_or(Ok(None)),
                    Err(error) => Err(error.clone().at(path)),
                });
                answers.push(match found.transpose() {
                    Some(answer) => answer,
                    None => Err(self.why_no_file(path).await),
                });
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
