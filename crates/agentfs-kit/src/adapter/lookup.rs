//! Finding and listing.

use agentfs_core::{Entry, Error, Filter, Listing, LsOptions, Result, VirtualPath};

use super::StorageBackend;
use crate::{Scan, listing::shows, paginate, visible};

/// Asked for beyond a page under a filter, so that a few hidden names cost no second request.
const SPARE_CHILDREN: usize = 16;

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
        if self.hides(path) {
            return Ok(None);
        }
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
        let found = if self.hides(path) {
            None
        } else if self.is_dir(path).await? {
            Some(Entry::dir(path.clone()))
        } else {
            self.head(path).await?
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
        let wanted = options.limit.map_or(usize::MAX, |limit| limit.max(1).saturating_add(1));
        let mut scan = Scan::new(dir.clone(), wanted);
        scan.after.clone_from(&options.after);
        scan.wants_beneath = !filter.admits_all_under(dir);
        if scan.wants_beneath {
            scan.limit = wanted.saturating_add(SPARE_CHILDREN);
        }
        let mut entries = Vec::new();
        let mut skipped = Vec::new();
        let mut occupied = Vec::new();
        let mut is_first = true;
        loop {
            let mut page = self.ask(dir, || self.storage.children(&scan)).await?;
            // An empty first page may mean that `dir` is missing, or is a file.
            if is_first
                && (page.is_empty() || !filter.enters(dir) || self.hides(dir))
                && !self.root_of_search(dir, filter).await?.is_dir
            {
                return Err(Error::not_a_directory(dir));
            }
            is_first = false;
            let named =
                page.skipped.drain(..).filter(|it| it.path == *dir || filter.admits(&it.path));
            skipped.extend(named);
            page.beneath.retain(|file| !self.hides(file));
            occupied
                .extend(page.beneath.iter().filter_map(|file| child_holding(file, dir, filter)));

            // Beyond its limit a page may have gaps, so only that much of it is used.
            let mut asked = LsOptions::new().limit(scan.limit);
            asked.after = scan.after.take();
            let children = paginate(page.entries, Vec::new(), &asked).entries;
            let is_last = children.len() < scan.limit;
            scan.after = children.last().map(Entry::listed_name);
            let is_shown = |child: &Entry| shows(filter, child) && !self.hides(&child.path);
            entries.extend(children.into_iter().filter(is_shown));
            if is_last || entries.len() >= wanted {
                break;
            }
            scan.limit = scan.limit.saturating_mul(4);
        }
        let mut listing = paginate(entries, skipped, options);
        listing.occupied = occupied;
        Ok(listing)
    }

    pub(super) async fn why_no_file(&self, path: &VirtualPath) -> Error {
        match self.is_dir(path).await {
            Ok(true) if !self.hides(path) => Error::is_a_directory(path),
            Ok(_) => Error::not_found(path),
            Err(error) => error,
        }
    }
}

/// The name of the child of `dir` that holds `file`, if a search would find the file.
fn child_holding(file: &VirtualPath, dir: &VirtualPath, filter: &Filter) -> Option<String> {
    let (name, _) = file.relative_to(dir)?.split_once('/')?;
    let is_found = filter.admits(file) && file.ancestors().all(|above| filter.enters(&above));
    is_found.then(|| name.to_owned())
}
