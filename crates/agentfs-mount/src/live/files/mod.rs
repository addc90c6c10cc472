//! What the kernel asks of names and attributes, by inode.

mod databases;
mod list;
mod open;

use std::{
    collections::HashMap,
    io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, Weak, atomic::AtomicU64},
};

use agentfs_core::{Action, Node, NodeChange, VirtualPath};
use fuser::Errno;

use super::{
    freshness::Freshness,
    inodes::{Ino, Inodes, ROOT, SharedBuffer},
    locks::Locks,
};
use crate::by_path::{buffer::SaveState, failure::Answer, tree::Tree};
use crate::lock;
pub(crate) use open::{Handle, Opened};

pub(crate) struct Files {
    pub(crate) tree: Tree,
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) locks: Locks,
    inodes: Mutex<Inodes>,
    handles: Mutex<HashMap<u64, Arc<Handle>>>,
    next_handle: AtomicU64,
    /// How many changes have been made. A listing's attributes are good until the next.
    pub(crate) changes: AtomicU64,
    /// A rename holds it alone, so that no other request works on a path that has just changed.
    paths: RwLock<()>,
    max_file_bytes: u64,
}

impl Files {
    pub(crate) fn new(tree: Tree, max_file_bytes: u64) -> io::Result<Self> {
        let freshness = Arc::<Freshness>::default();
        Ok(Self {
            tree,
            locks: Locks::start(freshness.clone())?,
            freshness,
            inodes: Mutex::new(Inodes::new()),
            handles: Mutex::default(),
            next_handle: AtomicU64::new(0),
            changes: AtomicU64::new(0),
            paths: RwLock::default(),
            max_file_bytes,
        })
    }

    pub(crate) fn inodes(&self) -> MutexGuard<'_, Inodes> {
        lock(&self.inodes)
    }

    /// Keeps renames out for as long as the guard lives.
    pub(crate) fn hold_paths(&self) -> RwLockReadGuard<'_, ()> {
        self.paths.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// With `ESTALE`, the kernel looks the path up afresh.
    fn path(&self, ino: Ino) -> Answer<VirtualPath> {
        self.inodes().path(ino).ok_or(Errno::ESTALE)
    }

    fn path_in(&self, parent: Ino, name: &str) -> Answer<VirtualPath> {
        let dir = self.inodes().path(parent).ok_or(Errno::ENOENT)?;
        dir.join(name).map_err(|_| Errno::ENAMETOOLONG)
    }

    fn buffer(&self, ino: Ino) -> Option<SharedBuffer> {
        self.inodes().get(ino)?.buffer.upgrade()
    }

    /// A file that is open shows as its programs have it, and not as it was last saved.
    fn as_held(&self, ino: Ino, mut node: Node) -> Node {
        if let Some(buffer) = self.buffer(ino) {
            let buffer = lock(&buffer);
            node.size = buffer.size;
            if buffer.state != SaveState::Saved {
                node.modified = buffer.modified;
                node.changed = buffer.modified;
            }
        }
        node
    }

    fn buffer_in(&self, parent: Ino, name: &str) -> Option<SharedBuffer> {
        let ino = self.inodes().child(parent, name)?;
        self.buffer(ino)
    }

    /// A directory in a store has no time of its own, and Python's imports go by it.
    fn touch(&self, dir: Ino, may_be_empty: bool) {
        let is_real = self.inodes().get(dir).is_some_and(|it| it.node.host_id.is_some());
        if !is_real && let Ok(path) = self.path(dir) {
            self.tree.stored.touch_dir(&path, may_be_empty);
        }
    }

    fn enter(&self, parent: Ino, name: &str, node: Node) -> (Ino, Node) {
        let ino = self.inodes().enter(parent, name, node.clone());
        (ino, self.as_held(ino, node))
    }

    pub(crate) fn lookup(&self, parent: Ino, name: &str) -> Answer<(Ino, Node)> {
        let _paths = self.hold_paths();
        // A file is saved some time after its last close. Holding its buffer keeps an answer from
        // before the save from being the last word.
        let _held = self.buffer_in(parent, name);
        let node = self.tree.describe_or_stand_in(&self.path_in(parent, name)?)?;
        Ok(self.enter(parent, name, node))
    }

    pub(crate) fn describe(&self, ino: Ino) -> Answer<Node> {
        let _paths = self.hold_paths();
        let _held = self.buffer(ino);
        let node = match self.path(ino).and_then(|path| self.tree.describe_or_stand_in(&path)) {
            Ok(node) if ino == ROOT || self.inodes().get(ino).is_some_and(|it| it.is(&node)) => {
                node
            }
            Ok(_) | Err(Errno::ENOENT | Errno::ESTALE) => return self.describe_nameless(ino),
            Err(errno) => return Err(errno),
        };
        self.inodes().update(ino, node.clone());
        self.follow_the_store(ino, &node);
        Ok(self.as_held(ino, node))
    }

    /// A file that has been deleted or replaced is still there for whoever has it open.
    fn describe_nameless(&self, ino: Ino) -> Answer<Node> {
        let (mut node, file, is_deleted) = {
            let mut inodes = self.inodes();
            let is_deleted = inodes.parent(ino).is_none();
            let inode = inodes.get(ino).ok_or(Errno::ESTALE)?;
            (inode.node.clone(), inode.files.iter().find_map(Weak::upgrade), is_deleted)
        };
        node.links = 0;
        if let Some(buffer) = self.buffer(ino) {
            node.size = lock(&buffer).size;
        } else if let Some(file) = file {
            let now = file.metadata()?;
            node.size = now.len();
            node.links = now.nlink();
            node.modified = now.modified()?;
        } else if !is_deleted {
            return Err(Errno::ESTALE);
        }
        Ok(node)
    }

    pub(crate) fn change(&self, ino: Ino, change: NodeChange) -> Answer<()> {
        let _paths = self.hold_paths();
        if let Some(buffer) = self.buffer(ino)
            && let Some(time) = change.modified
        {
            lock(&buffer).modified = time;
        }
        let Ok(path) = self.path(ino) else {
            let mut inodes = self.inodes();
            let node = &mut inodes.get(ino).ok_or(Errno::ESTALE)?.node;
            node.mode = change.mode.unwrap_or(node.mode);
            return Ok(());
        };
        self.keeping_base(ino, &path, || self.tree.change(&path, change).map(drop))
    }

    pub(crate) fn read_link(&self, ino: Ino) -> Answer<PathBuf> {
        let _paths = self.hold_paths();
        self.tree.read_link(&self.path(ino)?)
    }

    pub(crate) fn make(&self, parent: Ino, name: &str, action: Action) -> Answer<(Ino, Node)> {
        let _paths = self.hold_paths();
        let node = self.tree.make(&self.path_in(parent, name)?, action)?;
        self.touch(parent, false);
        Ok(self.enter(parent, name, node))
    }

    pub(crate) fn hard_link(&self, ino: Ino, parent: Ino, name: &str) -> Answer<(Ino, Node)> {
        let _paths = self.hold_paths();
        let node =
            self.tree.make(&self.path_in(parent, name)?, Action::HardLink(self.path(ino)?))?;
        self.inodes().note_linked(ino, &node);
        let (new, node) = self.enter(parent, name, node);
        self.inodes().note_linked(new, &node);
        Ok((new, node))
    }

    pub(crate) fn remove(&self, parent: Ino, name: &str, is_dir: bool) -> Answer<()> {
        let _paths = self.hold_paths();
        let path = self.path_in(parent, name)?;
        if self.is_beside_held_database(parent, &path) {
            self.check_not_in_use(&path)?;
        }
        // A save that is under way must end first, and one that is waiting must find no name.
        let buffer = self.buffer_in(parent, name);
        let _no_saves = buffer.as_ref().map(|buffer| lock(buffer));
        if is_dir {
            self.tree.remove_dir(&path)?;
        } else {
            self.tree.remove(&path)?;
        }
        self.inodes().unname(parent, name);
        self.touch(parent, true);
        Ok(())
    }

    pub(crate) fn rename(
        &self,
        from: (Ino, &str),
        to: (Ino, &str),
        may_replace: bool,
    ) -> Answer<()> {
        let _paths = self.paths.write().unwrap_or_else(PoisonError::into_inner);
        let source = self.path_in(from.0, from.1)?;
        let destination = self.path_in(to.0, to.1)?;
        let mut held = Vec::new();
        for (ino, buffer) in self.held_under(&source) {
            self.save(ino, &buffer)?;
            // One that another writer has got ahead of must stay behind.
            if self.is_current(&self.path(ino)?, &buffer)? {
                held.push((ino, buffer));
            }
        }
        self.tree.rename(&source, &destination, may_replace)?;
        self.tree.stored.forget_unsaved(&destination);
        self.inodes().rename(from, to);
        self.touch(from.0, from.0 != to.0);
        self.touch(to.0, false);
        // A move gives a file a new version.
        for (ino, buffer) in held {
            lock(&buffer).base = self.tree.stored.version(&self.path(ino)?)?;
        }
        Ok(())
    }
}
