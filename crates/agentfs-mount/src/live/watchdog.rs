//! Taking a mount away when this process ends, however it ends (rule F5).
//!
//! `fusermount3` can do that too, but before version 3.15 only for root.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

/// It waits for a line. If the pipe closes without one, its writer has died.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
PATH=/usr/bin:/bin:$PATH
read -r line && exit
umount -l -c "$1" || fusermount3 -uz "$1" || fusermount -uz "$1"
[ "$2" = false ] || rmdir "$1"
"#;

#[derive(Debug)]
pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(crate) fn start(dir: &Path, removes_dir: bool) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", SCRIPT, "agentfs-unmount"])
            .arg(dir)
            .arg(removes_dir.to_string())
            .current_dir("/");
        // A kill of our whole group must spare it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().map(Self)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}
