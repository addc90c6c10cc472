//! Locks on a real file, where programs outside the mount meet them. None of these calls waits.
//!
//! Each belongs to the open file and not to this process, so closing another handle leaves it alone.

use std::{fs::File, io};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc::{self, F_UNLCK, F_WRLCK},
};
use rustix::fs::{FlockOperation, OFlags, fcntl_getfl, flock};

use super::{
    Style,
    table::{END, Lock},
};

fn record(span: &Lock, kind: i32) -> libc::flock {
    // A length of 0 reaches to the end.
    let length = if span.last >= END { 0 } else { span.last.saturating_sub(span.first) + 1 };
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: span.first as _,
        l_len: length as _,
        l_pid: 0,
    }
}

fn access(file: &File) -> OFlags {
    fcntl_getfl(file).map_or(OFlags::RDONLY, |flags| flags & OFlags::RWMODE)
}

pub(super) fn is_writable(file: &File) -> bool {
    access(file) != OFlags::RDONLY
}

/// Says whether it was granted.
pub(super) fn try_lock(file: &File, style: Style, lock: &Lock) -> io::Result<bool> {
    let taken = match style {
        Style::Flock if lock.is_exclusive => {
            flock(file, FlockOperation::NonBlockingLockExclusive).map_err(io::Error::from)
        }
        Style::Flock => flock(file, FlockOperation::NonBlockingLockShared).map_err(io::Error::from),
        Style::Record => {
            // A file that is open only for writing can hold no shared lock.
            let kind = if access(file) == OFlags::WRONLY { F_WRLCK } else { lock.kind() };
            match fcntl(file, FcntlArg::F_OFD_SETLK(&record(lock, kind))) {
                Err(Errno::EACCES) => return Ok(false),
                taken => taken.map(drop).map_err(io::Error::from),
            }
        }
    };
    match taken {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        taken => taken.map(|()| true),
    }
}

/// If it fails, the lock goes when the file is closed.
pub(super) fn unlock(file: &File, style: Style, span: &Lock) {
    match style {
        Style::Flock => _ = flock(file, FlockOperation::Unlock),
        Style::Record => _ = fcntl(file, FcntlArg::F_OFD_SETLK(&record(span, F_UNLCK))),
    }
}

/// A record lock that another open file holds, and that `wanted` would have to wait for.
pub(super) fn in_the_way_of(file: &File, wanted: &Lock) -> io::Result<Option<Lock>> {
    let mut found = record(wanted, wanted.kind());
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    let first = u64::try_from(found.l_start).unwrap_or_default();
    let length = u64::try_from(found.l_len).unwrap_or_default();
    Ok((i32::from(found.l_type) != F_UNLCK).then(|| Lock {
        pid: found.l_pid.try_into().unwrap_or_default(),
        first,
        last: length.checked_sub(1).map_or(END, |rest| first + rest),
        is_exclusive: i32::from(found.l_type) == F_WRLCK,
        ..*wanted
    }))
}
