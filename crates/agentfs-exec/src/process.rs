//! Runs one local process to its end, its timeout or its cancellation (rules X1 and X2).

use std::{
    io::{self, PipeWriter, Write},
    path::Path,
    pin::pin,
    process::Stdio,
    sync::LazyLock,
};

use agentfs_core::{Error, ErrorKind, Execution, Result};
use agentfs_remote::internal::{Group, Limits, Output, exit_code};
use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver, process::Command, time::sleep};

/// Models write for bash, so it is used where there is one.
pub(crate) static SHELL: LazyLock<&str> =
    LazyLock::new(|| if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" });

/// The exit code of a process that was sent SIGKILL.
pub(crate) const KILLED: i32 = 137;
const CHUNK_BYTES: usize = 64 << 10;
/// A pipe holds at most 1 MiB, so what comes after that many chunks is a background child's.
const CHUNKS_IN_A_PIPE: usize = 16;

/// Kills a process group if this process dies first, even by a signal that it cannot catch.
///
/// It is a shell that waits on a pipe. A line on the pipe lets it go, and the pipe closing without
/// one means that we have gone.
struct Lifeline(PipeWriter);

impl Lifeline {
    fn tie(group: &Group) -> io::Result<Option<Self>> {
        let Some(leader) = group.leader() else { return Ok(None) };
        let (reader, writer) = io::pipe()?;
        Command::new("/bin/sh")
            .args(["-c", "read -r _ || kill -s KILL -- \"-$1\"", "sh"])
            .arg(leader.to_string())
            .env_clear()
            .current_dir("/")
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Or whatever kills our group would kill it too.
            .process_group(0)
            .spawn()?;
        Ok(Some(Self(writer)))
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        // It fails only if the shell has already gone.
        let _ = self.0.write_all(b"\n");
    }
}

pub(crate) fn could_not_run(error: io::Error) -> Error {
    Error::new(ErrorKind::Other, format!("the command could not be run: {}", error.kind()))
        .with_source(error)
}

pub(crate) async fn run(command: Command, limits: Limits) -> Result<Execution> {
    run_watched(command, limits, sleep(limits.timeout), |_| std::future::pending()).await
}

/// As [`run`], with a future that `watch` makes from the id of the process. If that future ends
/// first, the process is killed, and the reason that it gives becomes a note. `deadline` ends when
/// the time is up.
pub(crate) async fn run_watched<F: Future<Output = String>>(
    command: Command,
    limits: Limits,
    deadline: impl Future<Output = ()>,
    watch: impl FnOnce(u32) -> F,
) -> Result<Execution> {
    supervise(command, limits, deadline, watch).await.map_err(could_not_run)
}

async fn supervise<F: Future<Output = String>>(
    mut command: Command,
    limits: Limits,
    deadline: impl Future<Output = ()>,
    watch: impl FnOnce(u32) -> F,
) -> io::Result<Execution> {
    // One pipe for both streams keeps them in the order that they were written.
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut capture = Capture::new(Receiver::from_owned_fd(reader.into())?, limits);
    let (mut child, group) = Group::spawn(command)?;
    let _lifeline = Lifeline::tie(&group)?;

    let watch = watch(child.id().unwrap_or_default());
    let end = async {
        tokio::select! {
            status = child.wait() => Ok(status),
            why = watch => Err(why),
        }
    };
    let stopped_for = match capture.until(end, deadline).await? {
        Some(Ok(status)) => {
            group.spare();
            return Ok(capture.finish(Some(exit_code(status?))));
        }
        Some(Err(why)) => Some(why),
        None => None,
    };
    drop(group);
    child.wait().await?;
    let mut ran = capture.finish(stopped_for.as_ref().map(|_| KILLED));
    ran.notes.extend(stopped_for);
    Ok(ran)
}

/// A command's output, as it comes through a pipe.
pub(crate) struct Capture {
    pipe: Receiver,
    output: Output,
    chunk: Vec<u8>,
    is_open: bool,
}

impl Capture {
    pub(crate) fn new(pipe: Receiver, limits: Limits) -> Self {
        let output = Output::new(limits.max_output_bytes);
        Self { pipe, output, chunk: vec![0; CHUNK_BYTES], is_open: true }
    }

    /// Reads until `end` does. It gives `None` if `deadline` ends first.
    pub(crate) async fn until<T>(
        &mut self,
        end: impl Future<Output = T>,
        deadline: impl Future<Output = ()>,
    ) -> io::Result<Option<T>> {
        let (mut end, mut deadline) = (pin!(end), pin!(deadline));
        loop {
            tokio::select! {
                biased;
                ended = &mut end => return Ok(Some(ended)),
                () = &mut deadline => return Ok(None),
                count = self.pipe.read(&mut self.chunk), if self.is_open => match count? {
                    0 => self.is_open = false,
                    count => self.output.push(&self.chunk[..count]),
                },
            }
        }
    }

    /// `exit_code` is `None` after a timeout.
    pub(crate) fn finish(self, exit_code: Option<i32>) -> Execution {
        let Self { mut pipe, mut output, mut chunk, .. } = self;
        // Straight from the pipe, since the runtime may not have heard yet that it is readable.
        for _ in 0..CHUNKS_IN_A_PIPE {
            let Ok(count @ 1..) = rustix::io::read(&pipe, &mut chunk) else { break };
            output.push(&chunk[..count]);
        }
        // A background child that still writes would be killed by a closed pipe.
        tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        output.finish(exit_code)
    }
}
