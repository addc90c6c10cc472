//! OpenAI's patch format, over any backend (rule M14).
//!
//! A patch is parsed, then worked out in memory against the files as they are, and only then
//! written. Each write is conditional on the version that it was worked out from.

mod commit;
mod hunks;
mod parse;
mod plan;
mod search;

use agentfs_core::{ErrorKind, Result};

pub(crate) use parse::{Operation, parse, paths_named};

use crate::Tools;

/// How often a patch is worked out again because another writer came between.
const ATTEMPTS: usize = 16;

/// Gives a line for each operation.
pub(crate) async fn apply(tools: &Tools, operations: Vec<Operation>) -> Result<String> {
    let mut attempts = 1;
    loop {
        let mut plan = plan::Plan::new(tools);
        let mut lines = Vec::new();
        for operation in operations.iter().cloned() {
            lines.push(plan.add(operation).await.map_err(commit::nothing_changed)?);
        }
        let steps = plan.into_steps().await.map_err(commit::nothing_changed)?;
        match commit::run(tools, steps).await {
            Err(error) if error.kind() == ErrorKind::PreconditionFailed && attempts < ATTEMPTS => {
                attempts += 1
            }
            committed => return committed.map(|()| lines.join("\n")),
        }
    }
}
