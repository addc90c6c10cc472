//! Work that must be done inside a sandbox's namespaces. Only a process with one thread can enter
//! those, so it is done in a child.

#![expect(unsafe_code, reason = "there is no safe `fork`")]

use std::{
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

use rustix::{
    process::{Pid, WaitOptions, waitpid},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use super::{Answer, Errno};

/// Runs `work` in a child that has every capability in the user namespace `users`, and waits for it.
///
/// # Safety
///
/// `work` must only make system calls. Another thread may have held the allocator's lock at the fork.
pub(super) unsafe fn run(users: &OwnedFd, work: impl FnOnce() -> Answer<()>) -> Answer<()> {
    // SAFETY: the child only makes system calls, and ends with no destructor or exit handler run.
    let child = unsafe {
        match libc::fork() {
            0 => {
                let done =
                    match move_into_link_name_space(users.as_fd(), Some(LinkNameSpaceType::User)) {
                        // Root's sandbox may have no user namespace of its own.
                        Ok(()) | Err(rustix::io::Errno::INVAL) => work(),
                        Err(errno) => Err(errno.into()),
                    };
                libc::_exit(done.err().map_or(0, |Errno(number)| number))
            }
            ..0 => return Err(io::Error::last_os_error().into()),
            child => Pid::from_raw(child),
        }
    };
    let ended = rustix::io::retry_on_intr(|| waitpid(child, WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        number => Err(Errno(number.unwrap_or(libc::EIO))),
    }
}

/// The user namespace that owns another namespace.
pub(super) fn owner_of(namespace: &OwnedFd) -> Answer<OwnedFd> {
    // SAFETY: this request takes no argument, and gives a new descriptor or fails.
    unsafe {
        match libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) {
            ..0 => Err(io::Error::last_os_error().into()),
            owner => Ok(OwnedFd::from_raw_fd(owner)),
        }
    }
}
