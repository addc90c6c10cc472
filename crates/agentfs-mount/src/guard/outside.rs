//! Opening for writing what the tree has no say in: scratch files, pipes, devices and `/proc`.
//!
//! It is opened in the sandbox's own mounts, so whatever is read-only there is read-only here.

use std::{ffi::CString, os::fd::OwnedFd, time::Duration};

use rustix::{
    fs::{self, FileType, Mode, OFlags, ResolveFlags},
    io::Errno as Sys,
};

use super::{
    Answer, Errno,
    caller::{Caller, has_signal},
    child,
    listener::Reply,
    open::{opened, reopen},
    place::{Place, by_handle, kind},
};

/// How often a pipe with no reader is tried again.
const PIPE_WAIT: Duration = Duration::from_millis(2);
/// The kernel's own `ERESTARTSYS`: the signal is handled, and the call then fails or starts again.
const RESTART: i32 = 512;

/// `create` is the mode of a new file, and `umask` is this process's own.
pub(super) fn open(
    caller: &Caller<'_>,
    place: &Place,
    flags: OFlags,
    create: Option<u32>,
    umask: u32,
) -> Answer<Reply> {
    if let Some(mode) = create {
        // Whatever has come there since the look must be looked at too.
        let only_new = if flags.contains(OFlags::TMPFILE) { flags } else { flags | OFlags::EXCL };
        let name = if place.name.is_empty() { ".".as_ref() } else { &*place.name };
        let file =
            fs::openat(place.dir()?, name, only_new | OFlags::CLOEXEC, Mode::from_raw_mode(mode))?;
        if mode & umask != 0 {
            fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        }
        return Ok(opened(file, flags));
    }
    let handle = place.open_handle()?;
    let found = fs::fstat(&handle)?;
    match kind(&found) {
        FileType::Fifo => open_pipe(caller, handle, flags),
        // `/dev/tty` is the terminal of whoever opens it, and that would be the user's.
        FileType::CharacterDevice if found.st_rdev == fs::makedev(5, 0) => {
            let path = format!("/dev/pts/{}", caller.terminal().ok_or(Sys::NXIO)?);
            let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
            let own = fs::openat2(
                caller.root()?,
                path,
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
                within,
            );
            Ok(opened(reopen(own?, flags)?, flags))
        }
        FileType::RegularFile if fs::fstatfs(&handle)?.f_type == fs::PROC_SUPER_MAGIC => {
            open_in_proc(caller, &handle, flags)
        }
        _ => Ok(opened(without_waiting(&handle, flags)?, flags)),
    }
}

/// No open may hold up the guard, which the pipe's reader or the lease's holder may be waiting for.
fn without_waiting(handle: &OwnedFd, flags: OFlags) -> Answer<OwnedFd> {
    let file = reopen(handle, flags | OFlags::NONBLOCK)?;
    fs::fcntl_setfl(&file, flags)?;
    Ok(file)
}

fn open_pipe(caller: &Caller<'_>, pipe: OwnedFd, flags: OFlags) -> Answer<Reply> {
    let attempt = move || match without_waiting(&pipe, flags) {
        Err(Errno(libc::ENXIO)) if !flags.contains(OFlags::NONBLOCK) => None,
        file => Some(file.map(|file| opened(file, flags))),
    };
    if let Some(reply) = attempt() {
        return reply;
    }
    let (listener, id, status) = (caller.listener.clone(), caller.id, caller.in_proc("status"));
    let wait = move || {
        while listener.check_waiting(id).is_ok() {
            // Until it is answered, the kernel holds back every signal that does not kill.
            let interrupted = || has_signal(&status).then_some(Err(Errno(RESTART)));
            if let Some(reply) = attempt().or_else(interrupted) {
                return listener.answer(id, reply);
            }
            std::thread::sleep(PIPE_WAIT);
        }
    };
    std::thread::Builder::new().name("agentfs-pipe".into()).spawn(wait)?;
    Ok(Reply::Later)
}

/// What may be written there depends on who has opened it, so it is opened from the caller's user
/// namespace. A browser's own sandbox needs that, to write its `uid_map`.
#[expect(unsafe_code, reason = "the child must not allocate")]
fn open_in_proc(caller: &Caller<'_>, handle: &OwnedFd, flags: OFlags) -> Answer<Reply> {
    let users = fs::open(caller.in_proc("ns/user"), OFlags::CLOEXEC, Mode::empty())?;
    let path = CString::new(by_handle(handle)).map_err(|_| Sys::INVAL)?;
    let open = || {
        let file = fs::open(&*path, flags - (OFlags::CREATE | OFlags::NOFOLLOW), Mode::empty())?;
        caller.listener.answer(caller.id, Ok(opened(file, flags)));
        Ok(())
    };
    // SAFETY: it only makes system calls.
    unsafe { child::run(&users, open) }.map(|()| Reply::Later)
}
