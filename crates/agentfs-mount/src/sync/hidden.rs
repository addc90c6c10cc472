//! Keeping a hidden file from showing in git as deleted.
//!
//! Git takes a tracked file that the copy lacks for deleted. So in the copy's index, each file that
//! is hidden from commands is marked as one to skip, and the mark is taken off on the way back.

use std::collections::BTreeSet;

use agentfs_changes::{OnFailure, Plan, State, Task};
use agentfs_core::{BackendExt, Bytes, DownloadOptions, Result, StatOptions, VirtualPath};

use super::{git_index::Index, sides::Sides};

impl Sides {
    pub(super) async fn mark_hidden_files(&mut self) {
        for path in std::mem::take(&mut self.indexes.changed) {
            if let Err(error) = self.mark_hidden_in(&path).await {
                agentfs_kit::log_failure(&error);
                self.indexes.changed.extend(self.agreed.contains_key(&path).then_some(path));
            }
        }
    }

    async fn mark_hidden_in(&mut self, path: &VirtualPath) -> Result<()> {
        let options = DownloadOptions::new().context(self.copy.context.clone());
        let bytes = self.copy.backend.download_one(path, options).await?.bytes;
        let Some(index) = Index::parse(&bytes) else { return Ok(()) };
        let work_tree = path.ancestors().nth(1).unwrap_or_else(VirtualPath::root);
        let mut hidden = BTreeSet::new();
        for name in index.unskipped() {
            let Ok(file) = work_tree.join(&VirtualPath::escape(name)) else {
                hidden.insert(name.to_owned());
                continue;
            };
            let agreed = self.agreed_at(&file);
            let stat = || {
                self.tree.backend.stat(&file, StatOptions::new().context(self.tree.context.clone()))
            };
            // Commands find a file that is left out by some other way.
            if agreed.copy.node.is_none()
                && self.areas.iter().any(|area| area.carries(&file))
                && (agreed.tree.node.is_some() || stat().await.is_err_and(|it| it.is_filtered()))
            {
                hidden.insert(name.to_owned());
            }
        }
        let known = self.indexes.known.entry(path.clone()).or_default();
        known.staged = Some(index.staged());
        if hidden.is_empty() {
            return Ok(());
        }
        let marked = Bytes::from(index.with_skip(&hidden, true));
        known.marked.append(&mut hidden);

        let now = self.agreed_at(path).copy.clone();
        // Git compares the index's own time with those of its files.
        let modified = now.node.as_ref().map(|node| node.modified);
        let mut task = Task { modified, ..Task::write(now, marked.clone(), None) };
        task.wanted = State::File { id: self.copy.hash(path, marked).await?, mode: None };
        let mut plan = Plan::new(self.copy.clone());
        plan.tasks.insert(path.clone(), task);
        plan.apply(&(), OnFailure::GoOn).await?;
        if let Some((agreed, made)) = self.agreed.get_mut(path).zip(plan.made.remove(path)) {
            agreed.copy = made.after;
        }
        plan.failures.into_values().next().map_or(Ok(()), Err)
    }
}
