use std::{fmt, sync::Arc};

use agentfs_core::{Backend, Result};
use serde_json::Value;

use crate::{Conversation, Reply, ToolOptions, Tools};

/// Picks the backend for each call from the harness's own context, such as the signed-in user.
///
/// The model has no say in it, and if the function fails there is no fallback.
///
/// ```
/// # use agentfs_tools::ToolFactory;
/// # #[tokio::main] async fn main() {
/// # let store = agentfs_state::Checkpointer::in_memory();
/// struct User { id: String }
/// let factory = ToolFactory::new(move |user: &User| store.write_through(&user.id));
///
/// let ann = User { id: "ann".into() };
/// assert!(!factory.call(&ann, "ls", serde_json::json!({"path": "/"})).await.is_error);
/// # }
/// ```
pub struct ToolFactory<C: ?Sized> {
    backend_for: Arc<BackendFor<C>>,
    conversation_for: Arc<dyn Fn(&C) -> Conversation + Send + Sync>,
    options: Arc<ToolOptions>,
}

type BackendFor<C> = dyn Fn(&C) -> Result<Arc<dyn Backend>> + Send + Sync;

impl<C: ?Sized> ToolFactory<C> {
    /// `backend_for` runs on every call, so it should be cheap, as a store's `scope` is.
    pub fn new<B: Backend + 'static>(
        backend_for: impl Fn(&C) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        let backend_for = move |context: &C| Ok(Arc::new(backend_for(context)?) as _);
        Self {
            backend_for: Arc::new(backend_for),
            conversation_for: Arc::new(|_| Conversation::new()),
            options: Arc::default(),
        }
    }

    /// Says which conversation a context is in, which
    /// [`refuse_stale_writes`](ToolOptions::refuse_stale_writes) needs. Without it, each
    /// [`call`](Self::call) is a new one.
    #[must_use]
    pub fn with_conversations(
        self,
        conversation_for: impl Fn(&C) -> Conversation + Send + Sync + 'static,
    ) -> Self {
        Self { conversation_for: Arc::new(conversation_for), ..self }
    }

    /// Replaces the options.
    #[must_use]
    pub fn with_options(self, options: ToolOptions) -> Self {
        Self { options: Arc::new(options), ..self }
    }

    /// The tools for one context.
    pub fn tools(&self, context: &C) -> Result<Tools> {
        let tools = Tools::over((self.backend_for)(context)?, self.options.clone());
        Ok(tools.with_conversation((self.conversation_for)(context)))
    }

    /// Runs a tool in one context, as [`Tools::call`] does.
    pub async fn call(&self, context: &C, name: &str, arguments: Value) -> Reply {
        match self.tools(context) {
            Ok(tools) => tools.call(name, arguments).await,
            Err(error) => {
                Reply::error(format!("Error: no files are available to this call: {error}."))
            }
        }
    }
}

impl<C: ?Sized> Clone for ToolFactory<C> {
    fn clone(&self) -> Self {
        Self {
            backend_for: self.backend_for.clone(),
            conversation_for: self.conversation_for.clone(),
            options: self.options.clone(),
        }
    }
}

impl<C: ?Sized> fmt::Debug for ToolFactory<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolFactory").field("options", &self.options).finish_non_exhaustive()
    }
}
