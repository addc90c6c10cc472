//! History and drafts over disks and memory. The binary's tests have commands and real servers.

#![allow(clippy::unwrap_used, reason = "these are tests and their helpers")]

mod drafts;
mod kills;
mod policies;
mod random;
mod steps;

use std::{path::Path, process::Command, sync::Arc};

use agentfs_core::{Backend, VirtualPath};
use agentfs_disk::Disk;
use tempfile::TempDir;

/// A real directory, with a backend on it.
struct Dir {
    dir: TempDir,
    fs: Arc<dyn Backend>,
}

impl Dir {
    /// `script` fills it.
    fn with(script: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let this = Self { fs: Arc::new(Disk::open(dir.path()).unwrap().sync(false)), dir };
        this.run(script);
        this
    }

    fn new() -> Self {
        Self::with("")
    }

    fn path(&self) -> &Path {
        self.dir.path()
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let mut shell = Command::new("bash");
        let ran = shell.args(["-ec", script]).current_dir(self.path()).output().unwrap();
        assert!(ran.status.success(), "{script}\n{}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8_lossy(&ran.stdout).into_owned()
    }

    /// Every name, kind, mode, target and byte.
    fn picture(&self) -> String {
        self.run("find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort")
    }
}

fn p(path: &str) -> VirtualPath {
    path.parse().unwrap()
}
