//! A directory as a compact tree (rule M13).
//!
//! It is listed level by level, so that where it must be cut, it loses its deepest names first.

use std::{collections::HashSet, time::Instant};

use agentfs_core::{Entry, GlobOptions, Listing, LsOptions, Result, Skipped, VirtualPath};
use agentfs_kit::CallContextExt;
use futures::{StreamExt, stream};

use crate::{Tools, tool::search};

const MAX_ENTRIES: usize = 1000;
/// So that one large directory does not crowd out the rest. The top one may have ten times as many.
const MAX_CHILDREN: usize = 50;
const LISTINGS_AT_ONCE: usize = 16;
/// How many files are looked at to learn which directories git ignores.
const MAX_SURVEYED_FILES: usize = 50_000;

struct Row {
    entry: Entry,
    /// The places of its children among all the nodes, in order.
    children: Vec<usize>,
    /// It may hold something that is not among them.
    has_more: bool,
}

impl Tools {
    pub(crate) async fn tree(&self, top: &VirtualPath, depth: usize) -> Result<String> {
        let list = |dir: VirtualPath, limit| async move {
            // Nobody is asked about a directory that the model did not name.
            let context = self.reading(top).never_ask(dir != *top);
            self.backend.ls(&dir, LsOptions::new().limit(limit).context(context)).await
        };
        let mut nodes = vec![Row::new(Entry::dir(top.clone()))];
        let mut skipped = Vec::new();
        add_children(&mut nodes, 0, list(top.clone(), 10 * MAX_CHILDREN).await?, &mut skipped);

        let unignored = &self.unignored_dirs(top).await;
        let deadline = search::deadline(self);
        let open = |at: usize, dir: VirtualPath| async move {
            let shows_no_file = unignored.as_ref().is_some_and(|dirs| !dirs.contains(&dir));
            let is_shut = dir.name() == ".git" || shows_no_file && self.holds_files(&dir).await;
            (at, if is_shut { None } else { Some(list(dir, MAX_CHILDREN).await) })
        };
        let mut level = 1..nodes.len();
        for _ in 1..depth {
            let dirs = level.clone().filter(|at| nodes[*at].entry.is_dir);
            let listings = dirs.map(|at| open(at, nodes[at].entry.path.clone()));
            let mut listings = stream::iter(Vec::from_iter(listings)).buffered(LISTINGS_AT_ONCE);
            while nodes.len() <= MAX_ENTRIES
                && deadline.is_none_or(|deadline| Instant::now() < deadline)
                && let Some((at, listing)) = listings.next().await
            {
                match listing {
                    None => {}
                    Some(Ok(listing)) => add_children(&mut nodes, at, listing, &mut skipped),
                    Some(Err(error)) => {
                        skipped.push(agentfs_kit::skip(&nodes[at].entry.path, &error))
                    }
                }
            }
            level = level.end..nodes.len();
        }
        Ok(self.options.fit(nodes.len(), |count| {
            let mut lines = Vec::new();
            render(&nodes[..count], 0, 0, &mut lines);
            if lines.iter().any(|line| line.ends_with(" …")) {
                lines.push(
                    "[A directory with … is not shown whole. List it to see more.]".to_owned(),
                );
            }
            lines.extend(search::skipped_notes(&skipped, "listed"));
            lines.join("\n")
        }))
    }

    /// Whether there is any file beneath `dir`, even one that git ignores. With a limit of 0, the
    /// first file that is found marks the result as capped.
    async fn holds_files(&self, dir: &VirtualPath) -> bool {
        let any = GlobOptions::all().limit(0).context(self.reading(dir).never_ask(true));
        self.backend.glob(dir, any).await.is_ok_and(|found| found.gaps.capped)
    }

    /// The directories with a file that git does not ignore, if that matters and can be told.
    async fn unignored_dirs(&self, top: &VirtualPath) -> Option<HashSet<VirtualPath>> {
        if !self.may_ignore(top) {
            return None;
        }
        let context = self.reading(top).never_ask(true);
        let mut all =
            GlobOptions::all().include_ignored(false).limit(MAX_SURVEYED_FILES).context(context);
        all.deadline = Instant::now().checked_add(self.options.search_timeout / 10);
        let found = self.backend.glob(top, all).await.ok()?;
        let is_whole = !found.gaps.capped && !found.gaps.timed_out && !found.files.is_empty();
        is_whole.then(|| found.files.iter().flat_map(|file| file.path.ancestors()).collect())
    }
}

impl Row {
    fn new(entry: Entry) -> Self {
        Self { has_more: entry.is_dir, entry, children: Vec::new() }
    }
}

fn add_children(nodes: &mut Vec<Row>, parent: usize, listing: Listing, skipped: &mut Vec<Skipped>) {
    let first = nodes.len();
    nodes.extend(listing.entries.into_iter().map(Row::new));
    nodes[parent].children = (first..nodes.len()).collect();
    nodes[parent].has_more = listing.next.is_some();
    skipped.extend(listing.skipped);
}

/// `nodes` may have been cut short, and then lacks some of their children.
fn render(nodes: &[Row], at: usize, indent: usize, lines: &mut Vec<String>) {
    let node = &nodes[at];
    let name = if at == 0 { node.entry.to_string() } else { node.entry.listed_name() };
    let is_cut = node.has_more || node.children.last().is_some_and(|last| *last >= nodes.len());
    lines.push(format!("{:indent$}{name}{}", "", if is_cut { " …" } else { "" }));
    for child in node.children.iter().filter(|child| **child < nodes.len()) {
        render(nodes, *child, indent + 2, lines);
    }
}
