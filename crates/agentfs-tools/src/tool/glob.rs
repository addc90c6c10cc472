use agentfs_core::{GlobOptions, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    empty_search::EmptySearch,
    search::{DEFAULT_CAP, deadline, gap_notes, offset, past_end},
};
use crate::{Reply, Tools};

pub(super) fn description(_: &Tools) -> String {
    "Find files by name. A pattern with no / matches names at any depth (*.py). One with a / \
     matches the path below the search directory (src/**/test_*.py). You can use *, **, ?, [a-z] \
     and {a,b}."
        .to_owned()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// The pattern.
    pattern: String,
    /// Absolute path of the directory to search. The default is /.
    path: Option<String>,
    /// Look in .git and in files that git ignores too.
    include_ignored: Option<bool>,
    /// How many files to skip, to continue a result that was cut.
    offset: Option<usize>,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let path = tools.search_root(arguments.path, Some(&arguments.pattern))?;
    let offset = offset(arguments.offset)?;
    let include_ignored = arguments.include_ignored.unwrap_or_default();
    let mut options = GlobOptions::new(agentfs_kit::glob_with_look_alikes(&arguments.pattern))
        .limit(offset.saturating_add(DEFAULT_CAP))
        .include_ignored(include_ignored || tools.is_offloaded(&path))
        .context(tools.reading(&path));
    options.deadline = deadline(tools);
    let found = tools.backend.glob(&path, options).await?;
    let files = found.files.get(offset..).unwrap_or_default();
    if files.is_empty() && !found.files.is_empty() && !found.gaps.timed_out {
        return Err(past_end(offset, found.files.len()));
    }
    let mut why = None;
    if files.is_empty() && !found.gaps.timed_out {
        why = EmptySearch::new(tools, &path).of_glob(&arguments.pattern, include_ignored).await;
    }

    Ok(Reply::text(tools.options.fit(files.len(), |count| {
        let mut lines: Vec<_> = files[..count].iter().map(ToString::to_string).collect();
        if files.is_empty() {
            lines.push("No files found.".to_owned());
            lines.extend(why.clone());
        }
        lines.extend(gap_notes(&found.gaps, count < files.len(), offset.saturating_add(count)));
        lines.join("\n")
    })))
}
