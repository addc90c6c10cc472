//! Remembering which content the agent knows already, since it has made it.
//!
//! It goes by content and not by path. A `.env` that the agent copies from the example is its own,
//! until the user puts a real key in it.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::Mutex,
};

use crate::lock;

/// It is the process's and not one wrapper's, since a factory makes a wrapper for each call.
static IN_MEMORY: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[derive(Debug)]
pub(crate) enum Ledger {
    InMemory,
    /// A directory with an empty file for each entry.
    In(PathBuf),
}

/// One content, under one name, anywhere in one project.
pub(super) struct Entry(String);

impl Entry {
    pub(super) fn new(project: &Path, name: &str, bytes: &[u8]) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(project.as_os_str().as_encoded_bytes()).update(b"\0");
        hasher.update(name.as_bytes()).update(b"\0").update(bytes);
        Self(hasher.finalize().to_hex().to_string())
    }
}

impl Ledger {
    pub(super) fn has(&self, Entry(hash): &Entry) -> bool {
        lock(&IN_MEMORY).contains(hash) || matches!(self, Self::In(dir) if dir.join(hash).exists())
    }

    pub(super) fn add(&self, Entry(hash): Entry) {
        if let Self::In(dir) = self {
            match create(dir, &hash) {
                Ok(()) => return,
                Err(error) => tracing::warn!(
                    "{} cannot be written: {error}. A later run will take the agent's file for a secret",
                    dir.display()
                ),
            }
        }
        lock(&IN_MEMORY).insert(hash);
    }
}

fn create(dir: &Path, name: &str) -> io::Result<()> {
    agentfs_kit::private::create_dir(dir)?;
    agentfs_kit::private::file_options().write(true).create(true).open(dir.join(name)).map(drop)
}
