use agentfs_core::{ExecuteOptions, Execution, Executor, Mount, Result, async_trait};
use agentfs_disk::Disk;
use tokio::process::Command;

use agentfs_remote::CommandSettings;

use crate::process;

/// A [`Disk`], and a shell that starts in its root.
///
/// **It has no isolation.** The file tools stay inside the root, but a command can do anything that
/// this process can. Use [`Sandbox`](crate::Sandbox) unless you would type the commands yourself.
#[derive(Debug, Clone)]
pub struct Shell {
    disk: Disk,
    settings: CommandSettings,
}

agentfs_core::forward_backend!(Shell, |this| this.disk, executor = Some(this));

impl Shell {
    /// Adds `execute` to `disk`.
    pub fn new(disk: Disk, settings: CommandSettings) -> Self {
        Self { disk, settings }
    }
}

#[async_trait]
impl Executor for Shell {
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution> {
        let limits = self.settings.limits(command, &options)?;
        let mut shell = Command::new(*process::SHELL);
        shell
            .args(["-c", "--", command])
            .current_dir(self.disk.host_dir())
            .env_clear()
            .envs(self.settings.local_env());
        process::run(shell, limits).await
    }

    fn working_dir(&self) -> String {
        self.disk.host_dir().display().to_string()
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        mount.host_dir.as_ref().map(|dir| dir.display().to_string())
    }
}
