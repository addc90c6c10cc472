//! A transport made of a local command.

mod shell;

use std::{ffi::OsString, process::Stdio, sync::Arc, time::Duration};

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::{
    Transport, TransportOutput,
    group::{Group, exit_code},
    quote::quote,
    runner::{REQUESTS_AT_ONCE, lost},
};
use shell::Shell;

/// A transport that is any command which runs its arguments elsewhere and passes stdin on:
/// `docker exec -i NAME`, `kubectl exec -i POD --` or `ssh HOST`.
///
/// It adds only the word `sh`, and sends each script on stdin. So it does not matter whether the
/// command parses its arguments again, as `ssh` does.
#[derive(Clone)]
pub struct CommandPrefix {
    program: OsString,
    arguments: Vec<OsString>,
    /// The shells that wait for a script, if shells are kept.
    idle: Option<Arc<Mutex<Vec<Shell>>>>,
}

impl CommandPrefix {
    /// The command, and the arguments that come before the remote machine's.
    pub fn new(
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { program: program.into(), arguments, idle: None }
    }

    /// Keeps a few shells open, and sends each many scripts, so that a request does not pay for
    /// starting the command. It must pass stdin, stdout and stderr on as they come, and keep the last
    /// two apart, as `docker`, `kubectl` and `ssh` do.
    #[must_use]
    pub fn keep_shells(self, keep: bool) -> Self {
        Self { idle: keep.then(Arc::default), ..self }
    }

    fn spawn(&self) -> Result<(Child, Group)> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).arg("sh");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Group::spawn(command).map_err(|error| {
            let message =
                format!("the command that reaches the sandbox cannot be run: {}", error.kind());
            Error::new(ErrorKind::InvalidConfig, message).with_source(error)
        })
    }

    /// Gives `input` to a new shell, and waits for that to end.
    async fn feed(&self, input: &[&[u8]]) -> Result<TransportOutput> {
        let (mut child, group) = self.spawn()?;
        let stdin = child.stdin.take();
        let write = async move {
            let Some(mut stdin) = stdin else { return };
            for part in input {
                // If the remote machine stops reading, its exit code and stderr say why.
                let _ = stdin.write_all(part).await;
            }
        };
        let ((), ended) = tokio::join!(write, child.wait_with_output());
        group.spare();
        let ended = ended.map_err(|error| lost().with_source(error))?;
        Ok(TransportOutput::new(ended.stdout, ended.stderr, exit_code(ended.status)))
    }

    /// Runs a script in an idle shell, or in a new one if none is alive, and keeps the shell.
    async fn run_in_kept(&self, idle: &Mutex<Vec<Shell>>, script: &str) -> Result<TransportOutput> {
        let kept = std::iter::from_fn(|| idle.lock().pop()).find_map(Shell::if_alive);
        let shell = match kept {
            Some(shell) => shell,
            None => Shell::new(self.spawn()?)?,
        };
        let (output, shell) = shell.run(script).await?;
        let mut idle = idle.lock();
        if idle.len() < REQUESTS_AT_ONCE
            && let Some(shell) = shell
        {
            idle.push(shell);
        }
        Ok(output)
    }
}

#[async_trait]
impl Transport for CommandPrefix {
    async fn run(&self, script: &str, _: Duration) -> Result<TransportOutput> {
        match &self.idle {
            Some(idle) => self.run_in_kept(idle, script).await,
            // The shell reads the whole group before running any of it, so half a script never runs.
            None => self.feed(&[b"{\n", script.as_bytes(), b"\n} </dev/null\n"]).await,
        }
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
agentfs_kit::debug_only!(CommandPrefix { program });
