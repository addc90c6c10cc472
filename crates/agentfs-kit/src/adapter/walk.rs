//! The files in a scope, page by page, in the byte order of their paths.

use agentfs_core::Result;

use super::StorageBackend;
use crate::{Page, Probe, Scan, Scope};

/// A search that may stop early starts with small pages, and they grow.
const FIRST_PAGE: usize = 256;
const LARGEST_PAGE: usize = 8192;

pub(super) struct Walk<'a> {
    backend: &'a StorageBackend,
    scope: &'a Scope,
    probe: Option<&'a Probe>,
    /// The next request, until the listing ends.
    scan: Option<Scan>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        backend: &'a StorageBackend,
        scope: &'a Scope,
        probe: Option<&'a Probe>,
        may_stop_early: bool,
    ) -> Self {
        let starts_small = may_stop_early && backend.features.sorted;
        let mut scan =
            Scan::new(scope.start(), if starts_small { FIRST_PAGE } else { LARGEST_PAGE });
        // No path has a control character, and some stores cannot even be asked about a NUL.
        let text = scope.required_text().filter(|text| !text.contains(char::is_control));
        scan.containing = text.map(str::to_owned);
        Self { backend, scope, probe, scan: Some(scan) }
    }

    pub(super) async fn next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.request().await? else { return Ok(None) };
        if !self.backend.features.sorted {
            while let Some(more) = self.request().await? {
                page.entries.extend(more.entries);
                page.skipped.extend(more.skipped);
            }
            page.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
            page.entries.dedup_by(|a, b| a.path == b.path);
        }
        Ok(Some(page))
    }

    async fn request(&mut self) -> Result<Option<Page>> {
        let Some(mut scan) = self.scan.take() else { return Ok(None) };
        let storage = &self.backend.storage;
        let request = || match self.probe {
            Some(probe) => storage.candidates(&scan, probe),
            None => storage.list(&scan),
        };
        let mut page = self.backend.ask(&scan.dir, request).await?;
        page.entries.retain(|file| self.scope.covers(&file.path));
        page.skipped.retain(|skipped| self.scope.enters(&skipped.path));
        if let Some(next) = page.next.take() {
            scan.after = Some(next);
            scan.limit = (scan.limit * 4).min(LARGEST_PAGE);
            self.scan = Some(scan);
            // A store in memory never waits, and would otherwise hold the thread to the end.
            tokio::task::yield_now().await;
        }
        Ok(Some(page))
    }
}
