//! The commands with which a harness, the program that runs a model's loop, can use the tools from
//! any language.

use agentfs_config::Opened;
use agentfs_tools::{Definition, Reply};
use serde_json::{Value, json};

use crate::{
    args::{Format, HarnessCommand},
    status::FAILED,
    terminal::{self, Terminal},
};

pub(crate) async fn run(
    command: HarnessCommand,
    opened: &Opened,
    terminal: Terminal,
) -> anyhow::Result<u8> {
    let tools = &opened.tools;
    match command {
        HarnessCommand::Call { tool, arguments, id } => {
            let tools = match id {
                Some(id) => tools.with_call_id(&id),
                None => tools.clone(),
            };
            let arguments = if arguments == "-" {
                terminal::stdin_text(opened.max_call_bytes())?
            } else {
                arguments
            };
            // Some Windows programs put one before all that they write.
            let arguments = arguments.trim_start_matches('\u{feff}');
            crate::signals::until_signal(async {
                let reply = tools.call(&tool, arguments.into()).await;
                terminal.show(|| json!(reply), [reply.to_text()])?;
                if let Some(path) = reply.saved_as() {
                    terminal.warn_if_ephemeral(opened, path);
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
            let reply = if message {
                tools.offload_message(&call_id, text.clone()).await
            } else {
                tools.offload_result("", &call_id, Reply::text(&text)).await
            };
            let shown = reply.to_text();
            let offloaded = shown != text;
            if terminal.json {
                terminal.show(|| json!({"text": shown, "offloaded": offloaded}), [])?;
            } else {
                terminal
                    .bytes([&shown[..], if offloaded { "\n" } else { "" }].concat().as_bytes())?;
            }
            let saved = reply.saved_as();
            if let Some(path) = saved {
                terminal.warn_if_ephemeral(opened, path);
            }
            Ok(if offloaded && saved.is_none() { FAILED } else { 0 })
        }
    }
}
