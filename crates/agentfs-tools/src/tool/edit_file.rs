use agentfs_core::{EditOptions, Replacement, Result, VirtualPath};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Reply, Tools, arguments::check_no_nul, budget::counted};

pub(super) fn description(_: &Tools) -> String {
    "Replace an exact piece of text in a file. Copy old_string from the file with its indentation, \
     and make it long enough to occur only once, unless you set replace_all. The file keeps its \
     encoding and line ends, so always write a line break as a plain newline."
        .to_owned()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Absolute path of the file.
    file_path: String,
    /// The text to replace.
    old_string: String,
    /// The text to put in its place. Empty deletes it.
    new_string: String,
    /// Replace every occurrence.
    replace_all: Option<bool>,
    /// Further replacements in the same file, made in order after the first. If any fails, none is
    /// made.
    more_edits: Option<Vec<Edit>>,
    /// The file's encoding, if the one that was guessed is wrong.
    encoding: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Edit {
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let Arguments { file_path, old_string, new_string, replace_all, more_edits, encoding } =
        arguments;
    let tools = &tools.in_encoding(encoding.as_deref())?;
    let mut edits = vec![Edit { old_string, new_string, replace_all }];
    edits.extend(more_edits.unwrap_or_default());
    let replacements = edits.into_iter().map(|edit| {
        Replacement::new(edit.old_string, edit.new_string)
            .replace_all(edit.replace_all.unwrap_or_default())
    });
    edit(tools, &tools.path(&file_path)?, replacements.collect()).await
}

pub(super) async fn edit(
    tools: &Tools,
    path: &VirtualPath,
    edits: Vec<Replacement>,
) -> Result<Reply> {
    for edit in edits.iter().filter(|edit| !edit.old.contains('\0')) {
        check_no_nul(&edit.new).map_err(|error| error.at(path))?;
    }
    let changes_nothing = edits.iter().all(|edit| edit.old == edit.new);
    let before = tools.version_if_seen(path).await?;
    let edited = tools.backend.edit(path, EditOptions::new(edits).context(tools.context())).await?;
    tools.saw_change(path, before.as_ref(), &edited.version);
    let text = if changes_nothing {
        format!("Nothing changed in {path}: the new text is the same as the old.")
    } else {
        tools.unless_scratch(
            path,
            format!("Made {} in {path}.", counted(edited.replacements, "replacement")),
        )
    };
    Ok(Reply::text(text))
}
