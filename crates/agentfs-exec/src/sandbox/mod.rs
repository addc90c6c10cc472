mod arguments;
mod bind;
mod bubblewrap;
mod caches;
mod errors;
mod etc;
mod files;
#[cfg_attr(not(target_os = "linux"), path = "no_guarding.rs")]
mod guarding;
mod home;
mod home_dir;
mod kept;
mod lasting;
mod layout;
mod monitor;
mod mount_table;
#[cfg_attr(not(target_os = "linux"), path = "no_overlays.rs")]
mod overlays;
mod runner;
pub(crate) mod scratch;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use agentfs_core::{ExecuteOptions, Execution, Executor, Mount, Result, async_trait};
use agentfs_disk::Disk;
use agentfs_kit::{Settings, unblock};
use agentfs_remote::CommandSettings;
use derive_setters::Setters;

pub(crate) use bind::{Bind, MountPoints};
use files::Files;
pub(crate) use guarding::{Area, Guarding};
pub use home::{Cache, Home};
pub(crate) use layout::WORKSPACE;
use layout::{Layout, Wanted};
use monitor::LimitMonitor;
pub(crate) use mount_table::MountTable;
pub(crate) use runner::{Runner, Setup};

/// What a lasting sandbox is held to, unless it is set.
const LASTING_PROCESSES: u64 = 4096;
const LASTING_SCRATCH_BYTES: u64 = 8 << 30;

/// A directory, and commands that run on it under [bubblewrap](https://github.com/containers/bubblewrap).
///
/// Commands and file tools see one tree. The directory is `/workspace`, the system's programs are
/// read-only, and the rest is private scratch that lasts as long as this value or a clone of it.
/// Commands have no network and no capabilities, and see no other process. Whatever a command
/// starts is killed when it ends, unless the sandbox is [lasting](SandboxBuilder::lasting).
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
    runner: Arc<Runner>,
}

agentfs_core::forward_backend!(Sandbox, |this| this.files, executor = Some(this));

/// The options of a [`Sandbox`].
#[derive(Debug, Clone, Setters)]
#[setters(strip_option)]
#[must_use]
pub struct SandboxBuilder {
    #[setters(skip)]
    workspace: Disk,
    /// Sets the settings of the files outside the workspace, which has its own.
    settings: Settings,
    /// Sets how commands are run.
    commands: CommandSettings,
    #[setters(skip)]
    wanted: Wanted,
    /// Keeps one sandbox for all commands, so that a server started with `&` is there for the next.
    /// It ends with this value and its clones, or with this process. The default is no.
    #[setters(rename = "lasting")]
    is_lasting: bool,
    /// Limits the processes of a whole sandbox. The default is 4,096 if it lasts, and else none.
    max_processes: Option<u64>,
    /// Kills a sandbox whose scratch grows past this. The default is 8 GiB if it lasts, and else
    /// none.
    max_scratch_bytes: Option<u64>,
    /// Limits each process's CPU time. The default is an hour.
    max_cpu_time: Duration,
    /// Limits each process's private writable memory. The default is 8 GiB.
    ///
    /// It is not a limit on address space, which runtimes such as V8 reserve in vast amounts.
    max_memory_bytes: u64,
    /// Limits the size of a file that a command writes. The default is 4 GiB.
    max_written_file_bytes: u64,
}

impl Sandbox {
    /// Starts with the directory to show as `/workspace`.
    pub fn builder(workspace: Disk) -> SandboxBuilder {
        SandboxBuilder {
            workspace,
            settings: Settings::new(),
            commands: CommandSettings::new(),
            wanted: Wanted::default(),
            is_lasting: false,
            max_processes: None,
            max_scratch_bytes: None,
            max_cpu_time: Duration::from_secs(3600),
            max_memory_bytes: 8 << 30,
            max_written_file_bytes: 4 << 30,
        }
    }

    /// Fails, and says what is missing, if no sandbox can be made on this machine for `workspace`.
    pub async fn check_machine(workspace: impl Into<PathBuf>) -> Result<()> {
        let workspace = workspace.into();
        unblock(move || bubblewrap::Bubblewrap::find(&workspace)?.try_out()).await
    }

    pub(crate) fn setup(&self) -> &Arc<Setup> {
        &self.runner.setup
    }
}

impl SandboxBuilder {
    /// Shares the host's network, its loopback and local services included. The default is no.
    pub fn network(mut self, network: bool) -> Self {
        self.wanted.network = network;
        self
    }

    /// Shows a host directory, read-only, at `path`. The top directory of `path` becomes read-only
    /// with it, so it cannot be `/workspace` or a system folder.
    pub fn read_only(mut self, host_dir: impl Into<PathBuf>, path: impl Into<String>) -> Self {
        self.wanted.read_only.push((host_dir.into(), path.into()));
        self
    }

    /// Shows a toolchain, or a file outside the home, read-only at its own path, as the system's folders are. Like those, it is
    /// not held to rules under a [`OneTree`](crate::OneTree). One that is missing is passed over.
    pub fn programs(mut self, host_dir: impl Into<PathBuf>) -> Self {
        self.wanted.programs.push(host_dir.into());
        self
    }

    /// Hides a host file or directory that a read-only one would show, such as a toolchain's token.
    pub fn hide(mut self, host_path: impl Into<PathBuf>) -> Self {
        self.wanted.hidden.push(host_path.into());
        self
    }

    /// Has `path` lead to `target` for commands. With the workspace's host path and `/workspace`,
    /// what was installed there on the host still runs. A path in `/workspace` is passed over.
    pub fn link(mut self, path: impl Into<PathBuf>, target: impl Into<String>) -> Self {
        self.wanted.links.push((path.into(), target.into()));
        self
    }

    /// Has commands find `mount`, which is directly in `/`, at `path`, and gives them a link in its
    /// place. The tools' paths do not change.
    ///
    /// With `/workspace` and its host path, commands start there, and the paths that they write into
    /// files hold on the host too. No rule then binds commands in the scratch outside `/tmp`.
    pub fn move_mount(mut self, mount: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.wanted.moved.push((mount.into(), path.into()));
        self
    }

    /// Gives commands a home that lasts. The default is none, and `HOME` is then `/tmp`.
    pub fn home(mut self, home: Home) -> Self {
        self.wanted.home = Some(home);
        self
    }

    /// Makes the scratch space, and runs one command to prove that isolation works.
    ///
    /// It fails if that cannot be had. It never falls back to the host.
    pub async fn start(self) -> Result<Sandbox> {
        let (files, setup, table) = unblock(move || self.set_up()).await?;
        Ok(Sandbox { files, runner: Arc::new(Runner::start(Arc::new(setup), table, None).await?) })
    }

    fn set_up(self) -> Result<(Files, Setup, MountTable)> {
        let processes = self.max_processes.or(self.is_lasting.then_some(LASTING_PROCESSES));
        let scratch = self.max_scratch_bytes.or(self.is_lasting.then_some(LASTING_SCRATCH_BYTES));
        let seconds = self.max_cpu_time.as_secs().max(1);
        let kib = self.max_memory_bytes / 1024;
        let blocks = self.max_written_file_bytes / 512;
        let mut limits =
            format!("ulimit -t {seconds}; ulimit -d {kib}; ulimit -f {blocks}; ulimit -c 0");
        if let Some(processes) = processes {
            // The first is bash's name for it, and the second dash's.
            limits += &format!("; ulimit -u {processes} || ulimit -p {processes}");
        }
        // A limit cannot be set above one that we are under already, and then need not be.
        let prelude = format!("{{ {limits}; }} 2>/dev/null; exec \"$@\"");

        let layout = Layout::new(self.workspace.host_dir(), &self.wanted)?;
        let files = Files::new(self.workspace, &layout, self.settings)?;
        let table =
            MountTable::new(&layout, [layout.own_binds()?, layout.data.clone()].concat(), &[])?;
        let monitor = Arc::new(LimitMonitor::new(&layout.scratch, processes, scratch));
        let commands = match &layout.kept {
            Some(kept) if self.commands.variable("HOME").is_none() => {
                self.commands.env("HOME", kept.home.at.as_str())
            }
            _ => self.commands,
        };
        let is_lasting = self.is_lasting;
        Ok((files, Setup { layout, commands, prelude, is_lasting, monitor }, table))
    }
}

#[async_trait]
impl Executor for Sandbox {
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution> {
        self.runner
            .run(command, self.runner.check(command, &options)?, std::future::ready(()))
            .await
    }

    fn working_dir(&self) -> String {
        self.setup().layout.working_dir().to_owned()
    }

    fn has_network(&self) -> bool {
        self.setup().layout.has_network
    }

    fn keeps_background_jobs(&self) -> bool {
        self.setup().is_lasting
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        let dir = mount.host_dir.as_deref()?;
        let layout = &self.setup().layout;
        layout.own_binds().ok()?.iter().chain(layout.read_only()).find_map(|bind| {
            let at = layout.for_commands(&bind.at);
            let inside = Path::new(at.as_str()).join(dir.strip_prefix(&bind.source).ok()?);
            Some(inside.components().collect::<PathBuf>().display().to_string())
        })
    }
}
