//! `glob` and `grep`: the store narrows, and the kit decides.
//!
//! At the deadline a request is dropped, and matching stops by itself. Either way what has been
//! found is kept, so each page is searched as it comes, even from a store that is not sorted.

use std::{sync::Arc, time::Instant};

use agentfs_core::{
    Entry, Error, GlobOptions, GlobResult, GrepOptions, GrepResult, Result, VirtualPath,
};
use futures::{Stream, StreamExt, stream};

use super::{
    StorageBackend,
    records::link_target,
    walk::{Purpose, Walk},
};
use crate::{
    Cancel, Get, GlobCollector, GrepCollector, LineSearch, Probe, Scope, blocking::compute,
    documents::is_wanted, skip,
};

/// One batch is fetched while another is searched.
const BATCHES_IN_FLIGHT: usize = 2;

struct Query {
    root: VirtualPath,
    search: LineSearch,
    options: GrepOptions,
}

/// How much the next batch may hold. It starts small, since a common pattern reaches its cap within
/// a few files, and since a slow store should have given something by the deadline.
struct BatchSize {
    files: usize,
    bytes: u64,
}

impl BatchSize {
    const FIRST: Self = Self { files: 32, bytes: 256 << 10 };

    fn grow(&mut self) {
        self.files = self.files.saturating_mul(2);
        self.bytes = (self.bytes * 2).min(4 << 20);
    }
}

impl StorageBackend {
    pub(super) async fn find_files(
        &self,
        root: &VirtualPath,
        options: &GlobOptions,
    ) -> Result<GlobResult> {
        let filter = &options.context.filter;
        let scope = Scope::of_glob(root, options)?;
        let mut found = GlobCollector::new(options);
        let finished = until(options.deadline, async {
            let is_known_dir =
                filter.enters(root) && self.list_into(&scope, options, &mut found).await?;
            if !is_known_dir && !self.root_of_search(root, filter).await?.is_dir {
                return Err(Error::not_a_directory(root));
            }
            Ok(())
        });
        let timed_out = finished.await?.is_none();
        found.gaps().timed_out |= timed_out;
        Ok(found.finish())
    }

    /// Says whether there was any file.
    async fn list_into(
        &self,
        scope: &Scope,
        options: &GlobOptions,
        found: &mut GlobCollector,
    ) -> Result<bool> {
        if options.only_totals && options.limit.is_none() && scope.covers_all() {
            let root = scope.start();
            let tally = self.ask(&root, || self.storage.tally(&root));
            let is_too_high =
                async { Ok(!self.features.tally_skips_records && self.may_have_records().await?) };
            if let (Some(tally), false) = futures::try_join!(tally, is_too_high)? {
                found.count(tally);
                return Ok(tally.files > 0);
            }
        }
        // Only the end of an unsorted listing shows which files come first.
        let stops_at_cap = self.features.sorted || options.limit == Some(0);
        let is_search = options.pattern.is_some() && options.extensions.is_empty();
        let mut walk = Walk::new(self, scope, Purpose::Glob { limit: options.limit, is_search });
        let mut has_files = false;
        while (found.wants_more() || (found.gaps().capped && !stops_at_cap))
            && let Some(mut page) = walk.next_page().await?
        {
            has_files |= !page.entries.is_empty();
            page.entries.retain(|file| is_wanted(file.path.name(), options));
            found.interleave(page.entries);
            found.gaps().skipped.extend(page.skipped);
        }
        Ok(has_files)
    }

    pub(super) async fn find_lines(
        &self,
        root: &VirtualPath,
        options: GrepOptions,
    ) -> Result<GrepResult> {
        let scope = Scope::of_grep(root, &options)?;
        let (cancel, _on_drop) = Cancel::pair();
        // Compiling a regex can take far longer than its length suggests.
        let effort = if options.regex { usize::MAX } else { options.pattern.len() << 8 };
        let target = root.clone();
        let settings = self.settings;
        let compile = move || {
            let search = LineSearch::new(&options, &settings)?.cancelled_by(&cancel);
            Ok((Probe::new(&options), Arc::new(Query { root: target, search, options })))
        };
        let (probe, query) = compute(effort, compile).await?;
        let options = &query.options;

        let mut found = GrepCollector::new(options);
        let mut size = BatchSize::FIRST;
        match until(options.deadline, self.root_of_search(root, &options.context.filter)).await? {
            None => found.gaps().timed_out = true,
            Some(Entry { is_dir: true, .. }) => {
                let purpose = Purpose::Grep { probe: &probe, is_capped: options.limit.is_some() };
                self.search_walk(Walk::new(self, &scope, purpose), &query, &mut found).await?;
            }
            Some(file) if scope.covers(root) => {
                self.search_files(vec![file], &query, &mut size, &mut found).await?;
            }
            Some(_) => {}
        }
        Ok(found.finish())
    }

    async fn search_walk(
        &self,
        mut walk: Walk<'_>,
        query: &Arc<Query>,
        found: &mut GrepCollector,
    ) -> Result<()> {
        let mut size = BatchSize::FIRST;
        loop {
            // A later page of an unsorted listing may hold files that come before those found.
            let needs_the_rest = found.gaps().capped && !self.features.sorted;
            let goes_on = found.wants_more() || needs_the_rest;
            if !goes_on || found.gaps().timed_out {
                return Ok(());
            }
            let mut page = match until(query.options.deadline, walk.next_page()).await? {
                Some(Some(page)) => page,
                Some(None) => return Ok(()),
                None => {
                    found.gaps().timed_out = true;
                    return Ok(());
                }
            };
            found.gaps().skipped.append(&mut page.skipped);
            page.entries.retain(|file| found.could_take(&file.path));
            if let Some(first) = page.entries.first() {
                let mut part = found.part_from(&first.path);
                self.search_files(page.entries, query, &mut size, &mut part).await?;
                found.interleave(part.finish());
            }
        }
    }

    /// Searches files that are in order.
    async fn search_files(
        &self,
        files: Vec<Entry>,
        query: &Arc<Query>,
        size: &mut BatchSize,
        found: &mut GrepCollector,
    ) -> Result<()> {
        let mut searches = Vec::new();
        let mut files = files.into_iter().peekable();
        while files.peek().is_some() {
            let mut batch = Vec::new();
            let mut bytes = 0;
            while batch.len() < size.files.min(self.batch_files())
                && let Some(file) =
                    files.next_if(|f| batch.is_empty() || bytes + f.size <= size.bytes)
            {
                bytes += file.size;
                batch.push(self.listed_get(file));
            }
            searches.push(self.search_batch(batch, bytes, query.clone()));
            size.grow();
        }
        let mut parts = stream::iter(searches).buffered(BATCHES_IN_FLIGHT);
        // `wants_more` notes the deadline, so it is not asked once the last part is in.
        let mut parts_left = parts.size_hint().0;
        while parts_left > 0
            && found.wants_more()
            && let Some(part) = parts.next().await
        {
            parts_left -= 1;
            match part? {
                Some(part) => found.merge(part),
                None => found.gaps().timed_out = true,
            }
        }
        Ok(())
    }

    /// Gives `None` if the deadline came before the files did.
    async fn search_batch(
        &self,
        gets: Vec<Get>,
        listed_bytes: u64,
        query: Arc<Query>,
    ) -> Result<Option<GrepResult>> {
        let fetch = async {
            let bytes = listed_bytes.min(self.settings.max_file_bytes);
            let reserved = self.reserve(&query.root, bytes).await?;
            Ok((reserved, self.fetch_batch(&query.root, &gets).await?))
        };
        let Some((reserved, files)) = until(query.options.deadline, fetch).await? else {
            return Ok(None);
        };
        let bytes: usize = files.iter().flatten().flatten().map(|file| file.bytes.len()).sum();
        compute(bytes.saturating_mul(query.search.effort()), move || {
            let _reserved = reserved;
            let mut found = GrepCollector::new(&query.options);
            for (get, file) in gets.iter().zip(files) {
                if !found.wants_more() {
                    break;
                }
                match file {
                    Ok(Some(file)) if link_target(&file.bytes).is_some() => {}
                    Ok(Some(file)) => query.search.search_into(&get.path, &file.bytes, &mut found),
                    // Deleted since it was listed.
                    Ok(None) => {}
                    Err(error) => found.gaps().skipped.push(skip(&get.path, &error)),
                }
            }
            Ok(Some(found.finish()))
        })
        .await
    }
}

/// Runs `work`, or gives `None` if the deadline comes first.
async fn until<T>(
    deadline: Option<Instant>,
    work: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    match deadline {
        None => work.await.map(Some),
        Some(deadline) => tokio::time::timeout_at(deadline.into(), work).await.ok().transpose(),
    }
}
