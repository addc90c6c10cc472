//! One running sandbox's mounts, and putting masks among them.

use std::{
    ffi::{CStr, CString},
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rustix::{
    fs::{self, CWD, Mode, OFlags, ResolveFlags},
    io::Errno as Sys,
    mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use super::mask::{Mask, TRIAL};
use crate::guard::{
    Answer, Errno, Guard,
    caller::Caller,
    child,
    place::{by_handle, identity},
};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub(in crate::guard) struct View {
    root: OwnedFd,
    mounts: OwnedFd,
    is_given_up: AtomicBool,
    has_other_roots: AtomicBool,
}

/// What to mount at a path, or with nothing, to unmount there.
type Step = (Option<CString>, CString);

impl View {
    pub(super) fn of(caller: &Caller<'_>) -> Answer<Self> {
        let mounts = fs::open(caller.in_proc("ns/mnt"), OFlags::CLOEXEC, Mode::empty())?;
        let view = Self {
            root: caller.root()?,
            mounts,
            is_given_up: false.into(),
            has_other_roots: false.into(),
        };
        caller.check_waiting().map(|()| view)
    }

    /// The root of all its programs, unless one may have changed its own.
    pub(in crate::guard) fn common_root(&self) -> Option<&OwnedFd> {
        (!self.has_other_roots.load(Relaxed)).then_some(&self.root)
    }

    pub(in crate::guard) fn expect_other_roots(&self) {
        self.has_other_roots.store(true, Relaxed);
    }

    /// The directory in `/proc` of each of its processes.
    pub(in crate::guard) fn processes(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries =
            std::fs::read_dir(by_handle(&self.root) + "/proc").into_iter().flatten().flatten();
        let is_process = |name: &[u8]| name.iter().all(u8::is_ascii_digit);
        entries.filter(move |it| is_process(it.file_name().as_bytes())).map(|it| it.path())
    }

    /// Has every later call of its programs fail, so that none can open or list anything by name.
    pub(super) fn give_up(&self) {
        self.is_given_up.store(true, Relaxed);
    }

    pub(in crate::guard) fn check(&self) -> Answer<()> {
        if self.is_given_up.load(Relaxed) { Err(Errno(libc::EIO)) } else { Ok(()) }
    }

    /// Fails if no mask could be mounted on this machine.
    pub(super) fn try_out(&self) -> Answer<()> {
        let file = text(&Path::new(Guard::MASKS_AT).join(TRIAL))?;
        self.take(&[(Some(file.clone()), file)])
    }

    /// Takes off the `dropped` masks, and puts on those of `masks` that are not in place.
    pub(super) fn cover<'a>(
        &self,
        masks: impl Iterator<Item = &'a Mask>,
        dropped: &[Mask],
    ) -> Answer<()> {
        let mut steps = Vec::new();
        for mask in dropped {
            for target in mask.targets.iter().filter(|it| self.has_at(it) == Some(mask.id)) {
                steps.push((None, text(target)?));
            }
        }
        for mask in masks {
            for target in mask.targets.iter().filter(|it| self.has_at(it) != Some(mask.id)) {
                steps.push((Some(text(&mask.source)?), text(target)?));
            }
        }
        if steps.is_empty() { Ok(()) } else { self.take(&steps) }
    }

    fn has_at(&self, path: &Path) -> Option<(u64, u64)> {
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let handle = fs::openat2(&self.root, path, HANDLE, Mode::empty(), within).ok()?;
        fs::fstat(handle).ok().as_ref().map(identity)
    }

    #[expect(unsafe_code, reason = "the child must not allocate")]
    fn take(&self, steps: &[Step]) -> Answer<()> {
        let work = || {
            move_into_link_name_space(self.mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
            for (source, target) in steps {
                match take_step(source.as_deref(), target) {
                    // It has been replaced again, and another event will tell of that. Or it is
                    // behind a directory that programs cannot enter either.
                    Ok(()) | Err(Sys::NOENT | Sys::NOTDIR | Sys::LOOP | Sys::ACCESS) => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
            Ok(())
        };
        // SAFETY: it only makes system calls, with paths that are C strings already.
        unsafe { child::run(&child::owner_of(&self.mounts)?, work) }
    }
}

fn take_step(source: Option<&CStr>, target: &CStr) -> rustix::io::Result<()> {
    let Some(source) = source else {
        return match unmount(target, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Err(Sys::INVAL) => Ok(()),
            unmounted => unmounted,
        };
    };
    let target = fs::openat2(CWD, target, HANDLE, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let mask = open_tree(CWD, source, OpenTreeFlags::OPEN_TREE_CLONE)?;
    let by_handles =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mask, c"", target, c"", by_handles)
}

fn text(path: &Path) -> Answer<CString> {
    CString::new(path.as_os_str().as_bytes()).map_err(|_| Errno(libc::EINVAL))
}
