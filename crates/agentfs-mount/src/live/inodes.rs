//! The inodes that the kernel knows, and their names.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    sync::{Arc, Mutex, Weak},
    time::SystemTime,
};

use agentfs_core::{Node, NodeKind, VirtualPath};

use crate::by_path::buffer::Buffer;

pub(crate) type Ino = u64;
pub(crate) type SharedBuffer = Arc<Mutex<Buffer>>;

pub(crate) const ROOT: Ino = 1;
/// A real file keeps its own number, so that git's index stays good. The rest count up from here.
const FIRST_MADE_UP: Ino = 1 << 48;

pub(crate) struct Inode {
    /// As it was last described.
    pub(crate) node: Node,
    /// Each is a parent and a name in it. The last was used last. One that has been deleted has none.
    names: Vec<(Ino, String)>,
    children: HashMap<String, Ino>,
    /// How often the kernel has been told of it, and has not yet forgotten.
    lookups: u64,
    /// Whether a program has linked it through the mount. Otherwise each name has an inode to itself:
    /// a write parts the name from the file, and the kernel does not say which name it is for.
    is_linked: bool,
    /// What its open handles share, if it is held whole.
    pub(crate) buffer: Weak<Mutex<Buffer>>,
    /// Its open handles, if it is real.
    pub(crate) files: Vec<Weak<File>>,
    /// Its size and times when the kernel last began to cache its content.
    pub(crate) cached: Option<(u64, SystemTime, SystemTime)>,
}

pub(crate) struct Inodes {
    all: HashMap<Ino, Inode>,
    by_host_id: HashMap<(u64, u64), Ino>,
    next_made_up: Ino,
}

impl Inode {
    fn new(node: Node) -> Self {
        Self {
            node,
            names: Vec::new(),
            children: HashMap::new(),
            lookups: 0,
            is_linked: false,
            buffer: Weak::new(),
            files: Vec::new(),
            cached: None,
        }
    }

    /// Whether `node`, found under one of its names, is still the same file. One that is held whole
    /// is replaced on its disk each time that it is saved. A draft replaces a directory with its own
    /// copy, while programs are in it.
    pub(crate) fn is(&self, node: &Node) -> bool {
        let may_be_replaced = node.kind == NodeKind::Dir || self.buffer.strong_count() > 0;
        self.node.kind == node.kind && (self.node.host_id == node.host_id || may_be_replaced)
    }
}

impl Inodes {
    pub(crate) fn new() -> Self {
        let root = Inode::new(Node::new(NodeKind::Dir, 0o755, SystemTime::now()));
        Self {
            all: HashMap::from([(ROOT, root)]),
            by_host_id: HashMap::new(),
            next_made_up: FIRST_MADE_UP,
        }
    }

    pub(crate) fn get(&mut self, ino: Ino) -> Option<&mut Inode> {
        self.all.get_mut(&ino)
    }

    pub(crate) fn child(&self, parent: Ino, name: &str) -> Option<Ino> {
        self.all.get(&parent)?.children.get(name).copied()
    }

    /// The names in `dir` of the files that are held whole.
    pub(crate) fn held_children(&self, dir: Ino) -> HashSet<String> {
        let is_held = |ino| self.all.get(ino).is_some_and(|it| it.buffer.strong_count() > 0);
        let children = self.all.get(&dir).into_iter().flat_map(|dir| &dir.children);
        children.filter(|(_, ino)| is_held(ino)).map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn parent(&self, ino: Ino) -> Option<Ino> {
        Some(self.all.get(&ino)?.names.last()?.0)
    }

    /// It is `None` for what has been deleted.
    pub(crate) fn path(&self, mut ino: Ino) -> Option<VirtualPath> {
        let mut names = Vec::new();
        // Another program's renames could have left a ring, and no path is this deep.
        while ino != ROOT && names.len() < VirtualPath::MAX_BYTES {
            let (parent, name) = self.all.get(&ino)?.names.last()?;
            names.push(&name[..]);
            ino = *parent;
        }
        names.reverse();
        VirtualPath::root().join(&names.join("/")).ok()
    }

    /// One for each of its names.
    pub(crate) fn paths(&self, ino: Ino) -> Vec<VirtualPath> {
        let names = self.all.get(&ino).into_iter().flat_map(|inode| &inode.names);
        names.filter_map(|(parent, name)| self.path(*parent)?.join(name).ok()).collect()
    }

    /// Counts one more lookup of `node` under this name, and gives its number.
    pub(crate) fn enter(&mut self, parent: Ino, name: &str, node: Node) -> Ino {
        let is_it = |ino: &Ino| self.all.get(ino).is_some_and(|inode| inode.is(&node));
        let by_name = self.child(parent, name).filter(is_it);
        // A disk uses a number again once its file is gone, so only a file with several names is
        // known by that.
        let is_hard_linked = node.kind != NodeKind::Dir && node.links > 1;
        let twin = match node.host_id {
            Some(id) if is_hard_linked => self.by_host_id.get(&id).copied(),
            _ => None,
        };
        let is_linked = |ino: &Ino| self.all.get(ino).is_some_and(|inode| inode.is_linked);
        let twin = twin.filter(is_it).filter(is_linked).filter(|ino| self.parent(*ino).is_some());
        let ino = by_name.or(twin).unwrap_or_else(|| self.free_number(&node));

        self.update(ino, node);
        if let Some(inode) = self.all.get_mut(&ino) {
            inode.lookups += 1;
        }
        self.name(ino, parent, name);
        ino
    }

    /// Lets further names of `node` share `ino`, if that is the same file.
    pub(crate) fn note_linked(&mut self, ino: Ino, node: &Node) {
        if let Some(inode) = self.all.get_mut(&ino).filter(|inode| inode.is(node)) {
            inode.is_linked = true;
            self.by_host_id.extend(node.host_id.map(|id| (id, ino)));
        }
    }

    pub(crate) fn update(&mut self, ino: Ino, node: Node) {
        let inode = self.all.entry(ino).or_insert_with(|| Inode::new(node.clone()));
        let old_id = std::mem::replace(&mut inode.node, node).host_id;
        let new_id = inode.node.host_id;
        if old_id != new_id {
            self.forget_host_id(ino, old_id);
        }
        if let Some(id) = new_id {
            self.by_host_id.insert(id, ino);
        }
    }

    fn forget_host_id(&mut self, ino: Ino, id: Option<(u64, u64)>) {
        if let Some(id) = id.filter(|id| self.by_host_id.get(id) == Some(&ino)) {
            self.by_host_id.remove(&id);
        }
    }

    fn free_number(&mut self, node: &Node) -> Ino {
        if let Some((_, own)) = node.host_id
            && (ROOT + 1..FIRST_MADE_UP).contains(&own)
            && !self.all.contains_key(&own)
        {
            return own;
        }
        self.next_made_up += 1;
        self.next_made_up
    }

    fn name(&mut self, ino: Ino, parent: Ino, name: &str) {
        let is_last = |inode: &Inode| {
            inode.names.last().is_some_and(|last| last.0 == parent && last.1 == name)
        };
        if self.all.get(&ino).is_some_and(is_last) {
            return;
        }
        self.unname(parent, name);
        if let Some(dir) = self.all.get_mut(&parent) {
            dir.children.insert(name.to_owned(), ino);
        }
        if let Some(inode) = self.all.get_mut(&ino) {
            inode.names.push((parent, name.to_owned()));
        }
    }

    pub(crate) fn unname(&mut self, parent: Ino, name: &str) -> Option<Ino> {
        let ino = self.all.get_mut(&parent)?.children.remove(name)?;
        self.all.get_mut(&ino)?.names.retain(|it| it.0 != parent || it.1 != name);
        Some(ino)
    }

    pub(crate) fn rename(&mut self, from: (Ino, &str), to: (Ino, &str)) {
        self.unname(to.0, to.1);
        if let Some(ino) = self.unname(from.0, from.1) {
            self.name(ino, to.0, to.1);
        }
    }

    pub(crate) fn forget(&mut self, ino: Ino, lookups: u64) {
        if ino == ROOT {
            return;
        }
        let Some(inode) = self.all.get_mut(&ino) else { return };
        inode.lookups = inode.lookups.saturating_sub(lookups);
        if inode.lookups > 0 {
            return;
        }
        let mut names = inode.names.clone();
        names.extend(inode.children.keys().map(|name| (ino, name.clone())));
        for (parent, name) in names {
            self.unname(parent, &name);
        }
        let id = self.all.remove(&ino).and_then(|inode| inode.node.host_id);
        self.forget_host_id(ino, id);
    }
}
