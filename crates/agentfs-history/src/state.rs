//! What is at a path, in enough detail to tell a change and to take it back. It is part of both
//! stored formats.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use agentfs_core::Node;
use agentfs_kit::micros;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

/// A larger file is neither hashed nor kept.
pub(crate) const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum State {
    /// Also a directory in a store, which is only the start of its files' paths.
    Absent,
    File {
        id: ContentId,
        /// A store has none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mode: Option<u32>,
    },
    Dir {
        mode: u32,
    },
    Link {
        target: Target,
    },
    /// A pipe, a socket or a device.
    Special,
}

impl State {
    /// Whether the two cannot be told apart. A file with no mode may have any.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { id, mode }, Self::File { id: other_id, mode: other_mode }) => {
                id == other_id && (mode == other_mode || mode.is_none() || other_mode.is_none())
            }
            _ => self == other,
        }
    }

    pub(crate) fn is_absent(&self) -> bool {
        *self == Self::Absent
    }

    pub(crate) fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. })
    }

    pub(crate) fn content(&self) -> Option<&ContentId> {
        match self {
            Self::File { id, .. } => Some(id),
            _ => None,
        }
    }
}

/// The bits that can be put back. A backend never sets the set-id ones.
pub(crate) fn mode_of(node: &Node) -> u32 {
    node.mode & 0o1777
}

/// Names a file's content: its hash, or else its size and time.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ContentId(String);

impl ContentId {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// Names a file that is too large to read, or may not be read, by its size and time. A move
    /// changes neither.
    pub(crate) fn unread(node: &Node) -> Self {
        Self(format!("{}@{}", node.size, micros::from_time(node.modified)))
    }

    pub(crate) fn hash(&self) -> Option<&str> {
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
pub(crate) struct Target(String);

impl Target {
    pub(crate) fn new(path: &Path) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        Self(percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string())
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        percent_decode_str(&self.0).collect()
    }

    pub(crate) fn path(&self) -> PathBuf {
        OsString::from_vec(self.bytes()).into()
    }
}
