mod far;
mod storage;
mod transport;

use std::{sync::Arc, time::Duration};

use agentfs_core::{ExecuteOptions, Execution, Executor, Mount, Result, async_trait};
use agentfs_kit::{Settings, StorageBackend, background, log_failure};

use crate::{CommandSettings, output::Output};
use far::{Far, garbled};

pub use transport::{CommandPrefix, Transport, TransportOutput};

/// How long after its timeout a command's answer may take to arrive.
const GRACE: Duration = Duration::from_secs(60);

/// A whole backend on a machine that a [`Transport`] reaches. It is cheap to clone.
///
/// The far side needs a POSIX shell and the utilities of GNU or BusyBox, `flock`, `setsid`, `stat`
/// and `base64` among them. Searches run there, and only the files that may match are fetched.
///
/// The file tools follow no links there, since a permission rule could not be held to their
/// targets.
///
/// ```no_run
/// use agentfs_exec::{CommandPrefix, Remote};
///
/// let docker = CommandPrefix::new("docker", ["exec", "-i", "builder"]);
/// let fs = Remote::builder(docker).root("/app").build();
/// ```
#[derive(Debug, Clone)]
pub struct Remote {
    files: StorageBackend,
    far: Arc<Far>,
    commands: CommandSettings,
}

agentfs_core::forward_backend!(Remote, |this| this.files, executor = Some(this));

/// The options of a [`Remote`].
#[derive(Debug)]
#[must_use]
pub struct RemoteBuilder {
    far: Far,
    settings: Settings,
    commands: CommandSettings,
}

impl Remote {
    /// Starts with the way to reach the far side.
    pub fn builder(transport: impl Transport + 'static) -> RemoteBuilder {
        let far = Far {
            transport: Box::new(transport),
            root: "/".into(),
            staging: "/tmp".into(),
            timeout: Duration::ZERO,
        };
        RemoteBuilder { far, settings: Settings::new(), commands: CommandSettings::new() }
    }
}

impl RemoteBuilder {
    /// The directory that is `/` to the file tools, and where commands start. It must exist.
    ///
    /// The default is `/`, so that tools and commands use the same paths.
    pub fn root(mut self, dir: impl Into<String>) -> Self {
        self.far.root = dir.into();
        self
    }

    /// Where uploads and output wait, from one request to the next. The default is `/tmp`.
    pub fn staging(mut self, dir: impl Into<String>) -> Self {
        self.far.staging = dir.into();
        self
    }

    /// Sets the settings of the files.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets how commands are run. The plain `PATH` is the far side's own.
    pub fn commands(self, commands: CommandSettings) -> Self {
        Self { commands, ..self }
    }

    /// The backend. It makes no request.
    pub fn build(self) -> Remote {
        let far = Arc::new(Far { timeout: self.settings.timeout, ..self.far });
        let files =
            StorageBackend::new(storage::FarStorage(far.clone())).with_settings(self.settings);
        Remote { files, far, commands: self.commands }
    }
}

/// Tells the far side to kill a command, if dropped before it has ended.
struct Running<'a> {
    far: &'a Arc<Far>,
    dir: Option<String>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(dir) = self.dir.take() {
            let far = self.far.clone();
            background::spawn(async move {
                if let Err(error) =
                    far.run(include_str!("sh/cancel.sh"), &[&dir], far.timeout).await
                {
                    log_failure(&error);
                }
            });
        }
    }
}

#[async_trait]
impl Executor for Remote {
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution> {
        let limits = self.commands.limits(command, &options)?;
        let (dir, seconds) =
            (self.far.staging_path(), limits.timeout.as_secs_f64().ceil().to_string());
        let half = limits.max_output_bytes.div_ceil(2).min(1 << 40);
        let variables: Vec<_> =
            self.commands.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let (clear, half_text) =
            (if self.commands.inherit_env { "" } else { "-i" }, half.to_string());
        let mut arguments = vec![&dir, &seconds, &half_text, clear, command];
        arguments.extend(variables.iter().map(String::as_str));

        let mut running = Running { far: &self.far, dir: Some(dir.clone()) };
        let answer =
            self.far.run(include_str!("sh/execute.sh"), &arguments, limits.timeout + GRACE).await?;
        running.dir = None;

        let (header, body) =
            answer.split_at(answer.iter().position(|byte| *byte == b'\n').ok_or_else(garbled)? + 1);
        let header = String::from_utf8_lossy(header);
        let (code, size) = header.trim().split_once(' ').ok_or_else(garbled)?;
        let dropped =
            size.trim().parse::<u64>().map_err(|_| garbled())?.saturating_sub(body.len() as u64);
        let mut output = Output::new(limits.max_output_bytes);
        let (head, tail) = body.split_at(half.min(body.len()));
        output.push(head);
        if dropped > 0 {
            output.skip(dropped);
        }
        output.push(tail);
        Ok(output.finish(code.parse().ok()))
    }

    fn working_dir(&self) -> String {
        self.far.root.clone()
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        mount.path.is_root().then(|| self.working_dir())
    }
}
