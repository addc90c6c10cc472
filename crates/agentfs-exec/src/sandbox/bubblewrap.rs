//! Finding bubblewrap, and the processes that it starts.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use agentfs_core::Result;

use super::errors::{invalid, no_sandbox};

pub(super) const HOST_NAME: &str = "sandbox";
pub(super) const ISOLATION: &str = "--unshare-all --cap-drop ALL --die-with-parent --new-session";

#[derive(Debug)]
pub(super) struct Bubblewrap {
    pub(super) program: PathBuf,
    /// It has had `--size` since version 0.7, but refuses that where it is installed setuid.
    pub(super) can_size_tmpfs: bool,
}

impl Bubblewrap {
    /// One in the workspace is passed over. An active virtualenv puts that on the `PATH`, and a
    /// command could have left it there.
    pub(super) fn find(workspace: &Path) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_outside =
            |dir: &PathBuf| !dir.starts_with(workspace) || workspace.parent().is_none();
        let dirs = std::env::split_paths(&path).filter(|dir| dir.is_absolute());
        let dirs =
            dirs.filter(is_outside).filter_map(|dir| dir.canonicalize().ok()).filter(is_outside);
        let program = dirs.map(|dir| dir.join("bwrap")).find(|file| file.is_file()).ok_or_else(|| {
            invalid(
                "the sandbox needs bubblewrap, on Linux. Install it with `apt install bubblewrap` \
                 or `dnf install bubblewrap`",
            )
        })?;
        // It checks each option in turn, and stops at `--version` without having made anything.
        let probe = Command::new(&program).args("--size 1 --tmpfs / --version".split(' ')).output();
        let can_size_tmpfs = probe.is_ok_and(|ran| ran.status.success());
        Ok(Self { program, can_size_tmpfs })
    }

    /// Runs nothing, in a sandbox of the same kind as any other. It blocks.
    pub(super) fn try_out(&self) -> Result<()> {
        let mut bwrap = Command::new(&self.program);
        bwrap.args(ISOLATION.split(' ')).args("--ro-bind / / --proc /proc /bin/sh -c :".split(' '));
        match bwrap.output() {
            Ok(ran) if ran.status.success() => Ok(()),
            Ok(ran) => Err(no_sandbox(String::from_utf8_lossy(&ran.stderr).into_owned())),
            Err(error) => Err(no_sandbox(error.to_string())),
        }
    }
}

/// The first process inside the sandbox that `bwrap` has made. All the others end with it.
pub(super) fn first_process(bwrap: u32) -> Option<u32> {
    let children = std::fs::read_to_string(format!("/proc/{bwrap}/task/{bwrap}/children")).ok()?;
    children.split_whitespace().next()?.parse().ok()
}
