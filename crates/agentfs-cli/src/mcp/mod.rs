//! The MCP server.

mod approval;
mod messages;
mod roots;
mod stdio;

use std::time::Duration;

use agentfs_config::Opened;
use agentfs_core::{VirtualPath, Waiting};
use agentfs_kit::background;
use agentfs_tools::{Block, MediaKind, Reply, ToolOptions};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        InputRequiredResult, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
        ProtocolVersion, ResourceContents, ServerCapabilities, ServerConfig,
    },
    service::{RequestContext, ServerInitializeError},
};
use serde_json::Value;

use tokio::sync::Semaphore;

pub(crate) use approval::Elicitation;
pub(crate) use roots::Roots;
use stdio::{Admission, Output, Stdio};

/// The official TypeScript client closes the connection at a message of over 10 MiB, and base64
/// adds a third.
const MAX_MEDIA_BYTES: u64 = 7 << 20;
/// Clients cut a longer reply themselves, some from the middle: Codex at 10,000 tokens, Gemini CLI
/// at 40,000 characters.
const RESULT_TOKENS: usize = 9000;
/// What the main APIs all take. Anthropic's sets the limits: 5 MB of base64, and 8,000 pixels.
const MEDIA_TYPES: [&str; 5] =
    ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];
const MAX_IMAGE_BYTES: u64 = 3_750_000;
const MAX_IMAGE_PIXELS: u64 = 8000;
/// The TypeScript client gives up on a call after 60 s of silence.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// Any read may turn out to be of media, which is held whole until the client has taken it.
const READS_AT_ONCE: usize = 16;

const IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

struct Server {
    opened: Opened,
    /// It is there if `opened` lacks its `/workspace/`.
    roots: Option<Roots>,
    output: Output,
    reads: Semaphore,
}

/// The tools' options under MCP, where a config file does not set them.
pub(crate) fn tool_defaults() -> ToolOptions {
    ToolOptions::new()
        .result_tokens(RESULT_TOKENS)
        .max_media_bytes(MAX_MEDIA_BYTES)
        .media_types(MEDIA_TYPES)
        .max_image_bytes(MAX_IMAGE_BYTES)
        .max_image_pixels(MAX_IMAGE_PIXELS)
}

/// Serves until the client closes stdin.
pub(crate) async fn serve(opened: Opened, roots: Option<Roots>) -> anyhow::Result<()> {
    let stdio = Stdio::start(&opened)?;
    let (output, reads) = (stdio.output.clone(), Semaphore::new(READS_AT_ONCE));
    match Box::pin(Server { opened, roots, output, reads }.serve(stdio)).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        service => drop(service?.waiting().await?),
    }
    Ok(())
}

/// Whether the client is asked things by ending its call, and not by a request of ours.
fn asks_by_retry(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
}

/// Tells a client that has asked for progress that the call is still alive. It never ends.
async fn report_progress(context: &RequestContext<RoleServer>) -> std::convert::Infallible {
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

impl Server {
    fn opened(&self) -> &Opened {
        self.roots.as_ref().and_then(Roots::chosen).unwrap_or(&self.opened)
    }

    async fn run(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
        waiting: Waiting,
    ) -> CallToolResponse {
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let paths = self.opened.tools.paths_of(&request.name, &arguments);
        if let Some(roots) = &self.roots {
            let choice = Box::pin(roots.choose(context, request.input_responses.as_ref()));
            if let Err(questions) = waiting.during(choice).await {
                return InputRequiredResult::new(Some(questions), None).into();
            }
            if roots.chosen().is_none() && paths.iter().any(roots::is_in_workspace) {
                return render(
                    Reply::error(format!("Error: {}. Tell the user.", roots::NO_WORKSPACE)),
                    "",
                );
            }
        }
        let path = paths.first().map_or("/", VirtualPath::as_str);
        let uri = format!("agentfs://{}", utf8_percent_encode(path, IN_URI));

        let mut _read = None;
        if request.name == "read_file" {
            _read = self.reads.acquire().await.ok();
            self.output.drained().await;
        }
        let tools =
            self.opened().tools.with_call_id(&format!("call-{}", context.id)).with_waiting(waiting);
        let call = tools.call(&request.name, arguments);
        match approval::asking(context, request.input_responses, call).await {
            (reply, questions) if questions.is_empty() => render(reply, &uri),
            (_, questions) => InputRequiredResult::new(Some(questions), None).into(),
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut instructions = self.opened.tools.instructions();
        if self.roots.is_some() {
            instructions += "\n/workspace/ is the client's project, if it names one. If not, ";
            instructions += roots::NO_WORKSPACE;
        }
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("agentfs", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if let Some(roots) = &self.roots {
            // A listing cannot end in a question. The first call will ask it instead.
            let _ = roots.choose(&context, None).await;
        }
        let tools = self.opened().tools.definitions().iter().map(|tool| tool.to_mcp()).collect();
        let tools = serde_json::from_value(tools)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // When the server stops, it waits for what cancelling this call sets going.
        let _unfinished = background::hold();
        let (turn, _share) = Admission::take(&context)
            .ok_or_else(|| ErrorData::internal_error("the call has no turn", None))?;
        let call = turn.run_until(context.ct.cancelled(), |it| self.run(request, &context, it));
        tokio::select! {
            response = call => {
                response.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))
            }
            never = report_progress(&context) => match never {},
        }
    }
}

/// `uri` names a file that is sent as a resource.
fn render(reply: Reply, uri: &str) -> CallToolResponse {
    let content = reply.content.into_iter().filter_map(|block| match block {
        Block::Text(text) => Some(ContentBlock::text(text)),
        Block::Media(media) => Some(match media.kind {
            MediaKind::Image => ContentBlock::image(media.base64, media.mime_type),
            MediaKind::Audio => ContentBlock::audio(media.base64, media.mime_type),
            _ => ContentBlock::resource(
                ResourceContents::blob(media.base64, uri).with_mime_type(media.mime_type),
            ),
        }),
        _ => None,
    });
    let result = if reply.is_error { CallToolResult::error } else { CallToolResult::success };
    result(content.collect()).into()
}
