//! The files in a scope, page by page.
//!
//! Each page is in the byte order of its paths. The pages follow each other in that order only if
//! the store is [sorted](crate::Features::sorted).

use agentfs_core::{Result, SkipCause, Skipped};

use super::StorageBackend;
use crate::{Page, Probe, Scan, Scope};

/// A search that may stop early starts with small pages, and they grow.
const FIRST_PAGE: usize = 256;
/// For a glob with a limit of 0, which only asks whether there is any file.
const FIRST_PAGE_FOR_ANY: usize = 8;
const LARGEST_PAGE: usize = 8192;

/// What the files are wanted for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// To find this many, or all, by name.
    Glob {
        limit: Option<usize>,
        /// Otherwise it lists every file, for a program, which knows that links are not files.
        is_search: bool,
    },
    /// To search those that the probe admits.
    Grep {
        probe: &'a Probe,
        is_capped: bool,
    },
    Delete,
}

pub(super) struct Walk<'a> {
    backend: &'a StorageBackend,
    scope: &'a Scope,
    purpose: Purpose<'a>,
    /// The next request, until the listing ends.
    scan: Option<Scan>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(backend: &'a StorageBackend, scope: &'a Scope, purpose: Purpose<'a>) -> Self {
        let first_page = match purpose {
            Purpose::Glob { limit: Some(0), .. } => FIRST_PAGE_FOR_ANY,
            _ if !backend.features.sorted => LARGEST_PAGE,
            Purpose::Glob { limit: Some(..FIRST_PAGE), .. } => FIRST_PAGE,
            Purpose::Glob { limit: Some(limit @ ..LARGEST_PAGE), is_search: false } => limit + 1,
            Purpose::Grep { is_capped: true, .. } => FIRST_PAGE,
            _ => LARGEST_PAGE,
        };
        let mut scan = Scan::new(scope.start(), first_page);
        // No path has a control character, and some stores cannot even be asked about a NUL.
        let text = scope.required_text().filter(|text| !text.contains(char::is_control));
        scan.containing = text.map(str::to_owned);
        scan.everything = matches!(purpose, Purpose::Delete);
        Self { backend, scope, purpose, scan: Some(scan) }
    }

    pub(super) async fn next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut scan) = self.scan.take() else { return Ok(None) };
        let storage = &self.backend.storage;
        let request = || match self.purpose {
            Purpose::Grep { probe, .. } => storage.candidates(&scan, probe),
            _ => storage.list(&scan),
        };
        let mut page = self.backend.ask(&scan.dir, request).await?;
        page.entries
            .retain(|file| self.scope.covers(&file.path) && !self.backend.hides(&file.path));
        page.skipped.retain(|skipped| self.names(skipped));
        if !self.backend.features.sorted {
            page.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
            page.entries.dedup();
        }
        if let Some(next) = page.next.take() {
            scan.after = Some(next);
            scan.limit = (scan.limit * 4).min(LARGEST_PAGE);
            self.scan = Some(scan);
            // A store in memory never waits, and would otherwise hold the thread to the end.
            tokio::task::yield_now().await;
        }
        Ok(Some(page))
    }

    fn names(&self, Skipped { path, cause, .. }: &Skipped) -> bool {
        match (cause, self.purpose) {
            (SkipCause::Link, Purpose::Glob { is_search: false, .. }) => false,
            (SkipCause::Link, _) => self.scope.may_name(path) || self.scope.covers(path),
            _ => self.scope.may_name(path),
        }
    }
}
