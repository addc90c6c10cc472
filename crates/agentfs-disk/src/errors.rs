//! The operating system's errors, in words that name no host path (rule P4).

use std::io;

use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use rustix::io::Errno;

pub(crate) trait At<T> {
    /// Reports a failure as being about `path`.
    fn at(self, path: &VirtualPath) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &VirtualPath) -> Result<T> {
        self.map_err(|error| convert(error.into(), path))
    }
}

pub(crate) fn convert(error: io::Error, path: &VirtualPath) -> Error {
    let new = |kind, message: &str| Error::new(kind, message.to_owned()).at(path);
    match Errno::from_io_error(&error) {
        Some(Errno::NOENT) => Error::not_found(path),
        Some(Errno::EXIST) => new(ErrorKind::AlreadyExists, "already exists"),
        Some(Errno::ISDIR) => Error::is_a_directory(path),
        Some(Errno::NOTDIR) => Error::parent_is_a_file(path),
        Some(Errno::ACCESS | Errno::PERM) => Error::permission_denied(path),
        Some(Errno::ROFS) => new(ErrorKind::PermissionDenied, "is on a read-only file system"),
        Some(Errno::NOSPC | Errno::DQUOT) => new(ErrorKind::NoSpace, "the disk is full"),
        Some(Errno::BUSY) => new(ErrorKind::Unsupported, "is or holds a mount point of the system"),
        Some(Errno::FBIG) => new(ErrorKind::TooLarge, "is larger than the system allows"),
        Some(Errno::LOOP) => new(ErrorKind::Unavailable, "became a link while it was being opened"),
        Some(Errno::MFILE | Errno::NFILE) => new(ErrorKind::Unavailable, "too many files are open"),
        Some(Errno::WOULDBLOCK) => new(ErrorKind::Unavailable, "is locked by another process"),
        _ => new(ErrorKind::Other, &format!("could not be handled: {error}")),
    }
    .with_source(error)
}

pub(crate) fn not_regular(path: &VirtualPath) -> Error {
    Error::new(ErrorKind::Unsupported, "is a pipe, a socket or a device, not a file").at(path)
}
