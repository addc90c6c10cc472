//! Our own tools, for any Python harness. Arguments, definitions and replies cross as JSON.

use std::sync::Arc;

use agentfs_composite::Subtree;
use agentfs_core::{Backend, Error, ErrorKind};
use agentfs_documents::Documents;
use agentfs_kit::Namespace;
use agentfs_policy::{Mode, Operation, Permissions, Rule};
use agentfs_state::State;
use agentfs_tools::{Definition, ToolOptions, Tools};
use pyo3::{exceptions::PyValueError, prelude::*};
use serde_json::{Value, json};

use crate::{
    call::{Call, value_error},
    files::Files,
};

/// What one conversation has seen.
#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Conversation(agentfs_tools::Conversation);

#[pymethods]
impl Conversation {
    #[new]
    fn new() -> Self {
        Self(agentfs_tools::Conversation::new())
    }
}

/// The tools' options and rules, for the files of any namespace.
#[pyclass(frozen, module = "agentfs_deepagents._native")]
#[derive(Clone)]
pub(crate) struct Toolbox {
    options: ToolOptions,
    rules: Vec<Rule>,
    /// The text of documents, with a directory for each namespace. A config has a cache of its own.
    text: State,
}

const TEXT_BYTES: u64 = 256 << 20;

/// The operations, the paths, and whether they are allowed.
type RuleFields = (Vec<String>, Vec<String>, bool);

fn rule((operations, paths, is_allowed): RuleFields) -> Result<Rule, Error> {
    let operation = |name: String| match &name[..] {
        "read" => Ok(Operation::Read),
        "write" => Ok(Operation::Write),
        _ => Err(Error::new(ErrorKind::InvalidConfig, format!("there is no operation {name:?}"))),
    };
    let operations: Vec<_> = operations.into_iter().map(operation).collect::<Result<_, _>>()?;
    Rule::new(operations, paths, if is_allowed { Mode::Allow } else { Mode::Deny })
}

impl Toolbox {
    fn over(&self, files: &Files) -> Tools {
        self.over_backend(files.backend.clone(), self.cache_for(files))
    }

    /// A backend from a URL gives Deep Agents' own tools the bytes of documents. Ours get the text.
    fn cache_for(&self, files: &Files) -> Option<Subtree> {
        let namespace = Namespace::new(files.namespace.clone());
        let dir = namespace.map_or("=none".to_owned(), |it| agentfs_kit::namespace_key(&it));
        Subtree::new(self.text.clone(), &dir).ok().filter(|_| files.binding.is_none())
    }

    fn over_backend(&self, mut backend: Arc<dyn Backend>, cache: Option<Subtree>) -> Tools {
        if let Some(cache) = cache {
            let documents = Documents::builder(backend).cache(cache).lists_large_stores(false);
            backend = Arc::new(documents.build());
        }
        if !self.rules.is_empty() {
            backend = Arc::new(Permissions::new(backend, self.rules.clone()));
        }
        Tools::new(backend).with_options(self.options.clone())
    }
}

#[pymethods]
impl Toolbox {
    /// `options` is a JSON object with the keys of `[tools]`. They add to those of a config file.
    #[new]
    fn new(files: &Files, options: &str, rules: Vec<RuleFields>) -> PyResult<Self> {
        let table: Value = serde_json::from_str(options)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        let options = agentfs_config::tool_options(table, files.tool_options.clone());
        let rules = rules.into_iter().map(rule).collect::<Result<_, _>>();
        Ok(Self {
            options: options.map_err(value_error)?,
            rules: rules.map_err(value_error)?,
            text: State::new().with_max_bytes(TEXT_BYTES),
        })
    }

    fn definitions(&self, files: &Files, format: &str) -> PyResult<String> {
        let render = match format {
            "mcp" => Definition::to_mcp,
            "openai" => Definition::to_openai,
            "openai-responses" => Definition::to_openai_responses,
            "anthropic" => Definition::to_anthropic,
            "gemini" => Definition::to_gemini,
            _ => {
                let message =
                    "the format must be anthropic, openai, openai-responses, gemini or mcp";
                return Err(PyValueError::new_err(message));
            }
        };
        Ok(self.over(files).definitions().iter().map(render).collect::<Value>().to_string())
    }

    fn instructions(&self, files: &Files) -> String {
        self.over(files).instructions()
    }

    fn paths_of(&self, files: &Files, name: &str, arguments: String) -> Vec<String> {
        self.over(files).paths_of(name, &arguments.into()).iter().map(ToString::to_string).collect()
    }

    /// `arguments` is a JSON object, or for `apply_patch` the patch itself.
    fn call(
        &self,
        files: &Files,
        conversation: &Conversation,
        name: String,
        arguments: String,
        call_id: Option<String>,
    ) -> Call {
        let (toolbox, cache) = (self.clone(), self.cache_for(files));
        let conversation = conversation.0.clone();
        files.call(|backend| async move {
            let mut tools = toolbox.over_backend(backend, cache).with_conversation(conversation);
            if let Some(call_id) = call_id {
                tools = tools.with_call_id(&call_id);
            }
            Ok(json!(tools.call(&name, arguments.into()).await).to_string())
        })
    }
}
