use agentfs_core::{Result, VirtualPath};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Reply, Tools, arguments, patch};

pub(super) fn description(_: &Tools) -> String {
    "Add, change, rename and delete files with one patch. All of it applies, or none. The form is:\n\
     *** Begin Patch\n\
     *** Add File: /docs/new.md\n\
     +each line of the file, after a plus\n\
     *** Update File: /src/app.py\n\
     *** Move to: /src/main.py\n\
     @@ def start():\n \
     a line that stays\n\
     -a line that goes\n\
     +a line that comes\n\
     *** Delete File: /old.txt\n\
     *** End Patch\n\
     Move to is optional. Start each change with @@, which may name a line above it, and give \
     about three unchanged lines on each side. Changes go in the order of the file. Put \
     *** End of File after one that must be at the very end."
        .to_owned()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// The whole patch, from *** Begin Patch to *** End Patch.
    patch: String,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    patch::apply(tools, patch::parse(&arguments.patch)?).await.map(Reply::text)
}

/// OpenAI's API sends a bare patch to a free-form tool, and one operation to its built-in tool.
pub(super) fn in_our_form(arguments: Value) -> Result<Value> {
    let arguments = match arguments {
        Value::String(text) if text.trim_start().starts_with('{') => {
            serde_json::from_str(&text).unwrap_or(Value::String(text))
        }
        Value::String(patch) => json!({"patch": patch}),
        arguments => arguments,
    };
    let operation = arguments.get("operation").unwrap_or(&arguments);
    let Some(patch) = as_patch(operation) else { return Ok(arguments) };
    // A harness may have approved the call by the operation's path alone.
    if patch::paths_named(operation["diff"].as_str().unwrap_or_default()).next().is_some() {
        return Err(arguments::invalid("the diff of an operation cannot name another file"));
    }
    Ok(json!({"patch": patch}))
}

fn as_patch(operation: &Value) -> Option<String> {
    let field = |name| operation.get(name).and_then(Value::as_str);
    let action = match field("type")? {
        "create_file" => "Add",
        "update_file" => "Update",
        "delete_file" => "Delete",
        _ => return None,
    };
    // A line break in a path would start a line of the patch.
    let one_line = |path: &str| path.replace(['\n', '\r'], "\0");
    let mut patch = format!("*** {action} File: {}\n", one_line(field("path")?));
    if let Some(path) = field("move_to") {
        patch += &format!("*** Move to: {}\n", one_line(path));
    }
    Some(patch + field("diff").unwrap_or_default())
}

pub(super) fn paths_in(tools: &Tools, arguments: &Value) -> Vec<VirtualPath> {
    let arguments = in_our_form(arguments.clone()).unwrap_or_default();
    let text = arguments::lookup(&arguments, "patch").and_then(Value::as_str).unwrap_or_default();
    patch::paths_named(text).filter_map(|path| tools.path(path).ok()).collect()
}
