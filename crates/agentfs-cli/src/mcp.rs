//! The MCP server.

use agentfs_config::Opened;
use agentfs_tools::{Block, MediaKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        InputRequiredResult, ListToolsResult, PaginatedRequestParams, ResourceContents,
        ServerCapabilities, ServerConfig,
    },
    service::{RequestContext, ServerInitializeError},
};
use serde_json::Value;

use crate::approval;

const IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

struct Server(Opened);

/// Serves until the client closes stdin.
pub(crate) async fn serve(opened: Opened) -> anyhow::Result<()> {
    match Server(opened).serve(rmcp::transport::stdio()).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        service => drop(service?.waiting().await?),
    }
    Ok(())
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut instructions =
            "These tools work on one tree of files, with absolute paths.".to_owned();
        for mount in self.0.backend.capabilities().mounts() {
            let dir = mount.path.dir_prefix();
            let subject =
                if mount.path.is_root() { "Anything not named below".to_owned() } else { dir };
            instructions += &match (mount.is_scratch, &mount.host_dir) {
                (true, _) => format!("\n{subject} is scratch, and is gone when this server stops."),
                (_, Some(_)) => format!("\n{subject} is a directory on disk."),
                _ => format!("\n{subject} is kept between runs."),
            };
        }
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("agentfs", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.0.tools.definitions().iter().map(|tool| tool.to_mcp()).collect();
        let tools = serde_json::from_value(tools)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let path = arguments["file_path"].as_str().unwrap_or_default().trim_start_matches('/');
        let uri = format!(
            "agentfs:///{}",
            utf8_percent_encode(&path[..path.floor_char_boundary(800)], IN_URI)
        );

        let tools = self.0.tools.with_call_id(&format!("call-{}", context.id));
        let call = approval::asking(
            &context,
            request.input_responses,
            tools.call(&request.name, arguments),
        );
        let Some((reply, questions)) = context.ct.run_until_cancelled(call).await else {
            return Err(ErrorData::internal_error("the call was cancelled", None));
        };
        if !questions.is_empty() {
            return Ok(InputRequiredResult::new(Some(questions), None).into());
        }
        let content = reply.content.into_iter().filter_map(|block| match block {
            Block::Text(text) => Some(ContentBlock::text(text)),
            Block::Media(media) => Some(match media.kind {
                MediaKind::Image => ContentBlock::image(media.base64, media.mime_type),
                MediaKind::Audio => ContentBlock::audio(media.base64, media.mime_type),
                _ => ContentBlock::resource(
                    ResourceContents::blob(media.base64, &uri).with_mime_type(media.mime_type),
                ),
            }),
            _ => None,
        });
        let result = if reply.is_error { CallToolResult::error } else { CallToolResult::success };
        Ok(result(content.collect()).into())
    }
}
