//! Knowing the files of a SQLite database, which are sound only together (rule F7).
//!
//! A program that has a database open holds its locks on the files themselves, and not on their
//! names. If one of them is replaced or removed, the program goes on committing to a file that
//! nobody will read again.

use agentfs_core::{Error, ErrorKind, VirtualPath};

/// What a database starts with.
pub const HEADER: &[u8; 16] = b"SQLite format 3\0";

/// What is added to a database's name, for each file that SQLite keeps beside it.
pub const SIDECARS: [&str; 3] = ["-wal", "-shm", "-journal"];

/// The name of the database that `name` would be a sidecar of.
pub fn beside(name: &str) -> Option<&str> {
    SIDECARS.iter().find_map(|suffix| name.strip_suffix(suffix)).filter(|it| !it.is_empty())
}

/// Whether `file` is a database. It blocks.
#[cfg(unix)]
pub fn is_database(file: &std::fs::File) -> bool {
    use std::os::unix::fs::FileExt;

    let mut head = [0; HEADER.len()];
    file.read_exact_at(&mut head, 0).is_ok() && head == *HEADER
}

/// The refusal of a change to one of the files of a database that is open elsewhere.
pub fn in_use(path: &VirtualPath) -> Error {
    let message = "is part of a database that another program has open, so a change could \
                   damage it until that program stops";
    Error::new(ErrorKind::PermissionDenied, message).at(path)
}
