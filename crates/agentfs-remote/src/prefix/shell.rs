//! A shell on the remote machine that runs one script after another.

use std::io;

use agentfs_core::Result;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdin, ChildStdout},
};

use crate::{
    TransportOutput,
    group::{Group, exit_code},
    runner::lost,
};

/// An exit code has three digits here, so that what ends an answer has a fixed length.
const CODE_BYTES: usize = 3;

/// Dropping it kills the local command.
pub(super) struct Shell {
    child: Child,
    group: Group,
    stdin: ChildStdin,
    stdout: ChildStdout,
    stderr: ChildStderr,
}

impl Shell {
    pub(super) fn new((mut child, group): (Child, Group)) -> Result<Self> {
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => {
                Ok(Self { child, group, stdin, stdout, stderr })
            }
            _ => Err(lost()),
        }
    }

    pub(super) fn if_alive(mut self) -> Option<Self> {
        if matches!(self.child.try_wait(), Ok(None)) {
            return Some(self);
        }
        // It has ended, so its process id may be another's by now, and must not be killed.
        self.group.spare();
        None
    }

    /// Gives the script's output, and the shell if it can take another. If the shell ends instead,
    /// the output is the shell's own.
    pub(super) async fn run(mut self, script: &str) -> Result<(TransportOutput, Option<Self>)> {
        // This marks the end of the output. It is random, so no output holds it by chance.
        let end = uuid::Uuid::new_v4().simple().to_string();
        // The shell reads the whole group before running any of it, so half a script never runs.
        let request =
            format!("{{ (\n{script}\n) </dev/null; printf %03d{end} $?; printf {end} >&2; }}\n");
        // If the remote machine stops reading, its exit code and stderr say why.
        let (_, stdout, stderr) = tokio::join!(
            self.stdin.write_all(request.as_bytes()),
            read_until(&mut self.stdout, &end),
            read_until(&mut self.stderr, &end),
        );
        let broken = |error| lost().with_source(error);
        let (mut stdout, is_whole) = stdout.map_err(broken)?;
        let (stderr, _) = stderr.map_err(broken)?;
        if !is_whole {
            drop(self.stdin);
            let status = self.child.wait().await.map_err(broken)?;
            self.group.spare();
            return Ok((TransportOutput::new(stdout, stderr, exit_code(status)), None));
        }
        let code = stdout.split_off(stdout.len().saturating_sub(CODE_BYTES));
        let code = String::from_utf8_lossy(&code).parse().map_err(|_| lost())?;
        Ok((TransportOutput::new(stdout, stderr, code), Some(self)))
    }
}

/// Reads up to the marker `end`. Gives what came before it, and whether the marker came at all.
async fn read_until(from: &mut (impl AsyncRead + Unpin), end: &str) -> io::Result<(Vec<u8>, bool)> {
    let mut bytes = Vec::new();
    loop {
        let searched = bytes.len().saturating_sub(end.len());
        bytes.reserve(64 << 10);
        if from.read_buf(&mut bytes).await? == 0 {
            return Ok((bytes, false));
        }
        if let Some(at) = memchr::memmem::find(&bytes[searched..], end.as_bytes()) {
            bytes.truncate(searched + at);
            return Ok((bytes, true));
        }
    }
}
