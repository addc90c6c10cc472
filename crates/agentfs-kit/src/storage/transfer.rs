//! A request to move or copy many files at once.

use std::{collections::BTreeSet, time::SystemTime};

use agentfs_core::{Entry, Error, Precondition, Version, VirtualPath};

/// A request to move or copy a file or a tree, as one atomic step.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Transfer {
    /// The file or directory.
    pub source: Entry,
    /// Its new path, which is not inside it and does not hold it.
    pub destination: VirtualPath,
    /// The files to carry. One that has gone since it was listed is passed over.
    pub files: Vec<TransferredFile>,
    /// The files go from where they were, and keep their times.
    pub is_move: bool,
    /// A file at a new path is replaced. Otherwise nothing at all may be at the destination.
    pub overwrite: bool,
    /// Nothing in the source is hidden from the call, so the store may take it as a whole.
    pub is_whole: bool,
    /// The time of a copy, in whole microseconds.
    pub time: SystemTime,
}

/// One file of a [`Transfer`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TransferredFile {
    /// The file, as it was listed.
    pub from: Entry,
    /// Its new path.
    pub to: VirtualPath,
    /// A random version for it to have there.
    pub version: Version,
}

impl Transfer {
    /// The directories above the new paths. None of them may be a file (rule P3).
    pub fn parents(&self) -> BTreeSet<VirtualPath> {
        let mut parents = BTreeSet::new();
        for file in &self.files {
            for parent in file.to.ancestors() {
                if !parents.insert(parent) {
                    break;
                }
            }
        }
        parents
    }

    /// The error for what a store's script found in the way, by the word for it: `missing` for the
    /// whole source, `exists`, `parent` for one that is a file, or `directory` at `path`.
    pub fn obstacle(&self, word: &str, path: &str) -> Error {
        match (word, VirtualPath::parse_exact(path)) {
            ("directory", Ok(path)) => Error::is_a_directory(&path),
            ("parent", _) => Error::parent_is_a_file(&self.destination),
            ("missing", _) => Error::not_found(&self.source.path),
            _ => Precondition::Absent.failure(&self.destination),
        }
    }

    /// The size of all the files together.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.from.size).sum()
    }
}
