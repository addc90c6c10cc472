use std::{sync::Arc, time::Duration};

use agentfs_core::{Capabilities, Capability, Mount, VirtualPath};
use agentfs_kit::{Settings, StorageBackend};
use tokio::sync::Semaphore;

use crate::{
    CommandSettings, Transport,
    ignored::SourceCache,
    runner::{REQUESTS_AT_ONCE, ScriptRunner},
    storage::RemoteStorage,
};

/// A whole backend on a machine that a [`Transport`] reaches. It is cheap to clone.
///
/// The remote machine needs a POSIX shell and the utilities of GNU or BusyBox, `setsid`, `stat` and
/// `base64` among them. Searches run there, and only the files that may match are fetched.
///
/// The file tools follow no links there, since a permission rule could not be held to their
/// targets.
///
/// ```no_run
/// use agentfs_remote::{CommandPrefix, Remote};
///
/// let docker = CommandPrefix::new("docker", ["exec", "-i", "builder"]);
/// let fs = Remote::builder(docker).root("/app").build();
/// ```
#[derive(Debug, Clone)]
pub struct Remote {
    pub(crate) files: StorageBackend,
    pub(crate) storage: RemoteStorage,
    pub(crate) options: Arc<RemoteOptions>,
    pub(crate) ignore_sources: Arc<SourceCache>,
}

#[derive(Debug)]
pub(crate) struct RemoteOptions {
    pub(crate) settings: Settings,
    pub(crate) commands: CommandSettings,
    pub(crate) working_dir: Option<String>,
    pub(crate) gitignore: bool,
    /// Whether a search from `/` passes over system directories such as `/usr`.
    pub(crate) hides_system: bool,
    pub(crate) has_network: bool,
    /// Whether the files end with this process, as those of a disposable sandbox do.
    pub(crate) is_scratch: bool,
}

/// The options of a [`Remote`].
#[derive(Debug)]
#[must_use]
pub struct RemoteBuilder {
    runner: ScriptRunner,
    pub(crate) options: RemoteOptions,
}

impl Remote {
    /// Starts with the way to reach the remote machine.
    pub fn builder(transport: impl Transport + 'static) -> RemoteBuilder {
        let runner = ScriptRunner {
            transport: Box::new(transport),
            root: "/".into(),
            staging: "/tmp".into(),
            timeout: Duration::ZERO,
            turns: Semaphore::new(REQUESTS_AT_ONCE),
        };
        let options = RemoteOptions {
            settings: Settings::new(),
            commands: CommandSettings::new(),
            working_dir: None,
            gitignore: true,
            hides_system: false,
            has_network: true,
            is_scratch: false,
        };
        RemoteBuilder { runner, options }
    }

    pub(crate) fn runner(&self) -> &Arc<ScriptRunner> {
        &self.storage.runner
    }
}

impl RemoteBuilder {
    /// The directory that is `/` to the file tools. It must exist.
    ///
    /// The default is `/`, so that tools and commands use the same paths.
    pub fn root(mut self, dir: impl Into<String>) -> Self {
        self.runner.root = dir.into();
        self
    }

    /// Where commands start, as they see it. It is made if it is missing. The default is the root.
    pub fn working_dir(mut self, dir: impl Into<String>) -> Self {
        self.options.working_dir = Some(dir.into());
        self
    }

    /// Where uploads and output wait, from one request to the next. The default is `/tmp`.
    pub fn staging(mut self, dir: impl Into<String>) -> Self {
        self.runner.staging = dir.into();
        self
    }

    /// Sets the settings of the files.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.options.settings = settings;
        self
    }

    /// Sets how commands are run. The plain `PATH` is the remote machine's own.
    pub fn commands(mut self, commands: CommandSettings) -> Self {
        self.options.commands = commands;
        self
    }

    /// Whether searches pass over what git ignores (rule K4). The default is yes.
    pub fn gitignore(mut self, gitignore: bool) -> Self {
        self.options.gitignore = gitignore;
        self
    }

    /// Says whether commands have a network, so that a model can be told. The default is that they do.
    pub fn has_network(mut self, has_network: bool) -> Self {
        self.options.has_network = has_network;
        self
    }

    /// The backend. It makes no request.
    pub fn build(self) -> Remote {
        let Self { runner, options } = self;
        let root = Mount::new(VirtualPath::root())
            .is_scratch(options.is_scratch)
            .ignores_files(options.gitignore);
        let capabilities = Capabilities::standard()
            .with(Capability::AtomicTree)
            .with(Capability::EmptyDirectories)
            .with_mounts([root]);
        let runner = Arc::new(ScriptRunner { timeout: options.settings.timeout, ..runner });
        let storage = RemoteStorage::new(runner, capabilities);
        let files = StorageBackend::new(storage.clone()).with_settings(options.settings);
        Remote { files, storage, options: Arc::new(options), ignore_sources: Arc::default() }
    }
}
