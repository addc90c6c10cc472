//! Listing a directory, with each child's attributes, over several requests.

use std::{
    sync::atomic::Ordering,
    time::{Instant, SystemTime},
};

use agentfs_core::{Node, NodeKind};
use fuser::Errno;

use super::{Files, Handle};
use crate::by_path::failure::Answer;
use crate::{
    live::{freshness::FRESH_FOR, inodes::Ino},
    lock,
};

/// A directory's children, as they were when its listing began.
#[derive(Default)]
pub(crate) struct Listed {
    /// One with no node must be asked about by itself.
    children: Vec<(String, Option<Node>)>,
    /// When that was, and how many changes the mount had been asked for.
    at: Option<(Instant, u64)>,
}

impl Files {
    fn children(&self, dir: Ino, thread: u32) -> Answer<Vec<(String, Option<Node>)>> {
        let _paths = self.hold_paths();
        let path = self.inodes().path(dir).ok_or(Errno::ENOENT)?;
        // What the store says of a file that is open may be about to change.
        let held = self.inodes().held_children(dir);
        let mut children = self.tree.list(&path)?;
        for (_, node) in children.iter_mut().filter(|(name, _)| held.contains(name)) {
            *node = None;
        }
        for name in self.tree.loaders.names_in(thread, &path) {
            if children.iter().all(|(listed, _)| *listed != name) {
                children.push((name, None));
            }
        }
        Ok(children)
    }

    /// Offers the entries from place `offset` on, each with the place after it, until `is_full`
    /// turns one down. The places 0 and 1 are `.` and `..`.
    pub(crate) fn list(
        &self,
        dir: Ino,
        thread: u32,
        handle: u64,
        offset: u64,
        mut is_full: impl FnMut(u64, &str, Ino, &Node) -> bool,
    ) -> Answer<()> {
        let Handle::Dir(listed) = &*self.handle(handle)? else { return Err(Errno::ENOTDIR) };
        let mut listed = lock(listed);
        let changes = self.changes.load(Ordering::SeqCst);
        if offset == 0 || listed.at.is_none() {
            *listed = Listed {
                at: Some((Instant::now(), changes)),
                children: self.children(dir, thread)?,
            };
        }
        let parent = self.inodes().parent(dir).unwrap_or(dir);
        let any_dir = Node::new(NodeKind::Dir, 0o755, SystemTime::UNIX_EPOCH);
        for (next, name, ino) in [(1, ".", dir), (2, "..", parent)] {
            if next > offset && is_full(next, name, ino, &any_dir) {
                return Ok(());
            }
        }
        let is_current = offset == 0
            || listed.at.is_some_and(|(time, then)| then == changes && time.elapsed() < FRESH_FOR);
        let rest = listed.children.iter().zip(3..).skip(offset.saturating_sub(2) as usize);
        for ((name, node), next) in rest {
            let (ino, node) = match node {
                Some(node) if is_current => self.enter(dir, name, node.clone()),
                _ => match self.lookup(dir, name) {
                    Err(Errno::ENOENT | Errno::EACCES) => continue,
                    found => found?,
                },
            };
            if is_full(next, name, ino, &node) {
                self.inodes().forget(ino, 1);
                break;
            }
        }
        Ok(())
    }
}
