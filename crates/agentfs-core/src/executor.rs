use std::{fmt, time::Duration};

use async_trait::async_trait;
use derive_setters::Setters;

use crate::{CallContext, Mount, Result};

/// Runs shell commands next to a backend's files (rules X1 to X4).
#[async_trait]
pub trait Executor: fmt::Debug + Send + Sync {
    /// Runs `command` in a shell, with stdin closed.
    ///
    /// A command that fails or times out is still `Ok`. Dropping the future kills the command.
    async fn execute(&self, command: &str, options: ExecuteOptions) -> Result<Execution>;

    /// The directory where commands start, as they see it.
    fn working_dir(&self) -> String;

    /// Where commands find the files of `mount`, or `None` if they cannot reach them.
    fn locate(&self, mount: &Mount) -> Option<String>;

    /// Whether commands may use the network, as far as is known.
    fn has_network(&self) -> bool {
        true
    }

    /// Whether a job that a command starts in the background may outlive it.
    fn keeps_background_jobs(&self) -> bool {
        true
    }
}

/// Options of [`Executor::execute`].
#[derive(Debug, Clone, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct ExecuteOptions {
    /// How long the command may run. The default is the executor's own.
    pub timeout: Option<Duration>,
    /// The most output to keep, half from each end. The default is the executor's own.
    pub max_output_bytes: Option<usize>,
    /// What travels with the call. Commands cannot honour a filter, so one that is not open makes
    /// the call unsupported.
    pub context: CallContext,
}

constructor!(ExecuteOptions);

/// How a command ended.
#[derive(Debug, Clone, PartialEq, Eq, Setters)]
#[non_exhaustive]
pub struct Execution {
    /// Stdout and stderr, in the order they were written. Bytes that are not UTF-8 show as U+FFFD.
    pub output: String,
    /// The exit code: 124 after a timeout, and 128 plus the signal after a signal.
    pub exit_code: i32,
    /// Whether the middle of the output was dropped.
    pub truncated: bool,
    /// Whether the command was killed for taking too long.
    pub timed_out: bool,
    /// What the output may not tell, a sentence each: a write that a rule or a quota refused, or a
    /// limit that was reached. Show them beside the output, since programs often ignore such errors.
    pub notes: Vec<String>,
}

constructor!(Execution(output: impl Into<String>, exit_code: i32), truncated, timed_out, notes);
