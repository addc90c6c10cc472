//! Runs one local process to its end, its timeout or its cancellation (rules X1 and X2).

use std::{
    io::{self, PipeWriter, Write},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitStatus, Stdio},
    sync::LazyLock,
};

use agentfs_core::{Error, ErrorKind, Execution, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe::Receiver,
    process::{Child, Command},
};

use crate::{output::Output, settings::Limits};

/// Models write for bash, so it is used where there is one.
pub(crate) static SHELL: LazyLock<&str> =
    LazyLock::new(|| if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" });

const CHUNK_BYTES: usize = 64 << 10;
/// A pipe holds at most 1 MiB, so what comes after that many chunks is a background child's.
const CHUNKS_IN_A_PIPE: usize = 16;

/// Kills a process group when dropped, unless it is spared first.
pub(crate) struct Group(Option<Pid>);

impl Group {
    /// Starts `command` as the leader of a new group. It takes the command, so that our copies of
    /// the child's pipes are closed.
    pub(crate) fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        let child = command.process_group(0).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok((child, Self(leader)))
    }

    pub(crate) fn spare(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if the whole group has already gone.
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

/// Kills a process group if this process dies first, even by a signal that it cannot catch.
///
/// It is a shell that waits on a pipe. A line on the pipe lets it go, and the pipe closing without
/// one means that we have gone.
struct Lifeline(PipeWriter);

impl Lifeline {
    fn tie(group: &Group) -> io::Result<Option<Self>> {
        let Some(leader) = group.0 else { return Ok(None) };
        let (reader, writer) = io::pipe()?;
        Command::new("/bin/sh")
            .args(["-c", "read -r _ || kill -s KILL -- \"-$1\"", "sh"])
            .arg(leader.as_raw_nonzero().to_string())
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

pub(crate) fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}

pub(crate) async fn run(command: Command, limits: Limits) -> Result<Execution> {
    supervise(command, limits).await.map_err(|error| {
        Error::new(ErrorKind::Other, format!("the command could not be run: {}", error.kind()))
            .with_source(error)
    })
}

async fn supervise(mut command: Command, limits: Limits) -> io::Result<Execution> {
    // One pipe for both streams keeps them in the order that they were written.
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut pipe = Receiver::from_owned_fd(reader.into())?;
    let (mut child, group) = Group::spawn(command)?;
    let _lifeline = Lifeline::tie(&group)?;

    let (mut output, mut chunk, mut is_open) =
        (Output::new(limits.max_output_bytes), vec![0; CHUNK_BYTES], true);
    let mut timeout = std::pin::pin!(tokio::time::sleep(limits.timeout));
    let status = loop {
        tokio::select! {
            status = child.wait() => break Some(status?),
            () = &mut timeout => break None,
            count = pipe.read(&mut chunk), if is_open => match count? {
                0 => is_open = false,
                count => output.push(&chunk[..count]),
            },
        }
    };
    if status.is_some() {
        group.spare();
    } else {
        drop(group);
        child.wait().await?;
    }
    // Straight from the pipe, since the runtime may not have heard yet that it is readable.
    for _ in 0..CHUNKS_IN_A_PIPE {
        let Ok(count @ 1..) = rustix::io::read(&pipe, &mut chunk) else { break };
        output.push(&chunk[..count]);
    }
    // A background child that still writes would be killed by a closed pipe.
    tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
    Ok(output.finish(status.map(exit_code)))
}
