//! The eight tools. Each module has one tool's description, arguments and reply.

mod delete;
mod edit_file;
mod empty_search;
mod execute;
mod glob;
mod grep;
mod ls;
mod read_file;
mod search;
mod write_file;

use agentfs_core::{Backend, Capability, Result, VirtualPath};
use serde_json::Value;

use crate::{Reply, Tools, arguments};

macro_rules! tools {
    ($($variant:ident: $module:ident),*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Tool {
            $($variant),*
        }

        impl Tool {
            pub(crate) const ALL: [Self; 8] = [$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($module)),*
                }
            }

            pub(crate) fn description(self, tools: &Tools) -> String {
                match self {
                    $(Self::$variant => $module::description(tools)),*
                }
            }

            pub(crate) fn schema(self) -> Value {
                match self {
                    $(Self::$variant => arguments::schema::<$module::Arguments>()),*
                }
            }

            pub(crate) async fn run(self, tools: &Tools, json: Value) -> Result<Reply> {
                match self {
                    $(Self::$variant => $module::run(tools, arguments::parse(json)?).await),*
                }
            }
        }
    };
}

tools! {
    Ls: ls, ReadFile: read_file, WriteFile: write_file, EditFile: edit_file, Delete: delete,
    Glob: glob, Grep: grep, Execute: execute
}

impl Tool {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    pub(crate) fn is_read_only(self) -> bool {
        matches!(self, Self::Ls | Self::ReadFile | Self::Glob | Self::Grep)
    }

    /// The file or directory that a call of a file tool is about, if its arguments say.
    pub(crate) fn path_in(self, arguments: &Value) -> Option<VirtualPath> {
        if let Value::String(text) = arguments {
            return self.path_in(&Value::Object(serde_json::from_str(text).ok()?));
        }
        let given = |name| arguments::lookup(arguments, name).and_then(Value::as_str);
        let path = match self {
            Self::Ls | Self::Glob | Self::Grep => given("path").unwrap_or("/"),
            Self::ReadFile | Self::WriteFile | Self::EditFile | Self::Delete => given("file_path")?,
            Self::Execute => return None,
        };
        path.parse().ok()
    }

    pub(crate) fn is_served_by(self, backend: &dyn Backend) -> bool {
        match self {
            Self::WriteFile | Self::EditFile => backend.capabilities().has(Capability::Write),
            Self::Delete => backend.capabilities().has(Capability::Delete),
            Self::Execute => backend.executor().is_some(),
            Self::Ls | Self::ReadFile | Self::Glob | Self::Grep => true,
        }
    }
}
