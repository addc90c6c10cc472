//! The commands with which a harness in any language can use the tools.

use agentfs_config::Opened;
use agentfs_core::VirtualPath;
use agentfs_tools::{Definition, Reply};
use serde_json::{Value, json};

use crate::{
    FAILED,
    args::{Format, HarnessCommand},
    terminal::{self, Terminal},
};

/// The path that a ticket gives.
fn saved_as(ticket: &str) -> Option<VirtualPath> {
    ticket.lines().next()?.split_once(", so it was saved as ")?.1.parse().ok()
}

pub(crate) async fn run(
    command: HarnessCommand,
    opened: &Opened,
    terminal: Terminal,
) -> anyhow::Result<u8> {
    let tools = &opened.tools;
    match command {
        HarnessCommand::Call { tool, arguments } => {
            let arguments = if arguments == "-" {
                terminal::stdin_text(terminal::max_json_bytes(opened))?
            } else {
                arguments
            };
            let written =
                serde_json::from_str::<Value>(&arguments).ok().filter(|_| tool == "write_file");
            crate::until_signal(async {
                let reply = tools.call(&tool, arguments.into()).await;
                terminal.show(|| json!(reply), [reply.to_text()])?;
                if let Some(path) = written.and_then(|it| it["file_path"].as_str()?.parse().ok())
                    && !reply.is_error
                {
                    terminal.warn_if_ephemeral(opened, &path);
                }
                if let Some(path) = saved_as(&reply.to_text()).filter(|_| tool == "execute") {
                    terminal.warn_if_ephemeral(opened, &path);
                }
                Ok(if reply.is_error { FAILED } else { 0 })
            })
            .await
        }
        HarnessCommand::Tools { format } => {
            let render = match format {
                Format::Mcp => Definition::to_mcp,
                Format::Openai => Definition::to_openai,
                Format::OpenaiResponses => Definition::to_openai_responses,
                Format::Anthropic => Definition::to_anthropic,
                Format::Gemini => Definition::to_gemini,
            };
            let all: Value = tools.definitions().iter().map(render).collect();
            terminal.show(|| all.clone(), [format!("{all:#}")]).map(|()| 0)
        }
        HarnessCommand::Offload { call_id, message } => {
            let text =
                String::from_utf8_lossy(&terminal::stdin(opened.max_file_bytes)?).into_owned();
            let shown = match message {
                true => tools.offload_message(&call_id, &text).await,
                false => tools.offload_result("", &call_id, Reply::text(&text)).await.to_text(),
            };
            let offloaded = shown != text;
            if terminal.json {
                terminal.show(|| json!({"text": shown, "offloaded": offloaded}), [])?;
            } else {
                terminal
                    .bytes([&shown[..], if offloaded { "\n" } else { "" }].concat().as_bytes())?;
            }
            let saved = saved_as(&shown).filter(|_| offloaded);
            if let Some(path) = &saved {
                terminal.warn_if_ephemeral(opened, path);
            }
            Ok(if offloaded && saved.is_none() { FAILED } else { 0 })
        }
    }
}
