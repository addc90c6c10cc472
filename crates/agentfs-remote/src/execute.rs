//! Running a user's command on the remote machine.

use std::{sync::Arc, time::Duration};

use agentfs_core::{
    Error, ErrorKind, ExecuteOptions, Execution, Executor, Mount, Result, async_trait,
};
use agentfs_kit::{background, log_failure};

use crate::{
    Remote,
    output::Output,
    quote::quote,
    runner::{ScriptRunner, garbled},
};

/// How long after its timeout a command's answer may take to arrive.
const GRACE: Duration = Duration::from_secs(60);
/// The exit code of a process that was sent SIGKILL.
const KILLED: i32 = 137;

/// Tells the remote machine to kill a command, if dropped before it has ended.
struct Running<'a> {
    runner: &'a Arc<ScriptRunner>,
    /// The command's staging directory, by which `cancel.sh` finds it. It is `None` once the
    /// command has ended.
    dir: Option<String>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(dir) = self.dir.take() {
            let runner = self.runner.clone();
            background::spawn(async move {
                let script = include_str!("sh/cancel.sh");
                if let Err(error) =
                    runner.run_when_free(script, &[quote(&dir)], runner.timeout).await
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
        let runner = self.runner();
        let settings = &self.options.commands;
        let limits = settings.limits(command, &options)?;
        runner.transport.ready().await?;

        let dir = runner.staging_path();
        let seconds = limits.timeout.as_secs_f64().ceil().to_string();
        let half = limits.max_output_bytes.div_ceil(2).min(1 << 40);
        let variables: Vec<_> =
            settings.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let clear = if settings.inherit_env { "" } else { "-i" };
        let half_text = half.to_string();
        let start = self.options.working_dir.as_deref().unwrap_or(".");
        let mut arguments = vec![&dir, &seconds, &half_text, clear, start, command];
        arguments.extend(variables.iter().map(String::as_str));

        let mut running = Running { runner, dir: Some(dir.clone()) };
        let script = include_str!("sh/execute.sh");
        let words = Vec::from_iter(arguments.into_iter().map(quote));
        let answer = runner.run_when_free(script, &words, limits.timeout + GRACE).await?;
        running.dir = None;
        parse(&answer, half, limits.max_output_bytes)
    }

    fn working_dir(&self) -> String {
        self.options.working_dir.as_ref().unwrap_or(&self.runner().root).clone()
    }

    fn locate(&self, mount: &Mount) -> Option<String> {
        mount.path.is_root().then(|| self.runner().root.clone())
    }

    fn has_network(&self) -> bool {
        self.options.has_network
    }
}

/// Reads what `execute.sh` printed.
fn parse(answer: &[u8], half: usize, max_output_bytes: usize) -> Result<Execution> {
    let header_end = answer.iter().position(|byte| *byte == b'\n').ok_or_else(garbled)?;
    let (header, body) = answer.split_at(header_end + 1);
    let header = String::from_utf8_lossy(header);
    let (code, size) = header.trim().split_once(' ').ok_or_else(garbled)?;
    let size = size.trim().parse::<u64>().map_err(|_| garbled())?;

    let mut output = Output::new(max_output_bytes);
    let (head, tail) = body.split_at(half.min(body.len()));
    output.push(head);
    let dropped = size.saturating_sub(body.len() as u64);
    if dropped > 0 {
        output.skip(dropped);
    }
    output.push(tail);
    let not_run =
        |why| Error::new(ErrorKind::Other, format!("the command was not run, since {why}"));
    match code {
        "timeout" => Ok(output.finish(None)),
        "crowded" => {
            let mut ran = output.finish(Some(KILLED));
            ran.notes
                .push("The command was killed: the sandbox could start no more processes.".into());
            Ok(ran)
        }
        "unstaged" => Err(not_run("the sandbox's staging directory is full, missing or read-only")),
        "nowhere" => Err(not_run("the directory where commands start cannot be entered")),
        _ => Ok(output.finish(Some(code.parse().map_err(|_| garbled())?))),
    }
}
