//! `glob` and `grep`: the store narrows, and the kit decides.

use std::{sync::Arc, time::Instant};

use agentfs_core::{
    Entry, Error, GlobOptions, GlobResult, GrepOptions, GrepResult, Result, Skipped, VirtualPath,
};
use futures::{StreamExt, stream};

use super::{StorageBackend, walk::Walk};
use crate::{Get, GlobCollector, GrepCollector, LineSearch, Probe, Scope, blocking::compute};

/// Batches start small, since a common pattern reaches its cap within a few files.
const FIRST_BATCH_BYTES: u64 = 256 << 10;
const BATCH_BYTES: u64 = 4 << 20;
/// One batch is fetched while another is searched.
const BATCHES_IN_FLIGHT: usize = 2;

struct Query {
    root: VirtualPath,
    search: LineSearch,
    options: GrepOptions,
}

impl StorageBackend {
    pub(super) async fn find_files(
        &self,
        root: &VirtualPath,
        options: &GlobOptions,
    ) -> Result<GlobResult> {
        let scope = Scope::new(root, options.pattern.as_deref(), &options.context.filter)?;
        if !self.root_of_search(root, &options.context.filter).await?.is_dir {
            return Err(Error::not_a_directory(root));
        }
        let mut found = GlobCollector::new(options);
        let mut walk =
            Walk::new(self, &scope, None, options.limit.is_some_and(|limit| limit < 256));
        let search = async {
            while found.wants_more()
                && let Some(page) = walk.next_page().await?
            {
                page.entries.into_iter().for_each(|file| found.push(file));
                found.gaps().skipped.extend(page.skipped);
            }
            Ok(())
        };
        let finished = until(options.deadline, search).await?;
        found.gaps().timed_out |= !finished;
        Ok(found.finish())
    }

    pub(super) async fn find_lines(
        &self,
        root: &VirtualPath,
        options: GrepOptions,
    ) -> Result<GrepResult> {
        let scope = Scope::new(root, options.glob.as_deref(), &options.context.filter)?;
        let settings = self.settings;
        // Compiling a regex can take far longer than its length suggests.
        let effort = if options.regex { usize::MAX } else { options.pattern.len() << 8 };
        let target = root.clone();
        let compile = move || {
            let search = LineSearch::new(&options, &settings)?;
            Ok((Probe::new(&options), Arc::new(Query { root: target, search, options })))
        };
        let (probe, query) = compute(effort, compile).await?;
        let options = &query.options;
        let start = self.root_of_search(root, &options.context.filter).await?;

        let mut found = GrepCollector::new(options);
        let search = async {
            if !start.is_dir {
                let file = Vec::from_iter(scope.covers(root).then_some(start));
                return self.search_files(file, &query, &mut 0, &mut found).await;
            }
            let mut walk = Walk::new(self, &scope, Some(&probe), options.limit.is_some());
            let mut batch_bytes = FIRST_BATCH_BYTES;
            while found.wants_more()
                && let Some(page) = walk.next_page().await?
            {
                found.gaps().skipped.extend(page.skipped);
                self.search_files(page.entries, &query, &mut batch_bytes, &mut found).await?;
            }
            Ok(())
        };
        let finished = until(options.deadline, search).await?;
        found.gaps().timed_out |= !finished;
        Ok(found.finish())
    }

    async fn search_files(
        &self,
        files: Vec<Entry>,
        query: &Arc<Query>,
        batch_bytes: &mut u64,
        found: &mut GrepCollector,
    ) -> Result<()> {
        let mut searches = Vec::new();
        let mut files = files.into_iter().peekable();
        while files.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < self.batch_files()
                && let Some(file) =
                    files.next_if(|f| batch.is_empty() || bytes + f.size <= *batch_bytes)
            {
                bytes += file.size;
                let mut get = Get::new(file.path.clone(), self.settings.max_file_bytes);
                get.listed = Some(file);
                batch.push(get);
            }
            searches.push(self.search_batch(batch, query.clone()));
            *batch_bytes = (*batch_bytes * 2).min(BATCH_BYTES);
        }
        let mut parts = stream::iter(searches).buffered(BATCHES_IN_FLIGHT);
        while found.wants_more()
            && let Some(part) = parts.next().await
        {
            found.merge(part?);
        }
        Ok(())
    }

    async fn search_batch(&self, gets: Vec<Get>, query: Arc<Query>) -> Result<GrepResult> {
        let files = self.fetch_batch(&query.root, &gets).await?;
        let bytes = files.iter().flatten().flatten().map(|file| file.bytes.len()).sum();
        compute(bytes, move || {
            let mut found = GrepCollector::new(&query.options);
            for (get, file) in gets.iter().zip(files) {
                match file {
                    _ if !found.wants_more() => break,
                    Ok(Some(file)) => {
                        if let Some(matches) = query.search.search(&get.path, &file.bytes) {
                            found.push(matches);
                        }
                    }
                    // Deleted since it was listed.
                    Ok(None) => {}
                    Err(error) => found.gaps().skipped.push(Skipped::because(&get.path, &error)),
                }
            }
            Ok(found.finish())
        })
        .await
    }
}

/// Runs `work`, and says whether it finished before the deadline.
async fn until(deadline: Option<Instant>, work: impl Future<Output = Result<()>>) -> Result<bool> {
    match deadline {
        None => work.await.map(|()| true),
        Some(deadline) => match tokio::time::timeout_at(deadline.into(), work).await {
            Ok(outcome) => outcome.map(|()| true),
            Err(_) => Ok(false),
        },
    }
}
