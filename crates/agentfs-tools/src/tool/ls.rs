use agentfs_core::{Entry, LsOptions, Result};
use agentfs_kit::micros;
use schemars::JsonSchema;
use serde::Deserialize;

use super::search::skipped_notes;
use crate::{Reply, Tools, budget::counted};

const PAGE: usize = 1000;
const MAX_DEPTH: usize = 20;

pub(super) fn description(tools: &Tools) -> String {
    let capabilities = tools.backend.capabilities();
    let mounts = capabilities.mounts().iter().filter(|mount| !mount.path.is_root());
    let mounts: Vec<_> = mounts.map(|mount| mount.path.dir_prefix()).collect();
    let places = if mounts.is_empty() {
        String::new()
    } else {
        format!(" Start with {}.", mounts.join(" or "))
    };
    format!(
        "List what is directly inside a directory. Directories end in /, and each file comes with \
         its size and the time it last changed.{places}"
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Absolute path of the directory. The default is /.
    path: Option<String>,
    /// To continue a listing that was cut: the name that it gave.
    after: Option<String>,
    /// How many levels to show. More than 1 gives a tree of names, the quickest view of a project.
    depth: Option<usize>,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let path = tools.root(arguments.path)?;
    if let Some(depth @ 2..) = arguments.depth
        && arguments.after.as_deref().is_none_or(str::is_empty)
    {
        return tools.tree(&path, depth.min(MAX_DEPTH)).await.map(Reply::text);
    }
    let mut options = LsOptions::new().limit(PAGE).context(tools.reading(&path));
    // A listing shows whole paths, so that is what a model may give back.
    if let Some(after) = arguments.after.as_deref()
        && !after.is_empty()
    {
        let name = after.strip_prefix(&path.dir_prefix()).unwrap_or(after);
        options.after = Some(name.to_owned());
    }
    let listing = tools.backend.ls(&path, options).await?;

    Ok(Reply::text(tools.options.fit(listing.entries.len(), |count| {
        let (shown, rest) = listing.entries.split_at(count);
        let mut lines: Vec<_> = shown.iter().map(line).collect();
        match shown.last() {
            None => lines.push(format!("Nothing to list in {}", path.dir_prefix())),
            Some(last) if !rest.is_empty() || listing.next.is_some() => {
                lines.push(format!(
                    "[There is more. Continue with after={}.]",
                    serde_json::Value::from(last.listed_name())
                ));
            }
            Some(_) => {}
        }
        lines.extend(skipped_notes(&listing.skipped, "listed"));
        lines.join("\n")
    })))
}

fn line(entry: &Entry) -> String {
    let time = entry
        .modified
        .and_then(|time| jiff::Timestamp::from_microsecond(micros::from_time(time)).ok());
    match time {
        _ if entry.is_dir => entry.to_string(),
        Some(time) => format!("{entry}  ({}, {time:.0})", counted(entry.size, "byte")),
        None => format!("{entry}  ({})", counted(entry.size, "byte")),
    }
}
