use std::sync::Arc;

use agentfs_core::{Backend, CallContext, Mount, Result, ToolCall, VirtualPath};
use agentfs_kit::{CallContextExt, Settings, Waiting};
use agentfs_safeguards::Safeguards;
use serde_json::Value;

use crate::{Block, Conversation, Definition, Reply, ToolOptions, budget::head, tool_name::Tool};

/// The tools over one backend. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Tools {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) options: Arc<ToolOptions>,
    /// Where relative paths start, unless the options say.
    pub(crate) workspace: Option<VirtualPath>,
    pub(crate) call_id: Option<Arc<str>>,
    pub(crate) tool_call: Option<ToolCall>,
    pub(crate) waiting: Waiting,
    encoding: Option<&'static str>,
    pub(crate) conversation: Conversation,
}

impl Tools {
    /// The standard tools that `backend` can serve, with the default options.
    ///
    /// A host directory gets the default [`Safeguards`], unless it is under some already.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self::over(Arc::new(backend), Arc::default())
    }

    pub(crate) fn over(backend: Arc<dyn Backend>, options: Arc<ToolOptions>) -> Self {
        Self {
            workspace: workspace_of(&*backend),
            backend: Safeguards::by_default(backend),
            options,
            call_id: None,
            tool_call: None,
            waiting: Waiting::default(),
            encoding: None,
            conversation: Conversation::new(),
        }
    }

    /// Replaces the options.
    #[must_use]
    pub fn with_options(self, options: ToolOptions) -> Self {
        Self { options: Arc::new(options), ..self }
    }

    /// The tools for one call. The id names any output that is offloaded, and is the trace id in
    /// audit records.
    #[must_use]
    pub fn with_call_id(&self, call_id: &str) -> Self {
        Self { call_id: Some(call_id.into()), ..self.clone() }
    }

    /// The tools for one call, which say through `waiting` when it has yet to change anything.
    #[must_use]
    pub fn with_waiting(self, waiting: Waiting) -> Self {
        Self { waiting, ..self }
    }

    /// The tools for another conversation. Without this, all clones are in the same one.
    #[must_use]
    pub fn with_conversation(self, conversation: Conversation) -> Self {
        Self { conversation, ..self }
    }

    /// The options.
    pub fn options(&self) -> &ToolOptions {
        &self.options
    }

    /// The backend.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// The tools to tell the model of. One that the backend lacks is left out (rule M1).
    pub fn definitions(&self) -> Vec<Definition> {
        let define = |tool: Tool| Definition {
            name: tool.name(),
            description: self
                .options
                .descriptions
                .get(&tool)
                .cloned()
                .unwrap_or_else(|| tool.description(self)),
            input_schema: tool.schema(self),
            read_only: tool.is_read_only(),
        };
        self.offered().map(define).collect()
    }

    /// Runs a tool. `arguments` is a JSON object, or a string that holds one.
    pub async fn call(&self, name: &str, arguments: Value) -> Reply {
        let Some(tool) = self.offered_tool(name) else {
            let names = self.offered().map(Tool::name).collect::<Vec<_>>().join(", ");
            return Reply::error(format!(
                "Error: there is no tool {:?}. The tools are {names}.",
                head(name, 100)
            ));
        };
        let for_call = Self { tool_call: Some(ToolCall::new(name)), ..self.clone() };
        let mut reply = match tool.run(&for_call, arguments).await {
            Ok(reply) => reply,
            Err(error) => {
                agentfs_kit::log_failure(&error);
                Reply::error(self.explain(&error).await)
            }
        };
        for block in &mut reply.content {
            if let Block::Text(text) = block {
                *text = self.options.clip(std::mem::take(text));
            }
        }
        reply
    }

    /// The files and directories that a call is about, under whatever names its arguments have.
    pub fn paths_of(&self, name: &str, arguments: &Value) -> Vec<VirtualPath> {
        Tool::named(name).map(|tool| tool.paths_in(self, arguments)).unwrap_or_default()
    }

    fn offered(&self) -> impl Iterator<Item = Tool> {
        Tool::ALL.iter().copied().filter(|tool| self.offers(*tool))
    }

    pub(crate) fn offered_tool(&self, name: &str) -> Option<Tool> {
        Tool::named(name).filter(|tool| self.offers(*tool))
    }

    pub(crate) fn offers(&self, tool: Tool) -> bool {
        self.options.asks_for(tool) && tool.is_served_by(&*self.backend)
    }

    pub(crate) fn context(&self) -> CallContext {
        let mut context = CallContext::new();
        context.trace_id.clone_from(&self.call_id);
        context.tool_call.clone_from(&self.tool_call);
        context.extensions.set(Some(self.waiting.clone()));
        context.set_encoding(self.encoding);
        context
    }

    /// The tools for a call whose argument `encoding` is `label`.
    pub(crate) fn in_encoding(&self, label: Option<&str>) -> Result<Self> {
        let label = label.filter(|label| !label.is_empty());
        Ok(Self { encoding: label.map(Settings::encoding_name).transpose()?, ..self.clone() })
    }
}

/// `/workspace`, if something is mounted at or in it, or commands start there.
fn workspace_of(backend: &dyn Backend) -> Option<VirtualPath> {
    let workspace = VirtualPath::parse("/workspace").ok()?;
    let is_mounted =
        backend.capabilities().mounts().iter().any(|it| it.path.starts_with(&workspace));
    let starts_commands = backend.executor().is_some_and(|executor| {
        let shares_root =
            executor.locate(&Mount::new(VirtualPath::root())).is_some_and(|it| it == "/");
        shares_root && workspace == &executor.working_dir()[..]
    });
    (is_mounted || starts_commands).then_some(workspace)
}
