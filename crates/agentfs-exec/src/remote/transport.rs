use std::{ffi::OsString, fmt, process::Stdio, time::Duration};

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::{io::AsyncWriteExt, process::Command};

use super::far::quote;
use crate::process::{Group, exit_code};

/// The way to another machine. [`Remote`](crate::Remote) makes a whole backend of it.
///
/// As for a [`Storage`](agentfs_kit::Storage), fail with `Unavailable` if a request surely was not
/// made, and with `OutcomeUnknown` if it may have been.
#[async_trait]
pub trait Transport: fmt::Debug + Send + Sync {
    /// Runs a POSIX shell script to its end, and gives all its output, byte for byte.
    ///
    /// The adapter gives up after `timeout`, so pass it on if the far side takes one.
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput>;

    /// Creates the file at an absolute path, in a directory that exists.
    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()>;

    /// Fetches the file at an absolute path, if there is one.
    async fn download(&self, path: &str) -> Result<Option<Bytes>>;
}

/// How a script ended.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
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

/// A transport that is any command which runs its arguments elsewhere and passes stdin on:
/// `docker exec -i NAME`, `kubectl exec -i POD --` or `ssh HOST`.
///
/// It adds only the word `sh`, and sends each script on stdin. So it does not matter whether the
/// command parses its arguments again, as `ssh` does.
#[derive(Clone)]
pub struct CommandPrefix {
    program: OsString,
    arguments: Vec<OsString>,
}

impl CommandPrefix {
    /// The command, and the arguments that come before the far side's.
    pub fn new(
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self { program: program.into(), arguments: arguments.into_iter().map(Into::into).collect() }
    }

    async fn feed(&self, input: &[&[u8]]) -> Result<TransportOutput> {
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .arg("sh")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (mut child, group) = Group::spawn(command).map_err(|error| {
            let message =
                format!("the command that reaches the sandbox cannot be run: {}", error.kind());
            Error::new(ErrorKind::InvalidConfig, message).with_source(error)
        })?;
        let stdin = child.stdin.take();
        let write = async move {
            let Some(mut stdin) = stdin else { return };
            for part in input {
                // If the far side stops reading, its exit code and stderr say why.
                let _ = stdin.write_all(part).await;
            }
        };
        let ((), ended) = tokio::join!(write, child.wait_with_output());
        group.spare();
        let ended = ended.map_err(|error| super::far::lost().with_source(error))?;
        Ok(TransportOutput::new(ended.stdout, ended.stderr, exit_code(ended.status)))
    }
}

#[async_trait]
impl Transport for CommandPrefix {
    async fn run(&self, script: &str, _: Duration) -> Result<TransportOutput> {
        // The shell reads the whole group before running any of it, so half a script never runs.
        self.feed(&[b"{\n", script.as_bytes(), b"\n} </dev/null\n"]).await
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        let encoded = agentfs_kit::unblock(move || Ok(STANDARD.encode(bytes))).await?;
        let start = format!("umask 077; base64 -d > {} <<'-'\n", quote(path));
        match self.feed(&[start.as_bytes(), encoded.as_bytes(), b"\n-\n"]).await? {
            TransportOutput { exit_code: 0, .. } => Ok(()),
            failed => Err(transfer_failed(&failed)),
        }
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        let script = format!("[ -f {0} ] || exit 44; cat {0}", quote(path));
        match self.run(&script, Duration::MAX).await? {
            TransportOutput { exit_code: 0, stdout, .. } => Ok(Some(stdout.into())),
            TransportOutput { exit_code: 44, .. } => Ok(None),
            failed => Err(transfer_failed(&failed)),
        }
    }
}

fn transfer_failed(output: &TransportOutput) -> Error {
    Error::new(ErrorKind::Unavailable, "the transfer to or from the sandbox failed. Try again")
        .with_source(String::from_utf8_lossy(&output.stderr).into_owned())
}

// The arguments may hold a token.
impl fmt::Debug for CommandPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandPrefix").field("program", &self.program).finish_non_exhaustive()
    }
}
