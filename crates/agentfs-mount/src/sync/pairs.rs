//! How each path looked on the two sides when they last agreed.

use std::{collections::BTreeMap, ops::Bound};

use agentfs_core::VirtualPath;

use super::survey::Item;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Tree,
    Copy,
}

/// It tells a file that was only touched, or only added to, from one that was rewritten.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fingerprint {
    pub(super) size: usize,
    hash: blake3::Hash,
}

#[derive(Default)]
pub(super) struct Pairs(BTreeMap<VirtualPath, Pair>);

#[derive(Default)]
struct Pair {
    /// A side has no item if it cannot hold such a thing, as a store cannot hold a link.
    items: [Option<Item>; 2],
    /// The part of the copy's file that the tree has.
    content: Option<Fingerprint>,
    /// The copy must be made to match the tree, though the tree may not have changed.
    is_behind: bool,
    /// The tree's item could not be carried, so no program has seen it.
    is_passed_over: bool,
}

impl Side {
    pub(super) fn other(self) -> Self {
        if self == Self::Tree { Self::Copy } else { Self::Tree }
    }
}

impl Fingerprint {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self { size: bytes.len(), hash: blake3::hash(bytes) }
    }

    /// Whether `bytes` start with the content that this is the fingerprint of.
    pub(super) fn starts(&self, bytes: &[u8]) -> bool {
        bytes.get(..self.size).is_some_and(|start| Self::of(start) == *self)
    }
}

impl Pairs {
    pub(super) fn item(&self, side: Side, path: &VirtualPath) -> Option<&Item> {
        self.0.get(path)?.items[side as usize].as_ref()
    }

    pub(super) fn content(&self, path: &VirtualPath) -> Option<Fingerprint> {
        self.0.get(path)?.content
    }

    pub(super) fn is_behind(&self, path: &VirtualPath) -> bool {
        self.0.get(path).is_some_and(|pair| pair.is_behind)
    }

    pub(super) fn is_passed_over(&self, path: &VirtualPath) -> bool {
        self.0.get(path).is_some_and(|pair| pair.is_passed_over)
    }

    /// Each directory comes before what it holds.
    pub(super) fn paths(&self) -> impl DoubleEndedIterator<Item = &VirtualPath> {
        self.0.keys()
    }

    pub(super) fn beneath(&self, dir: &VirtualPath) -> Vec<VirtualPath> {
        let prefix = dir.dir_prefix();
        let from = self.0.range::<str, _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        from.map(|(path, _)| path).take_while(|path| path.starts_with(dir)).cloned().collect()
    }

    /// Notes what one side has, and nothing else.
    pub(super) fn see(&mut self, side: Side, path: &VirtualPath, item: Option<Item>) {
        self.0.entry(path.clone()).or_default().items[side as usize] = item;
    }

    /// Notes that what `side` has has been carried to the other.
    pub(super) fn agree(
        &mut self,
        path: &VirtualPath,
        (side, item): (Side, Item),
        in_other: Option<Item>,
        content: Option<Fingerprint>,
    ) {
        let mut pair = Pair { content, ..Pair::default() };
        pair.items[side as usize] = Some(item);
        pair.items[side.other() as usize] = in_other;
        self.0.insert(path.clone(), pair);
    }

    /// Notes that the tree has not taken what the copy has, so the copy is to give way.
    pub(super) fn take_back(&mut self, path: &VirtualPath, in_copy: Option<Item>) {
        self.fall_behind(path, in_copy, None);
    }

    /// Notes that the tree has the copy's bytes, and another writer's besides.
    pub(super) fn merge(&mut self, path: &VirtualPath, in_copy: Item, content: Fingerprint) {
        self.fall_behind(path, Some(in_copy), Some(content));
    }

    fn fall_behind(
        &mut self,
        path: &VirtualPath,
        in_copy: Option<Item>,
        content: Option<Fingerprint>,
    ) {
        let pair = self.0.entry(path.clone()).or_default();
        pair.items[Side::Copy as usize] = in_copy;
        pair.content = content;
        pair.is_behind = true;
    }

    /// Notes that the copy stays as it is, until the tree changes again.
    pub(super) fn pass_over(&mut self, path: &VirtualPath, in_tree: Option<Item>) {
        let pair = self.0.entry(path.clone()).or_default();
        pair.items[Side::Tree as usize] = in_tree;
        pair.content = None;
        pair.is_behind = false;
        pair.is_passed_over = true;
    }

    pub(super) fn rename(&mut self, from: &VirtualPath, to: &VirtualPath) {
        if let Some(pair) = self.0.remove(from) {
            self.0.insert(to.clone(), pair);
        }
    }

    pub(super) fn forget(&mut self, path: &VirtualPath) {
        self.0.remove(path);
    }
}
