//! What a real directory has beyond files and their bytes: modes, links, empty directories and open
//! files. A mount needs these, and the tools do not.

use std::{fmt, fs::File, path::PathBuf, time::SystemTime};

use async_trait::async_trait;
use derive_setters::Setters;

use crate::{CallContext, Entry, Filter, Result, Version, VirtualPath};

/// Acts on the real files of a backend, as system calls do (rules F1 to F3).
///
/// It is one method, so that a wrapper can hold every action to its policy by asking only whether
/// it [reads](Action::reads) or [writes](Action::writes). No action follows a path's last link,
/// unless it says so.
#[async_trait]
pub trait Nodes: fmt::Debug + Send + Sync {
    /// Gives `None`, and changes nothing, where the action is allowed but there are no real files
    /// to take it on. The caller then makes do with the backend's other methods.
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>>;
}

/// What to do at a path.
#[derive(Debug, Clone)]
pub enum Action {
    /// Gives [`Outcome::Node`].
    Describe,
    /// Gives [`Outcome::Children`].
    List,
    /// Gives [`Outcome::Children`] for all that is beneath a store's directory, each by its path
    /// from there. It may stop once it has more than this many. A disk gives `None`.
    ListAll(usize),
    /// Gives [`Outcome::Target`].
    ReadLink,
    /// Follows the links on the way, and gives [`Outcome::Path`]. Nothing need be there.
    Resolve {
        /// Whether a link at the path itself is followed too.
        follow_last: bool,
    },
    /// Asks whether programs may read the real file or directory by themselves, with no call for
    /// each file. Gives [`Outcome::Exposed`]. A wrapper that must see or change content gives `None`.
    Expose,
    /// Comes before each write to a file that is open, which no wrapper would otherwise see.
    WillWrite,
    /// Gives [`Outcome::Opened`].
    Open(Opening),
    /// Makes a directory with this mode, and gives [`Outcome::Node`].
    MakeDir(u32),
    /// Makes a symbolic link to this target, and gives [`Outcome::Node`].
    MakeLink(PathBuf),
    /// Makes a pipe or a socket with this mode, and gives [`Outcome::Node`].
    MakeSpecial(NodeKind, u32),
    /// Makes a hard link to this file, and gives [`Outcome::Node`].
    HardLink(VirtualPath),
    /// Sets what is given, and gives [`Outcome::Node`].
    Change(NodeChange),
    /// Removes anything but a directory.
    Remove,
    /// Removes a directory that is empty.
    RemoveDir,
}

impl Action {
    /// Whether it gives a file's content. Names are not content.
    pub fn reads(&self) -> bool {
        matches!(self, Self::Expose | Self::Open(Opening { read: true, .. }))
    }

    /// Whether it changes anything, or opens the way to.
    pub fn writes(&self) -> bool {
        match self {
            Self::Describe | Self::List | Self::ListAll(_) => false,
            Self::ReadLink | Self::Resolve { .. } | Self::Expose => false,
            Self::Open(opening) => opening.write || opening.create.is_some(),
            _ => true,
        }
    }

    /// Whether it makes something new, and so fails if anything is at its path.
    pub fn creates(&self) -> bool {
        match self {
            Self::Open(opening) => opening.create.is_some(),
            Self::MakeDir(_) | Self::MakeLink(_) | Self::MakeSpecial(..) | Self::HardLink(_) => {
                true
            }
            _ => false,
        }
    }

    /// A word for it, for logs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Describe | Self::ReadLink | Self::Resolve { .. } => "stat",
            Self::WillWrite => "write",
            Self::List | Self::ListAll(_) => "ls",
            Self::Open(_) if self.writes() => "write",
            Self::Open(_) | Self::Expose => "read",
            Self::MakeDir(_) => "make_dir",
            Self::MakeLink(_) | Self::HardLink(_) => "link",
            Self::MakeSpecial(..) => "make_special",
            Self::Change(_) => "change",
            Self::Remove | Self::RemoveDir => "delete",
        }
    }
}

/// How a file is opened.
#[derive(Debug, Clone, Copy, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Opening {
    /// For reading.
    pub read: bool,
    /// For writing.
    pub write: bool,
    /// Each write goes to the end.
    pub append: bool,
    /// It is made, with this mode, and must not be there yet.
    pub create: Option<u32>,
}

/// The attributes to set.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct NodeChange {
    /// The permission bits.
    pub mode: Option<u32>,
    /// When it was last read.
    pub accessed: Option<SystemTime>,
    /// When it last changed.
    pub modified: Option<SystemTime>,
}

/// What an [`Action`] gives.
#[derive(Debug)]
pub enum Outcome {
    /// Nothing more than that it is done.
    Done,
    /// What is at the path now.
    Node(Node),
    /// What a directory holds.
    Children {
        /// By name, in no order. One with no node must be asked about by itself.
        children: Vec<(String, Option<Node>)>,
        /// How many were left out, since no path can spell their names.
        unnameable: usize,
    },
    /// Where a link leads.
    Target(PathBuf),
    /// The path with no links in it.
    Path(VirtualPath),
    /// An open file.
    Opened(File, Node),
    /// Programs may be given the real thing.
    Exposed {
        /// What is readable whatever its content, by its path from the disk's own root. Anything
        /// else must be asked about by itself.
        plain: Filter,
        /// A wrapper wants a call for each file that is read, though it refuses none.
        hears_reads: bool,
    },
}

impl Outcome {
    /// The node, if that is what it is.
    pub fn into_node(self) -> Option<Node> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

/// Anything that a directory can hold.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// What it is.
    pub kind: NodeKind,
    /// Its permission bits.
    pub mode: u32,
    /// Its size in bytes.
    pub size: u64,
    /// How many names it has.
    pub links: u64,
    /// Its device and inode, if it is real.
    pub host_id: Option<(u64, u64)>,
    /// Its version, where that comes at no cost, as in a store.
    pub version: Option<Version>,
    /// Nothing is kept but a file's bytes. So its mode is only the default, and a directory is there
    /// only because of what it holds.
    pub is_implied: bool,
    /// When it was last read.
    pub accessed: SystemTime,
    /// When its content last changed.
    pub modified: SystemTime,
    /// When anything about it last changed.
    pub changed: SystemTime,
}

impl Node {
    /// An empty one, with one name, that is not real.
    pub fn new(kind: NodeKind, mode: u32, time: SystemTime) -> Self {
        Self {
            kind,
            mode,
            size: 0,
            links: 1,
            host_id: None,
            version: None,
            is_implied: false,
            accessed: time,
            modified: time,
            changed: time,
        }
    }
}

impl From<&Entry> for Node {
    fn from(entry: &Entry) -> Self {
        let (kind, mode) =
            if entry.is_dir { (NodeKind::Dir, 0o755) } else { (NodeKind::File, 0o644) };
        let node = Self::new(kind, mode, entry.modified.unwrap_or(SystemTime::UNIX_EPOCH));
        Self { size: entry.size, version: entry.version.clone(), is_implied: true, ..node }
    }
}

/// The kinds of [`Node`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    /// A regular file.
    File,
    /// A directory.
    Dir,
    /// A symbolic link.
    Link,
    /// A named pipe.
    Pipe,
    /// A socket.
    Socket,
    /// A device.
    Device,
}
