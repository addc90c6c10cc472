use std::{fmt, time::Duration};

use agentfs_core::{Bytes, Error, Result, async_trait};

use crate::quote::quote;

/// The way to another machine. [`Remote`](crate::Remote) makes a whole backend of it.
///
/// As for a [`Storage`](agentfs_kit::Storage), fail with `Unavailable` if a request surely was not
/// made, and with `OutcomeUnknown` if it may have been. Never send a script again that may have run.
#[async_trait]
pub trait Transport: fmt::Debug + Send + Sync {
    /// Runs a POSIX shell script to its end, and gives all its output, byte for byte.
    ///
    /// The adapter gives up after `timeout`, so pass it on if the remote machine takes one.
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput>;

    /// Creates the file at an absolute path, in a directory that exists.
    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()>;

    /// Fetches the file at an absolute path, if there is one.
    async fn download(&self, path: &str) -> Result<Option<Bytes>>;

    /// Waits until the remote machine can take requests. It is awaited at the start of each call,
    /// under no timeout, so that a machine may take minutes to start. It must be quick from then
    /// on.
    async fn ready(&self) -> Result<()> {
        Ok(())
    }
}

/// How a script ended.
#[derive(Debug, Clone, Default)]
pub struct TransportOutput {
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error, which is only used to explain a failure.
    pub stderr: Vec<u8>,
    /// Its exit code.
    pub exit_code: i32,
}

impl TransportOutput {
    /// Puts the three together.
    pub fn new(stdout: Vec<u8>, stderr: Vec<u8>, exit_code: i32) -> Self {
        Self { stdout, stderr, exit_code }
    }
}

/// Passes on the `outcome` of a request that would have used up the uploaded `file`. If the machine
/// was too busy to take it, the file is removed, since the next try uploads another.
pub async fn remove_if_turned_away<T: Send>(
    transport: &dyn Transport,
    file: &str,
    outcome: Result<T>,
) -> Result<T> {
    if outcome.as_ref().err().and_then(Error::retry_after).is_some() {
        // If this fails too, only a scratch file is left.
        let _ = transport.run(&format!("rm -f {}", quote(file)), Duration::from_secs(10)).await;
    }
    outcome
}
