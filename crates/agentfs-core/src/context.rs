use std::sync::Arc;

use derive_setters::Setters;

use crate::{Extensions, Filter, PathFilter};

/// One call of a tool, which may make several calls on a backend. Only its clones are equal to it.
#[derive(Debug, Clone)]
pub struct ToolCall(Arc<str>);

impl ToolCall {
    /// A new call of the tool with this name.
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl PartialEq for ToolCall {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What travels with every call, from the caller through each wrapper to the backend.
#[derive(Debug, Clone, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct CallContext {
    /// The paths that the call may touch.
    pub filter: Filter,
    /// Ties the call to a trace or a tool call in audit records.
    #[setters(into)]
    pub trace_id: Option<Arc<str>>,
    /// The call is awaited on a thread of its own, so a backend may block there rather than hand
    /// its work to another.
    pub may_block: bool,
    /// The tool call that this is part of. A history makes one step of all its parts.
    pub tool_call: Option<ToolCall>,
    /// The call is made for a program that works in a mount, or on a copy.
    pub from_program: bool,
    /// What the caller tells the layers, such as an encoding, or that nobody may be asked.
    pub extensions: Extensions,
}

constructor!(CallContext);

impl CallContext {
    /// Narrows the call to the paths that `filter` also admits.
    pub fn narrow(&mut self, filter: impl PathFilter + 'static) {
        self.filter = std::mem::take(&mut self.filter).and(filter);
    }
}
