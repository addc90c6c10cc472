//! From a backend's errors to the numbers that programs get.

use std::io;

use agentfs_core::{Error, ErrorKind};
use fuser::Errno;

pub(crate) type Answer<T> = Result<T, Errno>;

/// The system's own error, if that is what went wrong.
fn system_error(error: &Error) -> Option<Errno> {
    let cause = std::error::Error::source(error)?.downcast_ref::<io::Error>()?;
    cause.raw_os_error().map(Errno::from_i32)
}

pub(crate) fn errno(error: &Error) -> Errno {
    system_error(error).unwrap_or(match error.kind() {
        ErrorKind::NotFound => Errno::ENOENT,
        ErrorKind::AlreadyExists => Errno::EEXIST,
        ErrorKind::IsADirectory => Errno::EISDIR,
        ErrorKind::NotADirectory => Errno::ENOTDIR,
        ErrorKind::InvalidPath | ErrorKind::InvalidInput => Errno::EINVAL,
        ErrorKind::PreconditionFailed => Errno::ESTALE,
        ErrorKind::TooLarge => Errno::EFBIG,
        ErrorKind::NoSpace => Errno::EDQUOT,
        ErrorKind::PermissionDenied | ErrorKind::ApprovalRequired => Errno::EACCES,
        ErrorKind::Unsupported => Errno::EPERM,
        _ => Errno::EIO,
    })
}

/// Whether a number alone would leave its reader guessing: it is a policy's or a store's doing, and
/// not what any file system would have said.
pub(crate) fn needs_words(error: &Error) -> bool {
    use ErrorKind::{AlreadyExists, IsADirectory, NotADirectory, NotFound};
    let is_ordinary =
        matches!(error.kind(), NotFound | AlreadyExists | IsADirectory | NotADirectory);
    !is_ordinary && system_error(error).is_none()
}
