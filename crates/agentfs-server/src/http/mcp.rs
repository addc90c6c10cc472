//! `/mcp`: Streamable HTTP, with no sessions in any version of the protocol (rule Q4).
//!
//! A session would live in one replica, and would be a second way to be someone.

use std::{sync::Arc, time::Instant};

use axum::{Router, http::request::Parts};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams,
        ServerConfig,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde_json::Value;

use super::{
    admission::Caller,
    service::{MCP_PATH, Service},
};
use crate::{approval::Channel, calls};

pub(super) fn routes(service: &Arc<Service>) -> Router<Arc<Service>> {
    // The Host and the body's size have been checked by then.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(service.settings.max_body_bytes());
    let service = service.clone();
    let handler = move || Ok(Handler(service.clone()));
    let mcp = StreamableHttpService::new(handler, Arc::new(NeverSessionManager::default()), config);
    Router::new().route_service(MCP_PATH, mcp.clone()).route_service("/mcp/", mcp)
}

struct Handler(Arc<Service>);

fn caller(context: &RequestContext<RoleServer>) -> Result<&Arc<Caller>, ErrorData> {
    let caller = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
    caller.ok_or_else(|| ErrorData::internal_error("the request has no identity", None))
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        calls::info(self.0.instructions.clone())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        calls::list(&caller(&context)?.opened.tools)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Caller { opened, trace, .. } = &**caller(&context)?;
        let name = &request.name;
        let metrics = &self.0.metrics;
        let started = Instant::now();
        let label = metrics.tool_label(name);
        trace.set_tool(label);

        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let turn = opened.order.enter(&opened.tools, name, &arguments);
        let channel = Channel::to_client(&context, request.input_responses, None);
        let tools = opened.tools.with_call_id(&trace.id);
        let call = |waiting| calls::run(tools.with_waiting(waiting), name, arguments, channel);
        let response = Box::pin(calls::in_turn(turn, &context, call)).await;

        let outcome = match &response {
            Ok(CallToolResponse::Complete(result)) if result.is_error == Some(true) => "error",
            Ok(CallToolResponse::Complete(_)) => "ok",
            Ok(_) => "asked",
            Err(_) => "cancelled",
        };
        metrics.count_call(label, outcome, started.elapsed());
        response
    }
}
