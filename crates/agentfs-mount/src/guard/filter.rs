//! The seccomp filter, which says of each system call whether the guard hears of it.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_ERRNO as ERRNO, SECCOMP_RET_USER_NOTIF as NOTIFY,
    c_long, sock_filter,
};

use super::call::{self, WRITING};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// No call matches it, so a sandbox cannot start, and another way is taken.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ARCHITECTURE: u32 = 0;
/// The first number of the x32 calls, which share x86-64's architecture.
const X32: u32 = 0x4000_0000;

/// An access control list changes a mode unheard. Programs take this refusal as a disk's, and go on.
const SETTING_ATTRIBUTES: [c_long; 9] = [
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    463, // setxattrat
    466, // removexattrat
    469, // file_setattr
];

/// With `hears_walks`, a file that is opened for reading from a directory's handle is heard of too.
/// Otherwise it need not be: its name comes from a listing, which has no hidden names.
pub(super) fn program(hears_walks: bool) -> Vec<sock_filter> {
    let unknown = give(ERRNO | libc::ENOSYS as u32);
    let mut program = vec![load(4), jump(BPF_JEQ, ARCHITECTURE, 1, 0), unknown];
    program.extend([load(0), jump(BPF_JGE, X32, 0, 1), unknown]);
    let mut on = |number: c_long, body: &[sock_filter]| {
        program.push(jump(BPF_JEQ, number as u32, 0, body.len() as u8));
        program.extend(body);
    };
    let if_any = |index, bits: i32| {
        [argument(index), jump(BPF_JSET, bits as u32, 0, 1), give(NOTIFY), give(ALLOW)]
    };
    if !hears_walks {
        let by_name = [argument(0), jump(BPF_JEQ, libc::AT_FDCWD as u32, 0, 1), give(NOTIFY)];
        on(libc::SYS_openat, &[&by_name[..], &if_any(2, WRITING)].concat());
    }
    #[cfg(target_arch = "x86_64")]
    on(libc::SYS_access, &if_any(1, libc::W_OK));
    on(libc::SYS_faccessat, &if_any(2, libc::W_OK));
    on(libc::SYS_faccessat2, &if_any(2, libc::W_OK));
    on(libc::SYS_clone, &if_any(0, libc::CLONE_NEWNS));
    on(libc::SYS_unshare, &if_any(0, libc::CLONE_NEWNS));
    for number in SETTING_ATTRIBUTES {
        on(number, &[give(ERRNO | libc::EOPNOTSUPP as u32)]);
    }
    for number in call::numbers() {
        on(number, &[give(NOTIFY)]);
    }
    program.push(give(ALLOW));
    program
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Its low half, which is all that the kernel reads of an `int`.
fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

/// Skips `jt` instructions if the test holds, and else `jf`.
fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
}

fn give(verdict: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: verdict }
}
