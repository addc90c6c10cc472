//! Working out what programs have changed in the copy, as tasks for the tree.

use std::collections::{BTreeMap, HashMap, HashSet};

use agentfs_changes::{Content, Fetcher, Origin, Plan, Scan, Seen, State, Task};
use agentfs_core::{Node, NodeKind, Result, VirtualPath};

use super::sides::{Hashing, Sides};

/// How much of the changed files is kept from one reading to their being stored.
const HELD_BYTES: usize = 64 << 20;

/// The copy's changes.
pub(super) struct Diff {
    pub(super) plan: Plan<'static>,
    /// What the copy has at each path that has been touched.
    pub(super) touched: BTreeMap<VirtualPath, Seen>,
    pub(super) source: Hashing,
}

impl Diff {
    pub(super) fn new(sides: &Sides) -> Self {
        let (plan, source) = (Plan::new(sides.tree.clone()), Hashing::new(&sides.copy));
        Self { plan, touched: BTreeMap::new(), source }
    }

    /// Adds the `changes` that `scan` of the copy has shown.
    pub(super) async fn add(
        &mut self,
        sides: &Sides,
        scan: &Scan,
        mut changes: BTreeMap<VirtualPath, Option<Node>>,
    ) -> Result<()> {
        // A store's directory goes with its last file, unless it is made to stay.
        let emptied =
            changes.iter().filter(|(_, now)| now.is_none()).filter_map(|(path, _)| path.parent());
        for dir in HashSet::<_>::from_iter(emptied) {
            if !sides.agreed_at(&dir).tree.state.is_dir() && scan.is_empty_dir(&dir) {
                changes.insert(dir.clone(), scan.nodes.get(&dir).cloned());
            }
        }
        for (path, node) in changes {
            let now = sides.copy.glance(&path, node).await?;
            let agreed = sides.agreed_at(&path);
            // A program must not replace what it has never seen, as `>>` on a missing file would.
            let is_unseen = agreed.copy.node.is_none() && !agreed.tree.is_dir();
            let in_tree = if is_unseen { Seen::NOTHING } else { agreed.tree.clone() };
            let mut task = Task::new(in_tree, now.state.clone());
            if let (State::File { mode, .. }, Some(node)) = (&mut task.wanted, &now.node) {
                // The copy's mode may be only the nearest that it can have.
                if agreed.copy.state.content().is_some() && *mode == agreed.copy.state.mode() {
                    *mode = task.now.state.mode();
                }
                // Another machine's clock is no guide for the tree.
                task.modified = node.host_id.map(|_| node.modified);
                task.origin = Origin::Source(path.clone(), node.size);
            }
            let is_as_it_is = match now.kind() {
                Some(NodeKind::File) => false,
                Some(NodeKind::Dir) if now.state.is_absent() => {
                    task.now.node.is_none() || task.now.is_dir()
                }
                Some(NodeKind::Link) => now.state == agreed.copy.state,
                None => task.now.state.is_absent(),
                Some(_) => task.wanted == task.now.state,
            };
            if !is_as_it_is {
                self.plan.tasks.insert(path.clone(), task);
            }
            self.touched.insert(path, now);
        }
        Ok(())
    }

    /// Makes a rename of each file that is at a new path in the same mount, unchanged.
    pub(super) async fn find_moves(&mut self, sides: &Sides) -> Result<()> {
        let mut sources = self.likely_moves(sides);
        let requests =
            Vec::from_iter(sources.keys().filter_map(|to| self.plan.tasks.get(to)?.request(to)));
        let mut fetcher = Fetcher::new(&self.source, &requests);
        while let Some(batch) = fetcher.next().await {
            for (file, content) in batch {
                let (Ok(content), Some(from)) = (content, sources.remove(&file.to)) else {
                    continue;
                };
                // A freed inode is used again at once, and an archive gives many files one time.
                let old = sides.agreed_at(&from);
                let is_same = match self.source.given(&file.to) {
                    Some(given) => old.copy.state.content() == Some(&given.id),
                    None => match sides.tree.read(&from).await?.1 {
                        Some(large) => sides.tree.are_same(&from, large, content).await?,
                        None => false,
                    },
                };
                if let Some(task) = self.plan.tasks.get_mut(&file.to).filter(|_| is_same) {
                    if let (State::File { id, .. }, Some(known)) =
                        (&mut task.wanted, old.tree.state.content())
                    {
                        *id = known.clone();
                    }
                    task.origin = Origin::Moved(from);
                }
            }
        }
        Ok(())
    }

    /// The new files that have the inode, the size and the time of one that has gone, each with that.
    fn likely_moves(&self, sides: &Sides) -> BTreeMap<VirtualPath, VirtualPath> {
        let stamp = |seen: &Seen| {
            seen.node.as_ref().and_then(|it| Some((it.host_id?, it.size, it.modified)))
        };
        let tasks = &self.plan.tasks;
        let is_replaced = |dir: VirtualPath| {
            tasks.get(&dir).is_some_and(|it| !it.wanted.is_absent() && !it.keeps_kind())
        };
        let mut gone = HashMap::new();
        for (path, task) in tasks.iter().filter(|_| sides.tree.backend.mover().is_some()) {
            if task.now.state.content().is_some()
                && self.touched.get(path).is_some_and(|now| now.node.is_none())
                && !path.ancestors().any(is_replaced)
            {
                gone.extend(stamp(&sides.agreed_at(path).copy).map(|stamp| (stamp, path.clone())));
            }
        }
        let mount_of = |path: &VirtualPath| sides.tree.capabilities().mount_of(path);
        let is_in_the_way = |dir: VirtualPath| {
            sides.agreed_at(&dir).tree.kind().is_some_and(|it| it != NodeKind::Dir)
        };
        let mut moves = BTreeMap::new();
        for (path, task) in tasks.iter().filter(|(_, task)| task.now.node.is_none()) {
            if task.wanted.content().is_some()
                && let Some(from) =
                    self.touched.get(path).and_then(stamp).and_then(|it| gone.remove(&it))
                && mount_of(&from) == mount_of(path)
                && !path.ancestors().any(is_in_the_way)
            {
                moves.insert(path.clone(), from);
            }
        }
        moves
    }

    /// Reads each file that may have been rewritten, and leaves the tree's where it is the same.
    pub(super) async fn compare_content(&mut self, sides: &Sides) -> Result<()> {
        let rewritten =
            self.plan.tasks.iter().filter(|(_, task)| task.now.state.content().is_some());
        let requests = Vec::from_iter(rewritten.filter_map(|(path, task)| task.request(path)));
        let mut fetcher = Fetcher::new(&self.source, &requests);
        let mut held = 0;
        while let Some(batch) = fetcher.next().await {
            for (file, content) in batch {
                // What cannot be read now is told of when it is to be stored.
                let (Ok(content), Some(task)) = (content, self.plan.tasks.get_mut(&file.to)) else {
                    continue;
                };
                let id = self.source.given(&file.to).map(|given| given.id);
                if id.is_some() && id.as_ref() == sides.agreed_at(&file.to).copy.state.content() {
                    task.origin = Origin::Here;
                } else if let Content::Bytes(bytes) = content {
                    match sides.indexes.for_tree(&file.to, &bytes) {
                        Some(index) => task.origin = Origin::Held(index),
                        None if held + bytes.len() > HELD_BYTES => {}
                        None => {
                            held += bytes.len();
                            task.origin = Origin::Held(bytes);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
