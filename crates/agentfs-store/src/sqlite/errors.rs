//! SQLite's errors, in words that name no host path (rule P4).

use std::time::Duration;

use agentfs_core::{Error, ErrorKind};

/// `SQLITE_IOERR_SHMSIZE`: the index of the log could not be given its size.
const NO_ROOM_FOR_INDEX: u32 = 4874;

// SQLite's primary result codes, by their own names.
const BUSY: u32 = 5;
const LOCKED: u32 = 6;
const READONLY: u32 = 8;
const IOERR: u32 = 10;
const CORRUPT: u32 = 11;
const FULL: u32 = 13;
const CANTOPEN: u32 = 14;
const TOOBIG: u32 = 18;
const NOTADB: u32 = 26;

pub(super) fn not_ours() -> Error {
    let message = "the file is not an agentfs database. It was left untouched";
    Error::new(ErrorKind::Incompatible, message)
}

pub(super) fn full() -> Error {
    Error::new(ErrorKind::NoSpace, "the disk is full")
}

fn busy() -> Error {
    Error::busy("the database is busy. Try again", Duration::ZERO)
}

pub(super) fn convert(error: sqlx::Error) -> Error {
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    // The low byte of an extended result code is the primary one.
    match code.map(|code| code & 0xff) {
        Some(BUSY | LOCKED) => busy(),
        Some(READONLY) => Error::new(ErrorKind::PermissionDenied, "the database is read-only"),
        Some(IOERR) if code == Some(NO_ROOM_FOR_INDEX) => full(),
        Some(IOERR) => {
            Error::new(ErrorKind::Other, "the disk refused to read or write the database")
        }
        Some(CORRUPT) => Error::new(ErrorKind::Incompatible, "the database is damaged"),
        Some(FULL) => full(),
        Some(CANTOPEN) => {
            Error::new(ErrorKind::InvalidConfig, "the database file cannot be opened")
        }
        Some(TOOBIG) => Error::new(ErrorKind::TooLarge, "is larger than SQLite can store"),
        Some(NOTADB) => not_ours(),
        _ if matches!(error, sqlx::Error::PoolTimedOut) => busy(),
        _ => Error::new(ErrorKind::Other, "the database failed"),
    }
    .with_source(error)
}
