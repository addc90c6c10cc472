//! The host directory that holds a sandbox's scratch space.
//!
//! Its owner keeps it locked. One that is not locked was left by a process that was killed, and the
//! next sandbox to start removes it.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use agentfs_core::{Error, ErrorKind};

const PREFIX: &str = "agentfs-sandbox-";

#[derive(Debug)]
pub(crate) struct Scratch {
    dir: PathBuf,
    _locked: File,
}

pub(crate) fn failed(error: io::Error) -> Error {
    let message = format!("the sandbox's scratch space cannot be set up: {}", error.kind());
    Error::new(ErrorKind::Other, message).with_source(error)
}

impl Scratch {
    pub(crate) fn new() -> io::Result<Self> {
        let temp = std::env::temp_dir().canonicalize()?;
        sweep(&temp);
        let private = fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(temp)?;
        let locked = File::open(&dir)?;
        locked.lock()?;
        let scratch = Self { dir: dir.keep(), _locked: locked };
        for dir in [scratch.root(), scratch.tmp(), scratch.shared_memory()] {
            fs::create_dir(dir)?;
        }
        File::create(scratch.blank())?;
        if let Some(filter) = super::Guarding::filter_keeping_mounts() {
            fs::write(scratch.filter(), filter)?;
        }
        super::etc::write_hosts(&scratch.hosts())?;
        Ok(scratch)
    }

    /// An empty file, to cover others with.
    pub(super) fn blank(&self) -> PathBuf {
        self.dir.join("blank")
    }

    /// The seccomp filter for a sandbox that has a home, where this machine has one.
    pub(super) fn filter(&self) -> PathBuf {
        self.dir.join("filter")
    }

    /// What is `/etc/hosts` inside.
    pub(super) fn hosts(&self) -> PathBuf {
        self.dir.join("hosts")
    }

    pub(super) fn private_dir(&self) -> io::Result<PathBuf> {
        Ok(tempfile::tempdir_in(&self.dir)?.keep())
    }

    /// The host directory that is `/` inside.
    pub(crate) fn root(&self) -> PathBuf {
        self.dir.join("root")
    }

    /// The host directory that is `/tmp` inside.
    pub(super) fn tmp(&self) -> PathBuf {
        self.dir.join("tmp")
    }

    /// What is `/dev/shm` inside, where bubblewrap cannot limit the size of one in memory.
    pub(super) fn shared_memory(&self) -> PathBuf {
        self.dir.join("shm")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.dir);
    }
}

/// Removes the scratch directories that killed processes of this user have left in `temp`.
fn sweep(temp: &Path) {
    let us = rustix::process::geteuid().as_raw();
    for child in fs::read_dir(temp).into_iter().flatten().flatten() {
        let is_ours = child.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && child.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == us);
        // It has no `root` until its owner has locked it, so one that is just being made is spared.
        if is_ours
            && child.path().join("root").exists()
            && let Ok(handle) = File::open(child.path())
            && handle.try_lock().is_ok()
        {
            remove(&child.path());
        }
    }
}

/// A command may have left directories that even their owner cannot empty, as Go's cache is.
pub(super) fn remove(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        let _ = fs::set_permissions(&dir, fs::Permissions::from_mode(0o700));
        let children = fs::read_dir(dir).into_iter().flatten().flatten();
        let dirs = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(dirs.map(|child| child.path()));
    }
    // What cannot be removed now is tried again by the next sandbox.
    let _ = fs::remove_dir_all(top);
}
