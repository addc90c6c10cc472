//! A `grep` of text files and documents together (rules I3 and I5).

use std::{pin::pin, sync::Arc};

use agentfs_core::{
    Entry, ErrorKind, FileMatches, Gaps, GlobOptions, GlobResult, GrepMode, GrepOptions,
    GrepResult, PathFilter, Result, Skipped, StatOptions, VirtualPath,
};
use agentfs_kit::{
    Cancel, GrepCollector, LineSearch, Scope, Settings,
    documents::{EXTENSIONS, find_cheaply, is_document},
    skip, unblock,
};
use futures::{StreamExt, stream};

use crate::{
    cache::CacheEntry,
    isolate::AT_ONCE,
    view::{Kind, Places, View},
    views::Views,
};

const PARTIAL: &str = "some of its pages, which are scans or are damaged";

/// Keeps the documents' own bytes out of the search of the text files.
#[derive(Debug)]
struct NoDocuments {
    root: VirtualPath,
}

impl PathFilter for NoDocuments {
    fn admits(&self, path: &VirtualPath) -> bool {
        !is_document(path) || *path == self.root
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }
}

pub(crate) async fn grep(
    views: &Arc<Views>,
    root: &VirtualPath,
    options: GrepOptions,
) -> Result<GrepResult> {
    let search = Search { views, root, options: &options };
    if is_document(root) {
        let stat = StatOptions::new().context(options.context.clone());
        let file = views.files.stat(root, stat).await?;
        if !file.is_dir {
            let scope = Scope::of_grep(root, &options)?;
            let mut listed = GlobResult::new();
            if scope.covers(root) {
                listed.files.push(file);
            }
            return search.of_documents(listed).await;
        }
    }
    let mut of_text = options.clone();
    of_text.context.filter = of_text.context.filter.and(NoDocuments { root: root.clone() });
    let in_documents = async { search.of_documents(search.list().await?).await };
    let (mut all, in_documents) =
        tokio::try_join!(biased; views.files.grep(root, of_text), in_documents)?;

    all.files.extend(in_documents.files);
    all.files.sort_by(|a, b| a.path.cmp(&b.path));
    let mut found = GrepCollector::new(&options);
    *found.gaps() = in_documents.gaps;
    found.merge(all);
    Ok(found.finish())
}

struct Search<'a> {
    views: &'a Arc<Views>,
    root: &'a VirtualPath,
    options: &'a GrepOptions,
}

impl Search<'_> {
    async fn list(&self) -> Result<GlobResult> {
        if !self.views.limits.lists_large_stores {
            return find_cheaply(&*self.views.files, self.root, self.options).await;
        }
        let GrepOptions { glob, skip_dot_names, deadline, include_ignored, context, .. } =
            self.options.clone();
        let mut options = GlobOptions::all()
            .skip_dot_names(skip_dot_names)
            .extensions(EXTENSIONS)
            .include_ignored(include_ignored)
            .context(context);
        options.pattern = glob;
        options.deadline = deadline;
        let mut listed = match self.views.files.glob(self.root, options).await {
            // The root is a text file.
            Err(error) if error.kind() == ErrorKind::NotADirectory => GlobResult::new(),
            listed => listed?,
        };
        listed.files.retain(|file| is_document(&file.path));
        Ok(listed)
    }

    async fn of_documents(&self, listed: GlobResult) -> Result<GrepResult> {
        let mut found = GrepCollector::new(self.options);
        let saw_all = self.options.glob.is_none() && listed.gaps == Gaps::new();
        *found.gaps() = listed.gaps;
        let cache = &self.views.cache;
        if listed.files.is_empty() {
            if saw_all {
                cache.sweep_now_and_then(self.root, self.options).await;
            }
            return Ok(found.finish());
        }
        let (cancel, _on_drop) = Cancel::pair();
        let options = self.options.clone();
        let compile =
            move || Ok(LineSearch::new(&options, &Settings::new())?.cancelled_by(&cancel));
        let lines = Arc::new(unblock(compile).await?);

        let keys: Vec<_> = listed.files.iter().map(|file| cache.key(file)).collect();
        let mut cached = cache.search(self.root, &keys, self.options).await;
        let mut searches = Vec::new();
        for (file, key) in listed.files.into_iter().zip(keys) {
            match key.and_then(|key| cached.remove(&key)) {
                Some(CacheEntry { kind: Ok(Kind::Whole), matches: Some(false), .. }) => {}
                entry => searches.push(Box::pin(self.of_document(file, entry, &lines))),
            }
        }
        let mut parts = pin!(stream::iter(searches).buffered(AT_ONCE));
        while found.wants_more() {
            let part = match self.options.deadline {
                Some(deadline) => tokio::time::timeout_at(deadline.into(), parts.next()).await,
                None => Ok(parts.next().await),
            };
            match part {
                Ok(Some(part)) => found.merge(part),
                Ok(None) => break,
                Err(_) => found.gaps().timed_out = true,
            }
        }
        if saw_all {
            cache.sweep(cached).await;
        }
        Ok(found.finish())
    }

    /// Whatever goes wrong is a gap, and never an error.
    async fn of_document(
        &self,
        file: Entry,
        entry: Option<CacheEntry>,
        lines: &Arc<LineSearch>,
    ) -> GrepResult {
        let path = file.path.clone();
        if let Some(answer) = entry.as_ref().and_then(|entry| self.without_text(&path, entry)) {
            return answer;
        }
        let search = async {
            let cached = match &entry {
                Some(entry) => self.views.cache.open(entry).await,
                None => None,
            };
            let view = match cached {
                Some(view) => view,
                None => self.views.extract(file, &self.options.context).await?.1,
            };
            let path = path.clone();
            let lines = lines.clone();
            let found = GrepCollector::new(self.options);
            match view {
                Ok(View { kind: Kind::Plain, .. }) => {
                    let mut options = self.options.clone();
                    options.glob = None;
                    self.views.files.grep(&path, options).await
                }
                Ok(view) => unblock(move || Ok(search_view(&path, &view, &lines, found))).await,
                Err(why) => Ok(gap(Skipped::new(path, why.to_string()))),
            }
        };
        match search.await {
            Ok(found) => found,
            // Deleted since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => GrepResult::new(),
            Err(error) => gap(skip(&path, &error)),
        }
    }

    /// The answer, if the cache's own search has given all of it.
    fn without_text(&self, path: &VirtualPath, entry: &CacheEntry) -> Option<GrepResult> {
        let mut found = gaps_of(path, entry.kind.ok().filter(|kind| *kind != Kind::Plain)?);
        if !entry.matches? {
            return Some(found);
        }
        if self.options.mode != GrepMode::Files {
            return None;
        }
        let mut file = FileMatches::new(path.clone());
        file.count = 1;
        found.files.push(file);
        Some(found)
    }
}

fn search_view(
    path: &VirtualPath,
    view: &View,
    lines: &LineSearch,
    mut found: GrepCollector,
) -> GrepResult {
    found.merge(gaps_of(path, view.kind));
    lines.search_into(path, view.text.as_bytes(), &mut found);
    let mut found = found.finish();
    let mut places = Places::new(view);
    for line in found.files.iter_mut().flat_map(|file| &mut file.lines) {
        line.place = places.of(line.number);
    }
    found
}

fn gaps_of(path: &VirtualPath, kind: Kind) -> GrepResult {
    if kind == Kind::Partial { gap(Skipped::new(path.clone(), PARTIAL)) } else { GrepResult::new() }
}

fn gap(skipped: Skipped) -> GrepResult {
    let mut found = GrepResult::new();
    found.gaps.skipped.push(skipped);
    found
}
