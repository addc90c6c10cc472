//! OpenAI's patch format, over any backend (rule M14).
//!
//! A patch is parsed, then worked out in memory against the files as they are, and only then
//! written. Each write is conditional on the version that it was worked out from.

mod commit;
mod edits;
mod hunks;
mod parse;
mod search;

use agentfs_core::{ErrorKind, Result};
use agentfs_kit::{Settings, rewrite::Race};

pub(crate) use parse::{Operation, parse, paths_named};

use crate::Tools;
use commit::Committed;

/// How often a patch is tried that another writer stops half way. Each such attempt writes files
/// and takes them back, so their number is bounded, and not only their time.
const ATTEMPTS: usize = 16;

/// Gives a line for each operation.
pub(crate) async fn apply(tools: &Tools, operations: Vec<Operation>) -> Result<String> {
    let mut race = Race::new(Settings::new().timeout);
    let mut attempts = 1;
    loop {
        let mut edits = edits::Edits::new(tools);
        let mut lines = Vec::new();
        for operation in operations.iter().cloned() {
            lines.push(edits.add(operation).await.map_err(commit::nothing_changed)?);
        }
        let (plan, renames) = edits.into_plan().await.map_err(commit::nothing_changed)?;
        match commit::run(tools, plan, renames).await {
            Ok(Committed::Whole) => return Ok(lines.join("\n")),
            Ok(Committed::LostRaceFor(path)) => race.pause(&path).await?,
            Err(error) if error.kind() == ErrorKind::PreconditionFailed && attempts < ATTEMPTS => {
                attempts += 1
            }
            Err(error) => return Err(error),
        }
    }
}
