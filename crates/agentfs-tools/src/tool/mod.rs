//! The tools. Each module has one tool's description, arguments and reply.

mod apply_patch;
mod copy;
mod delete;
mod edit_file;
mod editor;
mod empty_search;
mod execute;
mod glob;
mod grep;
mod ls;
mod memory;
mod r#move;
mod read_file;
pub(crate) mod search;
mod text_editor;
mod transfer;
mod write_file;

use std::sync::LazyLock;

use agentfs_core::{Capability, Result, VirtualPath};
use serde_json::Value;

use crate::{Reply, Tools, arguments, tool_name::Tool};

macro_rules! tools {
    ($($variant:ident: $module:ident,)*) => {
        impl Tool {
            pub(crate) fn description(self, tools: &Tools) -> String {
                match self {
                    $(Self::$variant => $module::description(tools)),*
                }
            }

            fn whole_schema(self) -> Value {
                match self {
                    $(Self::$variant => {
                        // Each call is checked against the schema, so it is derived only once.
                        static SCHEMA: LazyLock<Value> =
                            LazyLock::new(arguments::schema::<$module::Arguments>);
                        SCHEMA.clone()
                    })*
                }
            }

            pub(crate) async fn run(self, tools: &Tools, json: Value) -> Result<Reply> {
                let json = self.in_our_form(json)?;
                let schema = self.schema(tools);
                match self {
                    $(Self::$variant => {
                        Box::pin($module::run(tools, arguments::parse(json, &schema)?)).await
                    })*
                }
            }
        }
    };
}

tools! {
    Ls: ls,
    ReadFile: read_file,
    WriteFile: write_file,
    EditFile: edit_file,
    Delete: delete,
    Glob: glob,
    Grep: grep,
    Execute: execute,
    Move: r#move,
    Copy: copy,
    ApplyPatch: apply_patch,
    Memory: memory,
    TextEditor: text_editor,
}

impl Tool {
    /// The schema, as the options make it.
    pub(crate) fn schema(self, tools: &Tools) -> Value {
        let mut schema = self.whole_schema();
        let options = &tools.options;
        let Some(properties) = schema["properties"].as_object_mut() else { return schema };
        match self {
            Self::Ls if !options.ls_depth => properties.retain(|name, _| name != "depth"),
            Self::ReadFile => {
                properties.retain(|name, _| options.read_tail || name != "tail");
                let shows_documents = tools.backend.capabilities().has(Capability::Documents);
                properties.retain(|name, _| shows_documents || name != "raw");
                let limit =
                    format!("The most lines to show. The default is {}.", options.page_lines);
                properties["limit"]["description"] = limit.into();
            }
            _ => {}
        }
        if let Some(dir) = tools.working_dir() {
            for description in properties.values_mut().map(|it| &mut it["description"]) {
                if let Some(rest) =
                    description.as_str().and_then(|it| it.strip_prefix("Absolute path"))
                {
                    let is_search = matches!(self, Self::Glob | Self::Grep);
                    let default = if is_search && options.working_dir.is_none() {
                        "By default every mount is searched, but a glob such as src/*.py starts there."
                    } else {
                        "That is also the default."
                    };
                    let rest = rest.replace("The default is /.", default);
                    let (subject, rest) = rest.split_once('.').unwrap_or((&rest, ""));
                    *description = format!("Path{subject}, absolute or from {dir}.{rest}").into();
                }
            }
        }
        schema
    }

    /// The arguments as the schema has them, where a vendor's API sends them in another shape.
    fn in_our_form(self, arguments: Value) -> Result<Value> {
        match self {
            Self::ApplyPatch => apply_patch::in_our_form(arguments),
            _ => Ok(arguments),
        }
    }

    /// The files and directories that a call is about, as far as its arguments say.
    pub(crate) fn paths_in(self, tools: &Tools, arguments: &Value) -> Vec<VirtualPath> {
        if self == Self::ApplyPatch {
            return apply_patch::paths_in(tools, arguments);
        }
        if let Value::String(text) = arguments {
            let parsed = serde_json::from_str(text).map(Value::Object);
            return parsed.map(|arguments| self.paths_in(tools, &arguments)).unwrap_or_default();
        }
        let given = |name| arguments::lookup(arguments, name).and_then(Value::as_str);
        let paths = match self {
            Self::Ls | Self::Glob | Self::Grep => {
                let pattern = given(if self == Self::Glob { "pattern" } else { "glob" });
                return Vec::from_iter(
                    tools.search_root(given("path").map(str::to_owned), pattern),
                );
            }
            Self::ReadFile | Self::WriteFile | Self::EditFile | Self::Delete => {
                vec![given("file_path")]
            }
            Self::Move | Self::Copy => vec![given("source"), given("destination")],
            Self::Memory => vec![given("path"), given("old_path"), given("new_path")],
            Self::TextEditor => vec![given("path")],
            Self::Execute | Self::ApplyPatch => Vec::new(),
        };
        let parse = |text| if self == Self::Memory { memory::path(text) } else { tools.path(text) };
        paths.into_iter().flatten().filter_map(|text| parse(text).ok()).collect()
    }
}
