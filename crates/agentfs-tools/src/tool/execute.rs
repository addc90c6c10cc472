use std::time::Duration;

use agentfs_core::{Error, ErrorKind, ExecuteOptions, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Reply, Tools,
    instructions::{NO_JOBS, NO_NETWORK},
    offload::{Area, Shown},
    screen,
};

/// Room in an offloaded file for the note that marks a cut.
const MARGIN_BYTES: usize = 256;
/// Room in a reply for the exit code and the remarks that follow the output.
const MARGIN_TOKENS: usize = 150;
/// What common programs say when there is no network.
const NETWORK_FAILURES: [&str; 8] = [
    "Network is unreachable",
    "not resolve",
    "name resolution",
    "Name or service not known",
    "unable to resolve",
    "failed to lookup address",
    "EAI_AGAIN",
    "ENETUNREACH",
];

pub(super) fn description(tools: &Tools) -> String {
    let Some(executor) = tools.backend.executor() else { return String::new() };
    let mut text = format!(
        "Run a shell command, and get its output and exit code. Each command starts afresh in {}, \
         with no input.",
        executor.working_dir()
    );
    let mut at_same_path = Vec::new();
    for mount in tools.backend.capabilities().mounts() {
        let files = mount.path.dir_prefix();
        match executor.locate(mount) {
            Some(dir) if dir == mount.path.as_str() => at_same_path.push(files),
            Some(dir) => text += &format!(" Commands see the file tools' {files} at {dir}."),
            None => text += &format!(" Commands cannot see the file tools' {files}."),
        }
    }
    if !at_same_path.is_empty() {
        let dirs = at_same_path.join(" and ");
        text += &format!(" Commands see {dirs} at the same path as the file tools.");
    }
    text
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// The command line.
    command: String,
    /// Seconds to wait before the command is killed, up to 3600. Without it, a default applies,
    /// usually 120.
    timeout: Option<u64>,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let executor = tools
        .backend
        .executor()
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, "commands cannot be run"))?;
    let mut options = ExecuteOptions::new()
        .max_output_bytes(tools.options.max_output_bytes.saturating_sub(MARGIN_BYTES))
        .context(tools.context());
    options.timeout = arguments.timeout.filter(|seconds| *seconds > 0).map(Duration::from_secs);
    let ran = executor.execute(&arguments.command, options).await?;

    let notes = fit_notes(tools, &ran.notes);
    let budget = tools.options.result_tokens - MARGIN_TOKENS - (tools.options.count_tokens)(&notes);
    let id = tools.call_id.as_deref().unwrap_or("execute");
    let (output, was_redrawn) =
        agentfs_kit::unblock(move || Ok(screen::settle(ran.output))).await?;
    let lacks_network =
        !executor.has_network() && NETWORK_FAILURES.iter().any(|sign| output.contains(sign));
    let Shown { mut text, saved_as } = tools.offload(Area::Results, id, output, budget).await;
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    if was_redrawn {
        text += "[Of a line that was redrawn with CR, only the last frame is shown.]\n";
    }
    if ran.truncated {
        text += "[The middle of the output was dropped. To keep it all, send it to a file.]\n";
    }
    if ran.timed_out {
        text += "[The command was killed at its timeout. Give a longer one if it needs more.]\n";
    }
    if lacks_network {
        text += &format!("[{NO_NETWORK}]\n");
    }
    if !executor.keeps_background_jobs() && leaves_a_job(&arguments.command) {
        text += &format!("[{NO_JOBS}]\n");
    }
    Ok(Reply { saved_as, ..Reply::text(format!("{text}{notes}[exit code {}]", ran.exit_code)) })
}

/// As many notes as a quarter of the reply holds, a line each, and a count of the rest.
fn fit_notes(tools: &Tools, notes: &[String]) -> String {
    let mut lines = String::new();
    for (shown, note) in notes.iter().enumerate() {
        let longer = format!("{lines}[{note}]\n");
        if (tools.options.count_tokens)(&longer) > tools.options.result_tokens / 4 {
            // The backend may have stopped collecting them, so there may be more still.
            let left = notes.len() - shown;
            return format!("{lines}[At least {left} more such notes are not shown.]\n");
        }
        lines = longer;
    }
    lines
}

/// Whether a command seems to start something with `&`, and not to wait for it.
fn leaves_a_job(command: &str) -> bool {
    let words = || command.split([' ', '\t', '\n', ';', '(', ')']);
    words().any(|word| word.ends_with('&') && !word.ends_with("&&"))
        && !words().any(|word| matches!(word, "wait" | "kill"))
}
