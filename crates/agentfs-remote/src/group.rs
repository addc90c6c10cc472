//! A local process, together with those that it starts.

use std::{io, process::ExitStatus};

use tokio::process::{Child, Command};

/// Kills a process group when dropped, unless it is spared first.
///
/// Where there are no groups, the process alone is killed, when its [`Child`] is dropped.
#[derive(Debug)]
pub struct Group(Option<u32>);

impl Group {
    /// Starts `command` as the leader of a new group. It takes the command, so that our copies of
    /// the child's pipes are closed.
    pub fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        #[cfg(unix)]
        command.process_group(0);
        let child = command.kill_on_drop(cfg!(not(unix))).spawn()?;
        let leader = child.id();
        Ok((child, Self(leader)))
    }

    /// The id of the process that was started.
    pub fn leader(&self) -> Option<u32> {
        self.0
    }

    /// Lets the group go on.
    pub fn spare(mut self) {
        self.0 = None;
    }
}

#[cfg(unix)]
impl Drop for Group {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};

        if let Some(leader) = self.0.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // It fails only if the whole group has already gone.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// The code that a shell would report.
pub fn exit_code(status: ExitStatus) -> i32 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal;
    }
    status.code().unwrap_or(-1)
}
