//! Remembering contents by their hashes: a secret or a ref that the agent wrote, or a setting that
//! the user had.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

/// It is the process's and not one wrapper's, since a factory makes a wrapper for each call.
static IN_MEMORY: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[derive(Debug)]
pub(crate) enum Ledger {
    InMemory,
    /// A directory with an empty file for each entry.
    In(PathBuf),
}

/// One content, under one name, anywhere in one project.
pub(crate) struct Entry(String);

impl Entry {
    pub(crate) fn new(project: &Path, name: &str, bytes: &[u8]) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(project.as_os_str().as_encoded_bytes()).update(b"\0");
        hasher.update(name.as_bytes()).update(b"\0").update(bytes);
        Self(hasher.finalize().to_hex().to_string())
    }
}

impl Ledger {
    pub(crate) fn has(&self, Entry(hash): &Entry) -> bool {
        IN_MEMORY.lock().contains(hash) || matches!(self, Self::In(dir) if dir.join(hash).exists())
    }

    pub(crate) fn add(&self, Entry(hash): Entry) {
        if let Self::In(dir) = self {
            match create(dir, &hash) {
                Ok(()) => return,
                Err(error) => tracing::warn!(
                    "{} cannot be written: {error}. A later run will not know which files the agent made",
                    dir.display()
                ),
            }
        }
        IN_MEMORY.lock().insert(hash);
    }
}

fn create(dir: &Path, name: &str) -> io::Result<()> {
    agentfs_kit::private::create_dir(dir)?;
    agentfs_kit::private::file_options().write(true).create(true).open(dir.join(name)).map(drop)
}
