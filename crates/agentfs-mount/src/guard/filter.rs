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
/// No call matches it, so a guarded sandbox cannot start, and another way is taken.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ARCHITECTURE: u32 = 0;
/// The first number of the x32 calls, which share x86-64's architecture.
const X32: u32 = 0x4000_0000;
const UNKNOWN: u32 = ERRNO | libc::ENOSYS as u32;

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
    let mut program = native_calls_only();
    let mut on = |number, body: &[sock_filter]| program.extend(for_call(number, body));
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

/// A filter that only keeps programs from making mount namespaces, as the kernel takes it.
pub(super) fn keeping_mounts() -> Option<Vec<u8>> {
    let mut program = native_calls_only();
    let new_mounts = jump(BPF_JSET, libc::CLONE_NEWNS as u32, 0, 1);
    for number in [libc::SYS_clone, libc::SYS_unshare] {
        let refusal = give(ERRNO | libc::EPERM as u32);
        program.extend(for_call(number, &[argument(0), new_mounts, refusal, give(ALLOW)]));
    }
    program.extend(for_call(libc::SYS_clone3, &[give(UNKNOWN)]));
    program.push(give(ALLOW));
    let bytes = |it: sock_filter| {
        [&it.code.to_ne_bytes()[..], &[it.jt, it.jf], &it.k.to_ne_bytes()].concat()
    };
    (ARCHITECTURE != 0).then(|| program.into_iter().flat_map(bytes).collect())
}

/// The start of a filter. It leaves the call's number loaded.
fn native_calls_only() -> Vec<sock_filter> {
    let architecture = [load(4), jump(BPF_JEQ, ARCHITECTURE, 1, 0), give(UNKNOWN)];
    [architecture, [load(0), jump(BPF_JGE, X32, 0, 1), give(UNKNOWN)]].concat()
}

/// Every way through `body` must end in a verdict.
fn for_call(number: c_long, body: &[sock_filter]) -> Vec<sock_filter> {
    [&[jump(BPF_JEQ, number as u32, 0, body.len() as u8)], body].concat()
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
