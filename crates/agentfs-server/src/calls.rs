//! The tools as MCP has them, whatever the transport.

use std::{convert::Infallible, sync::Arc, time::Duration};

use agentfs_config::{Config, Opener};
use agentfs_core::VirtualPath;
use agentfs_kit::{Waiting, background};
use agentfs_tools::{Block, MediaKind, Reply, ToolOptions, Tools, Turn};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::{
    ErrorData, RoleServer,
    model::{
        CallToolResponse, CallToolResult, ContentBlock, Implementation, InputRequiredResult,
        ListToolsResult, ProgressNotificationParam, ResourceContents, ServerCapabilities,
        ServerConfig,
    },
    service::RequestContext,
};
use serde_json::Value;

use crate::approval::{Channel, Elicitation};

/// Clients cut a longer reply themselves, some from the middle: Codex at 10,000 tokens, Gemini CLI
/// at 40,000 characters.
const RESULT_TOKENS: usize = 9000;
/// The TypeScript client gives up on a call after 60 s of silence.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// The bytes of a path that are percent-encoded in a resource's URI.
const IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Sets what suits a server that stays, and whose callers are MCP clients.
pub(crate) fn prepare(opener: Opener, config: Config) -> (Opener, Config) {
    let defaults = ToolOptions::new().result_tokens(RESULT_TOKENS);
    (opener.approver(Arc::new(Elicitation)).live_indexes(true), config.tool_defaults(defaults))
}

pub(crate) fn info(instructions: String) -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new("agentfs", env!("CARGO_PKG_VERSION")))
        .with_instructions(instructions)
}

pub(crate) fn list(tools: &Tools) -> Result<ListToolsResult, ErrorData> {
    let tools = tools.definitions().iter().map(|tool| tool.to_mcp()).collect();
    let tools = serde_json::from_value(tools)
        .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
    Ok(ListToolsResult::with_all_items(tools))
}

/// Runs `call` when its turn comes, unless the client cancels it, and reports progress meanwhile.
pub(crate) async fn in_turn<F: Future<Output = CallToolResponse>>(
    turn: Turn,
    context: &RequestContext<RoleServer>,
    call: impl FnOnce(Waiting) -> F,
) -> Result<CallToolResponse, ErrorData> {
    // When the server stops, it waits for what cancelling this call sets going.
    let _unfinished = background::hold();
    tokio::select! {
        response = turn.run_until(context.ct.cancelled(), call) => {
            response.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))
        }
        never = report_progress(context) => match never {},
    }
}

/// Runs a tool. The response is its reply, or the questions that it needs answered first.
pub(crate) async fn run(
    tools: Tools,
    name: &str,
    arguments: Value,
    channel: Channel,
) -> CallToolResponse {
    let first_path = tools.paths_of(name, &arguments).into_iter().next();
    let (reply, questions) = channel.open_during(tools.call(name, arguments)).await;
    if questions.is_empty() {
        render(reply, &first_path.unwrap_or_else(VirtualPath::root))
    } else {
        InputRequiredResult::new(Some(questions), None).into()
    }
}

/// `path` names a file that is sent as a resource.
pub(crate) fn render(reply: Reply, path: &VirtualPath) -> CallToolResponse {
    let uri = || format!("agentfs://{}", utf8_percent_encode(path.as_str(), IN_URI));
    let content = reply.content.into_iter().filter_map(|block| match block {
        Block::Text(text) => Some(ContentBlock::text(text)),
        Block::Media(media) => Some(match media.kind {
            MediaKind::Image => ContentBlock::image(media.base64, media.mime_type),
            MediaKind::Audio => ContentBlock::audio(media.base64, media.mime_type),
            _ => ContentBlock::resource(
                ResourceContents::blob(media.base64, uri()).with_mime_type(media.mime_type),
            ),
        }),
        _ => None,
    });
    if reply.is_error {
        CallToolResult::error(content.collect()).into()
    } else {
        CallToolResult::success(content.collect()).into()
    }
}

/// Tells a client that has asked for progress that the call is still alive. It never ends.
async fn report_progress(context: &RequestContext<RoleServer>) -> Infallible {
    if let Some(token) = context.meta.get_progress_token() {
        for seconds in (1..).map(|round| PROGRESS_EVERY.as_secs_f64() * f64::from(round)) {
            tokio::time::sleep(PROGRESS_EVERY).await;
            let progress = ProgressNotificationParam::new(token.clone(), seconds);
            // If the client has gone, the call is cancelled by other means.
            let _ = context.peer.notify_progress(progress).await;
        }
    }
    std::future::pending().await
}
