use std::{collections::BTreeMap, ffi::OsString, fmt, time::Duration};

use agentfs_core::{Error, ErrorKind, ExecuteOptions, Result};

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// Linux allows one argument 128 KiB.
const MAX_COMMAND_BYTES: usize = 100_000;
const PLAIN_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// How commands are run, unless a call says otherwise.
#[derive(Clone)]
#[must_use]
pub struct CommandSettings {
    timeout: Duration,
    max_output_bytes: usize,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) inherit_env: bool,
}

/// The limits of one command.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How long it may run.
    pub timeout: Duration,
    /// How much of its output is kept.
    pub max_output_bytes: usize,
}

impl Default for CommandSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(120),
            max_output_bytes: 100_000,
            env: BTreeMap::new(),
            inherit_env: false,
        }
    }
}

impl CommandSettings {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long a command may run. The default is 120 s. Fails for 0, or for more than an hour.
    pub fn timeout(self, timeout: Duration) -> Result<Self> {
        check_timeout(timeout)?;
        Ok(Self { timeout, ..self })
    }

    /// The most output to keep, half from each end. The default is 100,000 bytes.
    pub fn max_output_bytes(self, max_output_bytes: usize) -> Self {
        Self { max_output_bytes, ..self }
    }

    /// Sets a variable. Otherwise commands get only a plain `PATH`.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Gives commands this process's environment, secrets and all, or a remote one's own.
    pub fn inherit_env(self, inherit_env: bool) -> Self {
        Self { inherit_env, ..self }
    }

    /// Checks a call, and gives its limits.
    pub fn limits(&self, command: &str, options: &ExecuteOptions) -> Result<Limits> {
        if !options.context.filter.is_open() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a command cannot be held to path rules",
            ));
        }
        if command.contains('\0') || command.len() > MAX_COMMAND_BYTES {
            let message =
                "a command has at most 100,000 bytes, and no NUL. Put a long one in a script";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let timeout = options.timeout.unwrap_or(self.timeout);
        check_timeout(timeout)?;
        Ok(Limits {
            timeout,
            max_output_bytes: options.max_output_bytes.unwrap_or(self.max_output_bytes),
        })
    }

    /// The value that [`env`](Self::env) gave a variable.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str)
    }

    /// The whole environment of a command on this machine.
    pub fn local_env(&self) -> BTreeMap<OsString, OsString> {
        let mut env = BTreeMap::from([("PATH".into(), PLAIN_PATH.into())]);
        if self.inherit_env {
            env.extend(std::env::vars_os());
        }
        env.extend(self.env.iter().map(|(name, value)| (name.into(), value.into())));
        env
    }
}

fn check_timeout(timeout: Duration) -> Result<()> {
    if timeout.is_zero() || timeout > MAX_TIMEOUT {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            "the timeout must be above 0 and at most 3600 seconds",
        ));
    }
    Ok(())
}

// The values of variables may be secrets.
impl fmt::Debug for CommandSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandSettings")
            .field("timeout", &self.timeout)
            .field("max_output_bytes", &self.max_output_bytes)
            .field("env", &self.env.keys())
            .field("inherit_env", &self.inherit_env)
            .finish()
    }
}
