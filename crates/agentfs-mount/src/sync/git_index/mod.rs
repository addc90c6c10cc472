//! What is known of each git index in the copy.

mod format;

use std::collections::{BTreeSet, HashMap};

use agentfs_core::{Bytes, VirtualPath};

pub(super) use format::Index;

#[derive(Default)]
pub(super) struct Indexes {
    pub(super) known: HashMap<VirtualPath, Known>,
    /// Those that have changed since they were last looked at.
    pub(super) changed: BTreeSet<VirtualPath>,
}

#[derive(Default)]
pub(super) struct Known {
    /// The names that we have marked.
    pub(super) marked: BTreeSet<Vec<u8>>,
    pub(super) staged: Option<blake3::Hash>,
}

impl Indexes {
    pub(super) fn note_change(&mut self, path: &VirtualPath) {
        if path.as_str().ends_with("/.git/index") {
            self.changed.insert(path.clone());
        }
    }

    /// The copy's `bytes` without our marks, if `path` is an index that has any.
    pub(super) fn for_tree(&self, path: &VirtualPath, bytes: &[u8]) -> Option<Bytes> {
        let marked = &self.known.get(path).filter(|known| !known.marked.is_empty())?.marked;
        Some(Index::parse(bytes)?.with_skip(marked, false).into())
    }

    /// Whether `path` is an index, and `bytes` stage just what it did when the sides last agreed.
    /// Every `git status` rewrites it so, an editor's too, and that is no conflict.
    pub(super) fn is_only_refreshed(&self, path: &VirtualPath, bytes: &[u8]) -> bool {
        let staged = self.known.get(path).and_then(|known| known.staged);
        staged.is_some() && Index::parse(bytes).map(|index| index.staged()) == staged
    }
}
