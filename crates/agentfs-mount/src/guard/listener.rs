//! The kernel's seccomp notices: installing a filter in a new process, hearing its calls, and
//! answering them.

#![expect(unsafe_code, reason = "only libseccomp, a C library, wraps these calls")]

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
};

use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp, sock_filter, sock_fprog};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::{Answer, Errno};

/// Without the second, from Linux 5.19, a signal would have a call start again that has been made.
/// The third keeps programs as fast as they are with no filter.
const FLAGS: libc::c_ulong = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
    | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
/// From Linux 6.6, a program and the guard hand one processor back and forth.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub(super) struct Listener(OwnedFd);

/// A call that has been stopped.
pub(super) struct Notice {
    pub(super) id: u64,
    pub(super) thread: u32,
    pub(super) number: libc::c_long,
    pub(super) arguments: [u64; 6],
}

pub(super) enum Reply {
    /// The kernel makes the call. Its paths may have changed by then, so it must be harmless
    /// wherever they lead.
    Continue,
    Value(i64),
    /// The call gives this open file, which closes at `exec` if so marked.
    File {
        file: OwnedFd,
        closes_at_exec: bool,
    },
    /// Another thread will answer.
    Later,
}

impl Reply {
    pub(super) const DONE: Self = Self::Value(0);
}

/// Has `command` install `program` as it starts. Give the result to [`Listener::receive`].
pub(super) fn install(command: &mut Command, program: Vec<sock_filter>) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel only reads the program, and gives a new descriptor or fails.
        let listener = unsafe {
            match libc::syscall(libc::SYS_seccomp, mode, FLAGS, &raw const program) {
                ..0 => return Err(io::Error::last_os_error()),
                listener => OwnedFd::from_raw_fd(listener as i32),
            }
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut message = SendAncillaryBuffer::new(&mut space);
        let files = [listener.as_fd()];
        message.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(&theirs, &[IoSlice::new(&[0])], &mut message, SendFlags::NOSIGNAL)?;
        Ok(())
    };
    // SAFETY: it only makes system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(install) };
    Ok(ours)
}

impl Listener {
    /// Waits until the command has started. Gives `None` if it never does.
    pub(super) fn receive(from: &UnixStream) -> Option<Self> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut message = RecvAncillaryBuffer::new(&mut space);
        let mut receive = || {
            recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut message, RecvFlags::CMSG_CLOEXEC)
        };
        rustix::io::retry_on_intr(&mut receive).ok()?;
        let RecvAncillaryMessage::ScmRights(mut files) = message.drain().next()? else {
            return None;
        };
        let listener = Self(files.next()?);
        // SAFETY: this request takes a plain number. An older kernel refuses it, and is only slower.
        unsafe {
            libc::ioctl(
                listener.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                if std::env::var_os("NOSYNC").is_some() { 0 } else { SYNC_WAKE_UP },
            )
        };
        Some(listener)
    }

    /// # Safety
    ///
    /// `T` must be the type that `request` takes.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Answer<()> {
        // SAFETY: the descriptor is open, and the caller vouches for the type.
        let failed = unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) } < 0;
        if failed { Err(io::Error::last_os_error().into()) } else { Ok(()) }
    }

    /// Call it only when the listener is readable. It gives `None` if the caller has gone since.
    pub(super) fn next(&self) -> Option<Notice> {
        // SAFETY: it is all integers, the kernel wants them zero, and it is this request's type.
        let notice = unsafe {
            let mut notice: seccomp_notif = std::mem::zeroed();
            self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice).ok()?;
            notice
        };
        let (number, arguments) = (notice.data.nr.into(), notice.data.args);
        Some(Notice { id: notice.id, thread: notice.pid, number, arguments })
    }

    /// Fails if the caller has gone. What has been read of it since its notice may then be another's.
    pub(super) fn check_waiting(&self, mut id: u64) -> Answer<()> {
        // SAFETY: this request takes an id.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }
    }

    pub(super) fn answer(&self, id: u64, reply: Answer<Reply>) {
        let mut response = seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match reply {
            Ok(Reply::Later) => return,
            Ok(Reply::Continue) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Reply::Value(value)) => response.val = value,
            Ok(Reply::File { file, closes_at_exec }) => {
                let mut added = seccomp_notif_addfd {
                    id,
                    flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
                    srcfd: file.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags: if closes_at_exec { libc::O_CLOEXEC as u32 } else { 0 },
                };
                // SAFETY: it is this request's type.
                match unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut added) } {
                    Ok(()) => return,
                    Err(Errno(number)) => response.error = -number,
                }
            }
            Err(Errno(number)) => response.error = -number,
        }
        // SAFETY: it is this request's type. It fails only if the caller has gone.
        while unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }
            == Err(Errno(libc::EINTR))
        {}
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
