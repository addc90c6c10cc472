//! Telling what came of an undo or an apply.

use agentfs_changes::{Change, Origin, Plan};
use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use serde::Serialize;

use crate::{Access, FileChange, change::summarize};

/// What an undo or an apply did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    /// Whether everything that was asked for has been done.
    pub is_complete: bool,
    /// What it changed.
    pub changes: Vec<FileChange>,
    /// What it should have changed, and did not.
    pub left_alone: Vec<LeftAlone>,
    /// What else its user should know, a sentence each.
    pub notes: Vec<String>,
}

/// A path that an undo or an apply did not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LeftAlone {
    /// The path.
    pub path: VirtualPath,
    /// Why, in words that follow the path.
    pub reason: String,
}

/// Strikes out the task at `path`, for a reason in words that follow the path.
pub(crate) fn leave(plan: &mut Plan<'_>, path: &VirtualPath, reason: &'static str) {
    if let Some(Origin::Moved(source)) = plan.tasks.get(path).map(|task| task.origin.clone()) {
        leave(plan, &source, "cannot be moved back");
    }
    plan.leave(path, Error::new(ErrorKind::InvalidInput, reason).at(path));
}

/// Strikes out what the rules do not let its owner change.
pub(crate) fn leave_unwritable(plan: &mut Plan<'_>, changes: &[Change], access: &Access) {
    for change in changes {
        let is_due =
            plan.tasks.contains_key(&change.path) || plan.failures.contains_key(&change.path);
        if is_due && !access.may_change(&change.path, change.involves_dir()) {
            leave(plan, &change.path, "may not be written");
        }
    }
}

impl Report {
    /// It fails if the plan has met an outage or a full disk, which say nothing of any one path.
    pub(crate) fn of(plan: Plan<'_>, access: &Access, mut notes: Vec<String>) -> Result<Self> {
        use ErrorKind::{NoSpace, OutcomeUnknown, Unavailable};
        let is_complete = plan.failures.is_empty();
        let mut left_alone = Vec::new();
        let mut hides_some = false;
        for (path, error) in plan.failures {
            let error = match error.kind() {
                Unavailable | OutcomeUnknown | NoSpace => return Err(error),
                _ if error.is_conflict() => Plan::conflict(&path),
                _ => error,
            };
            if access.shows(&path) {
                let reason = agentfs_kit::skip(&path, &error).reason;
                left_alone.push(LeftAlone { path, reason });
            } else {
                hides_some = true;
            }
        }
        if hides_some {
            notes.push("something that the rules hide was left alone".to_owned());
        }
        let mut changes = Vec::new();
        for (path, made) in plan.made.into_iter().filter(|(path, _)| access.shows(path)) {
            changes.push(Change { path, before: made.before.state, after: made.after.state });
        }
        changes.retain(Change::differs);
        Ok(Self { is_complete, changes: summarize(&changes), left_alone, notes })
    }
}
