mod files;
mod layout;
mod scratch;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use agentfs_core::{
    Error, ErrorKind, ExecuteOptions, Execution, Executor, Mount, Result, async_trait,
};
use agentfs_disk::Disk;
use agentfs_kit::{Settings, unblock};
use tokio::process::Command;

use crate::{CommandSettings, process};
use files::Files;
use layout::{Layout, WORKSPACE};

/// A directory, and commands that run on it under [bubblewrap](https://github.com/containers/bubblewrap).
///
/// Commands and file tools see one tree. The directory is `/workspace`, the system's programs are
/// read-only, and the rest is private scratch that lasts as long as this value or a clone of it.
/// Commands have no network and no capabilities, and see no other process. Whatever a command
/// starts is killed when it ends.
///
/// ```no_run
/// # async fn example() -> agentfs_core::Result<()> {
/// let project = agentfs_disk::Disk::open("./project")?;
/// let fs = agentfs_exec::Sandbox::builder(project).network(true).start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Sandbox {
    files: Files,
    layout: Arc<Layout>,
    commands: CommandSettings,
    /// Sets the resource limits, and then runs its arguments.
    prelude: String,
    has_network: bool,
}

agentfs_core::forward_backend!(Sandbox, |this| this.files, executor = Some(this));

/// The options of a [`Sandbox`]. Each resource limit is for one process.
#[derive(Debug, Clone)]
#[must_use]
pub struct SandboxBuilder {
    workspace: Disk,
    settings: Settings,
    commands: CommandSettings,
    network: bool,
    read_only: Vec<(PathBuf, String)>,
    max_cpu_time: Duration,
    max_memory_bytes: u64,
    max_written_file_bytes: u64,
}

impl Sandbox {
    /// Starts with the directory to show as `/workspace`.
    pub fn builder(workspace: Disk) -> SandboxBuilder {
        SandboxBuilder {
            workspace,
            settings: Settings::new(),
            commands: CommandSettings::new(),
            network: false,
            read_only: Vec::new(),
            max_cpu_time: Duration::from_secs(3600),
            max_memory_bytes: 8 << 30,
            max_written_file_bytes: 4 << 30,
        }
    }
}

impl SandboxBuilder {
    /// Sets the settings of the files outside the workspace, which has its own.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets how commands are run.
    pub fn commands(self, commands: CommandSettings) -> Self {
        Self { commands, ..self }
    }

    /// Shares the host's network, its loopback and local services included. The default is no.
    pub fn network(self, network: bool) -> Self {
        Self { network, ..self }
    }

    /// Shows a host directory, read-only, at `path`. The top directory of `path` becomes read-only
    /// with it, so it cannot be `/workspace`, `/tmp` or a system folder.
    pub fn read_only(mut self, host_dir: impl Into<PathBuf>, path: impl Into<String>) -> Self {
        self.read_only.push((host_dir.into(), path.into()));
        self
    }

    /// Limits CPU time. The default is an hour.
    pub fn max_cpu_time(self, max_cpu_time: Duration) -> Self {
        Self { max_cpu_time, ..self }
    }

    /// Limits private writable memory. The default is 8 GiB.
    ///
    /// It is not a limit on address space, which runtimes such as V8 reserve in vast amounts.
    pub fn max_memory_bytes(self, max_memory_bytes: u64) -> Self {
        Self { max_memory_bytes, ..self }
    }

    /// Limits the size of a file that a command writes. The default is 4 GiB.
    pub fn max_written_file_bytes(self, max_written_file_bytes: u64) -> Self {
        Self { max_written_file_bytes, ..self }
    }

    /// Makes the scratch space, and runs one command to prove that isolation works.
    ///
    /// It fails if that cannot be had. It never falls back to the host.
    pub async fn start(self) -> Result<Sandbox> {
        let (seconds, kib) = (self.max_cpu_time.as_secs().max(1), self.max_memory_bytes / 1024);
        let blocks = self.max_written_file_bytes / 512;
        // A limit cannot be set above one that we are under already, and then need not be.
        let prelude = format!(
            "{{ ulimit -t {seconds}; ulimit -d {kib}; ulimit -f {blocks}; ulimit -c 0; }} 2>/dev/null; exec \"$@\""
        );
        let sandbox = unblock(move || {
            let layout = Layout::new(self.workspace.host_dir(), &self.read_only, self.network)?;
            let files = Files::new(self.workspace, &layout, self.settings)?;
            let (commands, has_network) = (self.commands, self.network);
            Ok(Sandbox { files, layout: Arc::new(layout), commands, prelude, has_network })
        })
        .await?;
        match sandbox
            .execute("true", ExecuteOptions::new().timeout(Duration::from_secs(30)))
            .await?
        {
            Execution { exit_code: 0, .. } => Ok(sandbox),
            failed => {
                let message = why_no_sandbox(&failed.output);
                Err(Error::new(ErrorKind::InvalidConfig, message).with_source(failed.output))
            }
        }
    }
}

/// Under AppArmor's restriction a user namespace can be made, but nothing can be set up in it.
fn why_no_sandbox(output: &str) -> &'static str {
    let signs = ["setting up uid map: Permission denied", "RTM_NEWADDR: Operation not permitted"];
    if signs.iter().any(|sign| output.contains(sign)) {
        "bubblewrap could not make a sandbox, most likely because AppArmor restricts user \
         namespaces, as on Ubuntu 24.04. Give bwrap an AppArmor profile that allows `userns`, or \
         run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
    } else {
        "bubblewrap could not make a sandbox. It needs unprivileged user namespaces"
    }
}

#[async_trait]
impl Executor for Sandbox {
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution> {
        let limits = self.commands.limits(command, &options)?;
        let layout = self.layout.clone();
        unblock(move || layout.restore_mount_points()).await?;

        let mut bwrap = Command::new(&self.layout.bwrap);
        // Its own environment can be read from inside, in /proc, so it gets the command's.
        bwrap.env_clear().envs(self.commands.local_env()).args(&self.layout.arguments);
        // Programs keep their settings there, and the host's own is out of reach.
        bwrap.env("HOME", self.commands.env.get("HOME").map_or("/tmp", String::as_str));
        bwrap.args([
            "--",
            "/bin/sh",
            "-c",
            &self.prelude,
            "sh",
            *process::SHELL,
            "-c",
            "--",
            command,
        ]);
        process::run(bwrap, limits).await
    }

    fn working_dir(&self) -> String {
        WORKSPACE.to_owned()
    }

    fn has_network(&self) -> bool {
        self.has_network
    }

    fn keeps_background_jobs(&self) -> bool {
        false
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        let dir = mount.host_dir.as_deref()?;
        let (root, tmp) = (self.layout.scratch.root(), self.layout.scratch.tmp());
        let roots = [(&*root, "/"), (&tmp, "/tmp"), (&self.layout.workspace, WORKSPACE)];
        let extra = self.layout.read_only.iter().map(|(host, path)| (&**host, path.as_str()));
        roots.into_iter().chain(extra).find_map(|(host, path)| {
            let inside: PathBuf =
                Path::new(path).join(dir.strip_prefix(host).ok()?).components().collect();
            Some(inside.display().to_string())
        })
    }
}
