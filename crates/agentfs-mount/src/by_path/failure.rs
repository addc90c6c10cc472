//! From a backend's errors to the numbers that programs get.

use agentfs_core::{Error, ErrorKind};
use fuser::Errno;

use crate::by_path::blocking::{BlockingBackend, system_cause};

/// What a request from the kernel gets: a value, or an error number.
pub(crate) type Answer<T> = Result<T, Errno>;

impl BlockingBackend {
    /// Gives the error number for the program. The error itself is kept among the refusals if the
    /// number alone would not explain it.
    pub(crate) fn refuse(&self, error: Error) -> Errno {
        let number = errno(&error);
        if needs_words(&error) {
            self.keep_refusal(error);
        }
        number
    }

    pub(crate) fn answer<T>(&self, result: Result<T, Error>) -> Answer<T> {
        result.map_err(|error| self.refuse(error))
    }

    pub(crate) fn wait<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Answer<T> {
        self.answer(self.block_on(call))
    }
}

fn system_error(error: &Error) -> Option<Errno> {
    let cause = system_cause(error)?;
    let is_occupied = cause.kind() == std::io::ErrorKind::DirectoryNotEmpty;
    cause.raw_os_error().map(Errno::from_i32).or(is_occupied.then_some(Errno::ENOTEMPTY))
}

fn errno(error: &Error) -> Errno {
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
fn needs_words(error: &Error) -> bool {
    use ErrorKind::{AlreadyExists, IsADirectory, NotADirectory, NotFound};
    let is_ordinary =
        matches!(error.kind(), NotFound | AlreadyExists | IsADirectory | NotADirectory);
    !is_ordinary && system_error(error).is_none()
}
