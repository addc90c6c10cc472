//! What a system call asks for, whichever of its spellings a program has used.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};

use super::Errno;

/// The flags with which `open` may change something.
pub(super) const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
// `libc` lacks these two for some architectures.
const SYS_FCHMODAT2: c_long = 452;
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// A path in the caller's memory, and how it is to be followed.
#[derive(Clone, Copy)]
pub(super) struct Path {
    /// The descriptor that it starts from.
    pub(super) start: i32,
    /// With none, it means the descriptor itself.
    pub(super) address: Option<u64>,
    pub(super) follows_last: bool,
    /// So it does if the path is empty.
    pub(super) may_be_empty: bool,
}

/// How the two times of a file are laid out in memory.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "it has no older calls"))]
pub(super) enum Precision {
    Seconds,
    Micros,
    Nanos,
}

pub(super) enum Call {
    Open {
        path: Path,
        flags: i32,
        mode: u32,
    },
    Truncate {
        path: Path,
        size: i64,
    },
    MakeDir {
        path: Path,
        mode: u32,
    },
    MakeNode {
        path: Path,
        mode: u32,
    },
    MakeLink {
        path: Path,
        target: u64,
    },
    HardLink {
        path: Path,
        original: Path,
    },
    Bind {
        socket: i32,
        address: u64,
        length: u32,
    },
    Remove {
        path: Path,
        is_dir: bool,
    },
    Rename {
        from: Path,
        to: Path,
        flags: u32,
    },
    SetMode {
        path: Path,
        mode: u32,
    },
    SetOwner {
        path: Path,
        user: u32,
        group: u32,
    },
    SetTimes {
        path: Path,
        times: u64,
        precision: Precision,
    },
    Access {
        path: Path,
        wanted: u32,
    },
    List {
        dir: i32,
        buffer: u64,
        size: u32,
    },
    /// It is heard only so that the guard has closed the file by then, which would be "busy".
    Execute,
    SetUmask,
    SetRoot,
    Refused(Errno),
}

impl Path {
    fn at(start: u64, address: u64) -> Self {
        let address = Some(address);
        Self { start: start as i32, address, follows_last: false, may_be_empty: false }
    }

    fn of(address: u64) -> Self {
        Self::at(AT_FDCWD as u64, address)
    }

    fn descriptor(fd: u64) -> Self {
        Self { address: None, ..Self::at(fd, 0) }
    }

    fn following(self, follows_last: bool) -> Self {
        Self { follows_last, ..self }
    }

    fn with(self, flags: u64) -> Self {
        let path = self.following(!has(flags, AT_SYMLINK_NOFOLLOW));
        Self { may_be_empty: has(flags, AT_EMPTY_PATH), ..path }
    }
}

fn has(flags: u64, flag: i32) -> bool {
    flags as i32 & flag == flag
}

fn open(path: Path, flags: u64, mode: u64) -> Call {
    let keeps_link = has(flags, libc::O_NOFOLLOW) || has(flags, libc::O_CREAT | libc::O_EXCL);
    Call::Open { path: path.following(!keeps_link), flags: flags as i32, mode: mode as u32 }
}

fn set_times([dir, path, times, flags]: [u64; 4], precision: Precision) -> Call {
    let path = if path == 0 { Path::descriptor(dir) } else { Path::at(dir, path).with(flags) };
    Call::SetTimes { path, times, precision }
}

/// Those of all the calls that [`Call::decode`] knows.
pub(super) fn numbers() -> impl Iterator<Item = c_long> {
    (0..512).filter(|number| Call::decode(*number, [0; 6]).is_some())
}

impl Call {
    pub(super) fn decode(number: c_long, [a, b, c, d, e, _]: [u64; 6]) -> Option<Self> {
        let at = Path::at(a, b);
        let owner =
            |path, user, group| Self::SetOwner { path, user: user as u32, group: group as u32 };
        Some(match number {
            libc::SYS_openat => open(at, c, d),
            libc::SYS_truncate => Self::Truncate { path: Path::of(a).with(0), size: b as i64 },
            libc::SYS_mkdirat => Self::MakeDir { path: at, mode: c as u32 },
            libc::SYS_mknodat => Self::MakeNode { path: at, mode: c as u32 },
            libc::SYS_symlinkat => Self::MakeLink { path: Path::at(b, c), target: a },
            libc::SYS_linkat => {
                let original = at.with(e).following(has(e, AT_SYMLINK_FOLLOW));
                Self::HardLink { path: Path::at(c, d), original }
            }
            libc::SYS_bind => Self::Bind { socket: a as i32, address: b, length: c as u32 },
            libc::SYS_unlinkat => Self::Remove { path: at, is_dir: has(c, libc::AT_REMOVEDIR) },
            libc::SYS_renameat2 => Self::Rename { from: at, to: Path::at(c, d), flags: e as u32 },
            RENAMEAT => Self::Rename { from: at, to: Path::at(c, d), flags: 0 },
            libc::SYS_fchmod => Self::SetMode { path: Path::descriptor(a), mode: b as u32 },
            libc::SYS_fchmodat => Self::SetMode { path: at.with(0), mode: c as u32 },
            SYS_FCHMODAT2 => Self::SetMode { path: at.with(d), mode: c as u32 },
            libc::SYS_fchown => owner(Path::descriptor(a), b, c),
            libc::SYS_fchownat => owner(at.with(e), c, d),
            libc::SYS_utimensat => set_times([a, b, c, d], Precision::Nanos),
            libc::SYS_faccessat => Self::Access { path: at.with(0), wanted: c as u32 },
            libc::SYS_faccessat2 => Self::Access { path: at.with(d), wanted: c as u32 },
            libc::SYS_getdents64 => Self::List { dir: a as i32, buffer: b, size: c as u32 },
            libc::SYS_chroot => Self::SetRoot,
            libc::SYS_umask => Self::SetUmask,
            libc::SYS_execve | libc::SYS_execveat => Self::Execute,
            // A mount namespace of a program's own would lack the masks that are added later.
            libc::SYS_clone | libc::SYS_unshare => Self::Refused(Errno(libc::EPERM)),
            // No filter can see their flags. Programs fall back on the older calls.
            libc::SYS_openat2 | libc::SYS_clone3 | libc::SYS_io_uring_setup => {
                Self::Refused(Errno(libc::ENOSYS))
            }
            _ => return Self::decode_older(number, [a, b, c]),
        })
    }

    #[cfg(target_arch = "x86_64")]
    fn decode_older(number: c_long, [a, b, c]: [u64; 3]) -> Option<Self> {
        const CREATE: i32 = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
        let (path, here) = (Path::of(a), AT_FDCWD as u64);
        Some(match number {
            libc::SYS_open => open(path, b, c),
            libc::SYS_creat => open(path, CREATE as u64, b),
            libc::SYS_mkdir => Self::MakeDir { path, mode: b as u32 },
            libc::SYS_mknod => Self::MakeNode { path, mode: b as u32 },
            libc::SYS_symlink => Self::MakeLink { path: Path::of(b), target: a },
            libc::SYS_link => Self::HardLink { path: Path::of(b), original: path },
            libc::SYS_unlink => Self::Remove { path, is_dir: false },
            libc::SYS_rmdir => Self::Remove { path, is_dir: true },
            libc::SYS_rename => Self::Rename { from: path, to: Path::of(b), flags: 0 },
            libc::SYS_chmod => Self::SetMode { path: path.with(0), mode: b as u32 },
            libc::SYS_chown => {
                Self::SetOwner { path: path.with(0), user: b as u32, group: c as u32 }
            }
            libc::SYS_lchown => Self::SetOwner { path, user: b as u32, group: c as u32 },
            libc::SYS_utime => set_times([here, a, b, 0], Precision::Seconds),
            libc::SYS_utimes => set_times([here, a, b, 0], Precision::Micros),
            libc::SYS_futimesat => set_times([a, b, c, 0], Precision::Micros),
            libc::SYS_access => Self::Access { path: path.with(0), wanted: b as u32 },
            _ => return None,
        })
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn decode_older(_: c_long, _: [u64; 3]) -> Option<Self> {
        None
    }
}
