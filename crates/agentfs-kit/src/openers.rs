//! Whether anybody else has a real file open.
//!
//! Linux grants a lease on a file only if no other open file would conflict with it, in whatever
//! process, and counts a memory map as open. So taking a lease and giving it back is an exact test.

use std::fs::File;

/// Whether the regular `file`, itself opened only to read, is open for writing anywhere.
///
/// It gives `None` where the system does not say: off Linux, on some network file systems, and for
/// another user's file.
pub fn has_writers(file: &File) -> Option<bool> {
    is_lease_refused(file, true)
}

/// As [`has_writers`], but a reader counts too. `file` itself does not.
pub fn has_other_openers(file: &File) -> Option<bool> {
    is_lease_refused(file, false)
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no safe crate has leases")]
fn is_lease_refused(file: &File, is_shared: bool) -> Option<bool> {
    use std::{io, os::fd::AsRawFd};

    /// The `libc` crate lacks it for glibc.
    const F_SETSIG: i32 = 10;
    let control = |command: i32, argument: i32| {
        // SAFETY: the descriptor is open, and both commands take a plain number.
        let failed = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } < 0;
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // Whoever opens the file during the lease has us signalled. SIGIO, the default, would kill us,
    // and SIGURG is ignored.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, if is_shared { libc::F_RDLCK } else { libc::F_WRLCK }) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

#[cfg(not(target_os = "linux"))]
fn is_lease_refused(_: &File, _: bool) -> Option<bool> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn readers_and_writers_are_told_apart() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        let writer = File::create(&path).unwrap();
        let file = File::open(&path).unwrap();
        let openers = || (has_writers(&file), has_other_openers(&file));
        assert_eq!(openers(), (Some(true), Some(true)));
        let reader = File::open(&path).unwrap();
        drop(writer);
        assert_eq!(openers(), (Some(false), Some(true)));
        drop(reader);
        assert_eq!(openers(), (Some(false), Some(false)));
    }
}
