//! Commands over a finished tree (rules X6 and X7).
//!
//! The tree holds the backend that runs commands, and goes on above it through mounts and policies.
//! This puts the commands back on top, so that they take the same way as the file tools.

mod far_nodes;
mod host_copy;
mod in_sandbox;
mod on_remote;
mod parking;
mod turns;
mod view;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use agentfs_core::{
    Backend, Capabilities, Capability, ExecuteOptions, Execution, Executor, Mount, Result,
    VirtualPath, async_trait,
};
use agentfs_kit::Settings;
pub use agentfs_mount::Parking;
use agentfs_mount::SyncBuilder;
use agentfs_safeguards::Safeguards;

use crate::{Sandbox, sandbox::Runner};
use agentfs_remote::Remote;
pub use host_copy::HostCopy;
use view::View;
pub use view::Way;

/// A tree whose commands see every mount, and are held to every policy. It is cheap to clone.
///
/// ```no_run
/// # use agentfs_composite::Composite;
/// # use agentfs_exec::{OneTree, Sandbox};
/// # use agentfs_policy::{Mode, Operation, Permissions, Rule};
/// # async fn example(memories: impl agentfs_core::Backend + 'static) -> agentfs_core::Result<()> {
/// let sandbox = Sandbox::builder(agentfs_disk::Disk::open("./project")?).start().await?;
/// let mounts = Composite::builder(sandbox.clone()).mount("/memories/", memories).build()?;
/// let secrets = Rule::new([Operation::Read, Operation::Write], ["/workspace/**/.env"], Mode::Deny)?;
///
/// let fs = OneTree::builder(Permissions::new(mounts, [secrets])).in_sandbox(&sandbox).await?;
/// // `cat /memories/notes.md` now works, and `cat .env` does not.
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct OneTree {
    files: Arc<dyn Backend>,
    commands: Arc<Commands>,
}

agentfs_core::forward_backend!(OneTree, |this| this.files, executor = Some(this));

/// The options of a [`OneTree`].
#[derive(Debug, Clone)]
#[must_use]
pub struct OneTreeBuilder {
    tree: Arc<dyn Backend>,
    confine: bool,
    shows_mounts: bool,
    way: Option<Way>,
    prefers_guard: bool,
    max_file_bytes: u64,
    max_sync_bytes: Option<u64>,
    parking: Arc<dyn Parking>,
    hidden: Vec<PathBuf>,
    shared: Vec<VirtualPath>,
}

#[derive(Debug)]
struct Commands {
    // Its processes end before the view that they work in.
    machine: Machine,
    view: View,
    /// The mounts that commands see.
    shown: Vec<VirtualPath>,
}

#[derive(Debug)]
enum Machine {
    Sandbox(Runner, Sandbox),
    Remote(Remote),
}

impl OneTree {
    /// Starts with the whole tree, under its policies. A host directory gets the default
    /// [`Safeguards`], unless it is under some already.
    pub fn builder(tree: impl Backend + 'static) -> OneTreeBuilder {
        OneTreeBuilder {
            tree: Safeguards::by_default(Arc::new(tree)),
            shows_mounts: true,
            confine: true,
            way: None,
            prefers_guard: false,
            max_file_bytes: Settings::new().max_file_bytes,
            max_sync_bytes: None,
            parking: Arc::new(parking::InTemporaryDir),
            hidden: Vec::new(),
            shared: Vec::new(),
        }
    }

    /// The same commands, with `files` for everything else.
    ///
    /// To audit commands and all that they do, build on the audited tree, give the unaudited one
    /// here, and audit the result. Each call is then recorded once.
    #[must_use]
    pub fn with_files(self, files: impl Backend + 'static) -> Self {
        Self { files: self.commands.view.for_tools(Arc::new(files)), ..self }
    }

    /// The way that was taken, or `None` if every mount is a plain directory under no policy.
    pub fn way(&self) -> Option<Way> {
        match &self.commands.machine {
            Machine::Sandbox(Runner { guard: Some(_), .. }, _) => Some(Way::Guard),
            _ => self.commands.view.way(),
        }
    }

    fn machine(&self) -> &dyn Executor {
        match &self.commands.machine {
            Machine::Sandbox(_, sandbox) => sandbox,
            Machine::Remote(remote) => remote,
        }
    }
}

impl OneTreeBuilder {
    /// With `false`, commands get the files of their own backend directly, round any policy. The
    /// other mounts are held to the policies either way. The default is `true`.
    pub fn confine(self, confine: bool) -> Self {
        Self { confine, ..self }
    }

    /// With `false`, commands in a sandbox see only the sandbox's own files. The default is `true`.
    pub fn shows_mounts(self, shows_mounts: bool) -> Self {
        Self { shows_mounts, ..self }
    }

    /// Insists on one way. The default is FUSE where it can be had, and else sync, with a warning.
    pub fn way(self, way: Way) -> Self {
        Self { way: Some(way), ..self }
    }

    /// With `true`, the default way is [`Way::Guard`] where that can be had. Every wrapper in the tree
    /// must then answer [`Action::Expose`](agentfs_core::Action::Expose) truly. The default is `false`.
    pub fn prefers_guard(self, prefers_guard: bool) -> Self {
        Self { prefers_guard, ..self }
    }

    /// The largest file that the tree's stores take. The default is 64 MiB.
    pub fn max_file_bytes(self, max_file_bytes: u64) -> Self {
        Self { max_file_bytes, ..self }
    }

    /// The most that sync copies of one mount. The default is 4 GiB.
    pub fn max_sync_bytes(self, max_sync_bytes: u64) -> Self {
        Self { max_sync_bytes: Some(max_sync_bytes), ..self }
    }

    /// Where sync keeps a command's changes if they cannot be stored. The default is a new temporary
    /// directory each time.
    pub fn parking(self, parking: Arc<dyn Parking>) -> Self {
        Self { parking, ..self }
    }

    /// Hides a host file that a system folder would show, such as a database of the tree's.
    pub fn hide(mut self, host_path: impl Into<PathBuf>) -> Self {
        self.hidden.push(host_path.into());
        self
    }

    fn sync(&self, dirs: Vec<VirtualPath>) -> SyncBuilder {
        let sync = SyncBuilder::new(self.tree.clone(), dirs, self.parking.clone());
        match self.max_sync_bytes {
            Some(bytes) => sync.max_bytes(bytes),
            None => sync,
        }
    }

    fn finish(self, commands: Commands) -> OneTree {
        OneTree { files: commands.view.for_tools(self.tree), commands: Arc::new(commands) }
    }
}

/// A change that is under way cannot be stopped, and recording a large one takes a while. So a command
/// that is waiting for one is given a moment afterwards, and is not killed with its work done.
async fn grace(view: &View, runner: &Runner) {
    const NO_WAIT: Duration = Duration::from_millis(2);
    const MOMENT: Duration = Duration::from_millis(250);
    let started = Instant::now();
    view.wait_for_rename().await;
    if let Some(guard) = &runner.guard {
        guard.wait_for_call().await;
    }
    if started.elapsed() > NO_WAIT {
        tokio::time::sleep(MOMENT).await;
    }
}

fn is_read_only(mount: &Mount, capabilities: &Capabilities) -> bool {
    mount.is_read_only || !capabilities.has(Capability::Write)
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl Executor for OneTree {
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution> {
        let Commands { machine, view, .. } = &*self.commands;
        let context = options.context.clone();
        match machine {
            Machine::Sandbox(runner, _) => {
                let limits = runner.check(command, &options)?;
                let grace = grace(view, runner);
                let run = async {
                    let Some(guard) = &runner.guard else {
                        return runner.run(command, limits, grace).await;
                    };
                    guard.refresh(&context).await?;
                    let mut ran = runner.run(command, limits, grace).await?;
                    ran.notes.extend(guard.settle().await?.iter().map(view::note));
                    Ok(ran)
                };
                view.around(&context, Box::pin(run)).await
            }
            Machine::Remote(remote) => {
                view.around(&context, remote.execute(command, options)).await
            }
        }
    }

    fn working_dir(&self) -> String {
        self.machine().working_dir()
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        let path = self.commands.shown.iter().find(|path| **path == mount.path)?;
        Some(match &self.commands.machine {
            Machine::Sandbox(_, sandbox) => sandbox.setup().layout.for_commands(path).to_string(),
            Machine::Remote(remote) => {
                let root = remote.locate(&Mount::new(VirtualPath::root()))?;
                if path.is_root() { root } else { format!("{}{path}", root.trim_end_matches('/')) }
            }
        })
    }

    fn has_network(&self) -> bool {
        self.machine().has_network()
    }

    fn keeps_background_jobs(&self) -> bool {
        self.machine().keeps_background_jobs()
    }
}
