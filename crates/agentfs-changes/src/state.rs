//! What is at a path, in enough detail to tell a change and to take it back. Journals and drafts
//! store it as it is here.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use agentfs_core::{Node, VirtualPath};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

/// A larger file is not hashed.
pub const MAX_FILE_BYTES: u64 = 64 << 20;

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum State {
    /// Nothing, or a directory that is there only because of what it holds.
    Absent,
    /// A regular file.
    File {
        /// Its content.
        id: ContentId,
        /// Its permission bits, if they are known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mode: Option<u32>,
    },
    /// A directory.
    Dir {
        /// Its permission bits.
        mode: u32,
    },
    /// A symbolic link.
    Link {
        /// Where it leads.
        target: Target,
    },
    /// A pipe, a socket or a device.
    Special,
}

impl State {
    /// Whether the two cannot be told apart. A file with no mode may have any.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { id, mode }, Self::File { id: other_id, mode: other_mode }) => {
                id == other_id && (mode == other_mode || mode.is_none() || other_mode.is_none())
            }
            _ => self == other,
        }
    }

    /// Whether it is [`Absent`](Self::Absent).
    pub fn is_absent(&self) -> bool {
        *self == Self::Absent
    }

    /// Whether it is a [`Dir`](Self::Dir).
    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. })
    }

    /// A file's content.
    pub fn content(&self) -> Option<&ContentId> {
        match self {
            Self::File { id, .. } => Some(id),
            _ => None,
        }
    }

    /// The permission bits of a file or a directory.
    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. } => *mode,
            Self::Dir { mode } => Some(*mode),
            _ => None,
        }
    }
}

/// What became of one path. A list of them, in the order of their paths, is a change set.
#[derive(Debug, Clone)]
pub struct Change {
    /// The path.
    pub path: VirtualPath,
    /// What was there.
    pub before: State,
    /// What is there afterwards.
    pub after: State,
}

impl Change {
    /// Whether the path ends up other than it began.
    pub fn differs(&self) -> bool {
        !self.before.is(&self.after)
    }

    /// Whether either side is a directory.
    pub fn involves_dir(&self) -> bool {
        self.before.is_dir() || self.after.is_dir()
    }

    /// The change that takes this one back.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { path: self.path, before: self.after, after: self.before }
    }

    /// Whether a kill could have left `now`, on the way from one side to the other.
    pub fn passes_through(&self, now: &State) -> bool {
        let is_replaced = std::mem::discriminant(&self.before)
            != std::mem::discriminant(&self.after)
            || matches!(self.before, State::Link { .. });
        match now {
            State::Absent => is_replaced,
            State::Dir { .. } => self.involves_dir(),
            State::File { id, .. } => self.after.content() == Some(id),
            State::Link { .. } | State::Special => false,
        }
    }

    /// Whether a kill has come between a file's content and a mode that it gets before or after.
    pub(crate) fn is_half_made(&self, now: &State) -> bool {
        let Self { before, after, .. } = self;
        if after.content().is_none() || after.content() == before.content() {
            return false;
        }
        let interim = before.mode().and_then(|old| interim_mode(old, after.mode()));
        now.content() == after.content()
            || now.content() == before.content() && interim.is_some() && now.mode() == interim
    }
}

/// Whether only its owner may read a file with this mode.
pub(crate) fn is_private(mode: Option<u32>) -> bool {
    mode.is_some_and(|mode| mode & 0o044 == 0)
}

/// The mode that a real file needs before an upload replaces it, unless `old` will do. An upload
/// refuses a file that is read-only, and would show private content under the old mode.
pub(crate) fn interim_mode(old: u32, wanted: Option<u32>) -> Option<u32> {
    let narrowed = if is_private(wanted) { old & !0o044 } else { old };
    Some(narrowed | 0o200).filter(|interim| *interim != old)
}

/// Names a file's content: its hash, or else its size and time.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentId(String);

impl ContentId {
    /// Names these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// Names a file that has not been read, by its size and time. A move changes neither.
    pub fn unread(node: &Node) -> Self {
        Self(match node.modified.duration_since(UNIX_EPOCH) {
            Ok(after) => format!("{}@{}", node.size, after.as_micros()),
            Err(before) => format!("{}@-{}", node.size, before.duration().as_micros()),
        })
    }

    /// Stands for content that nobody needs to compare.
    pub fn unknown() -> Self {
        Self(String::new())
    }

    /// The hash, in hexadecimal, if that is what it is.
    pub fn hash(&self) -> Option<&str> {
        let is_hash = self.0.len() == 64 && self.0.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_hash { Some(self.0.as_str()) } else { None }
    }
}

impl From<blake3::Hash> for ContentId {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.to_string())
    }
}

/// Where a link leads. That may be any bytes, so it is percent-encoded.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target(String);

impl Target {
    /// The target `path`.
    pub fn new(path: &Path) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        Self(percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string())
    }

    /// Its bytes.
    pub fn bytes(&self) -> Vec<u8> {
        percent_decode_str(&self.0).collect()
    }

    /// It as a path.
    pub fn path(&self) -> PathBuf {
        OsString::from_vec(self.bytes()).into()
    }
}
