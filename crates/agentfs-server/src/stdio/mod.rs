//! MCP over stdin and stdout, for one client.

mod messages;
mod roots;
mod transport;

use std::fmt;

use agentfs_config::{Config, Opened, Opener};
use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::{Waiting, unblock};
use agentfs_tools::Reply;
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, InputRequiredResult, ListToolsResult,
        PaginatedRequestParams, ServerConfig,
    },
    service::{RequestContext, ServerInitializeError},
};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{approval::Channel, calls};
use roots::Roots;
use transport::{Admission, Outbox, Stdio};

/// Any read may turn out to be of media, which is held whole until the client has taken it.
const READS_AT_ONCE: usize = 16;

/// An MCP server on this process's stdin and stdout.
pub struct StdioServer {
    opened: Opened,
    /// It is there if `opened` lacks its `/workspace/`.
    roots: Option<Roots>,
}

impl StdioServer {
    /// Opens a configuration. `interrupt` rules are put to the client's user.
    pub async fn open(opener: Opener, config: Config) -> Result<Self> {
        let (opener, mut config) = calls::prepare(opener, config);
        let (roots, opener, config) = unblock(move || {
            Ok((Roots::instead_of_current_dir(&opener, &mut config), opener, config))
        })
        .await?;
        Ok(Self { opened: opener.open(&config).await?, roots })
    }

    /// Serves until the client closes stdin.
    pub async fn serve(self) -> Result<()> {
        let Self { opened, roots } = self;
        let stdio = Stdio::start(&opened).map_err(failed)?;
        let output = stdio.output.clone();
        let reads = Semaphore::new(READS_AT_ONCE);
        match Box::pin(Handler { opened, roots, output, reads }.serve(stdio)).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            service => service.map_err(failed)?.waiting().await.map(drop).map_err(failed),
        }
    }
}

agentfs_kit::debug_only!(StdioServer {});

fn failed(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Other, cause.to_string())
}

struct Handler {
    opened: Opened,
    roots: Option<Roots>,
    output: Outbox,
    reads: Semaphore,
}

impl Handler {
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
        if let Some(roots) = &self.roots {
            let choice = Box::pin(roots.choose(context, request.input_responses.as_ref()));
            if let Err(questions) = waiting.during(choice).await {
                return InputRequiredResult::new(Some(questions), None).into();
            }
            let paths = self.opened.tools.paths_of(&request.name, &arguments);
            if roots.chosen().is_none() && paths.iter().any(roots::is_in_workspace) {
                let refusal = format!("Error: {}. Tell the user.", roots::NO_WORKSPACE);
                return calls::render(Reply::error(refusal), &VirtualPath::root());
            }
        }

        let mut _read_permit = None;
        if request.name == "read_file" {
            _read_permit = self.reads.acquire().await.ok();
            self.output.drained().await;
        }
        let call_id = format!("call-{}", context.id);
        let tools = self.opened().tools.with_call_id(&call_id).with_waiting(waiting);
        let channel = Channel::to_client(context, request.input_responses, Some(&context.peer));
        calls::run(tools, &request.name, arguments, channel).await
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut instructions = self.opened.tools.instructions();
        if self.roots.is_some() {
            instructions += "\n/workspace/ is the client's project, if it names one. If not, ";
            instructions += roots::NO_WORKSPACE;
        }
        calls::info(instructions)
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
        calls::list(&self.opened().tools)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (turn, _share) = Admission::take(&context)
            .ok_or_else(|| ErrorData::internal_error("the call has no turn", None))?;
        calls::in_turn(turn, &context, |waiting| self.run(request, &context, waiting)).await
    }
}
