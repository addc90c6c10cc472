//! Applying what a patch was worked out to: all of it, or none.

use agentfs_changes::{OnFailure, Origin, Plan, State};
use agentfs_core::{Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::{CallContextExt, Waiting, background::see_through, with_note};

use crate::Tools;

pub(super) enum Committed {
    Whole,
    /// Another writer changed this file before the patch had changed anything.
    LostRaceFor(VirtualPath),
}

pub(super) fn nothing_changed(error: Error) -> Error {
    with_note(error, "Nothing was changed")
}

/// `renames` has the old and the new path of each file that the patch moves.
pub(super) async fn run(
    tools: &Tools,
    mut plan: Plan<'static>,
    renames: Vec<(VirtualPath, VirtualPath)>,
) -> Result<Committed> {
    // Between two writes, no wait makes it safe to drop the patch. So it tells nobody of its waits,
    // and goes on to its end or is taken back.
    let tools = tools.clone().with_waiting(Waiting::default());
    plan.tree.context = tools.context();
    see_through(Waiting::default(), async move {
        // Taking back only reverses changes that the rules allowed, so nobody is asked again.
        let take_back = OnFailure::TakeBack(tools.context().exempt(VirtualPath::root()));
        let Err(error) = plan.apply(&(), take_back).await else {
            tell_conversation(&tools, &plan, &renames).await;
            return Ok(Committed::Whole);
        };
        for (path, now) in &plan.restored {
            if let (Some(task), Some(version)) = (plan.tasks.get(path), now.version()) {
                tools.saw_restored(path, task.now.version(), version);
            }
        }
        if !plan.made.is_empty() {
            let stuck = Vec::from_iter(plan.made.keys().map(VirtualPath::as_str)).join(", ");
            let message = format!(
                "{error}. The rest was taken back, but these could not be, and are patched: {stuck}"
            );
            // With its own kind, it could be taken for a patch that may be tried again.
            return Err(Error::new(ErrorKind::Other, message).with_source(error));
        }
        match (error.kind(), error.path()) {
            (ErrorKind::PreconditionFailed, Some(path)) if plan.restored.is_empty() => {
                Ok(Committed::LostRaceFor(path.clone()))
            }
            (ErrorKind::OutcomeUnknown, _) => Err(with_note(error, "No other file was changed")),
            _ => Err(nothing_changed(error)),
        }
    })
    .await
}

async fn tell_conversation(tools: &Tools, plan: &Plan<'_>, renames: &[(VirtualPath, VirtualPath)]) {
    let version_before = |path| plan.tasks.get(path).and_then(|task| task.now.version());
    for (path, made) in &plan.made {
        let Some(task) = plan.tasks.get(path).filter(|task| task.wanted != State::Absent) else {
            continue;
        };
        let version = match (made.after.version(), &task.origin) {
            (Some(version), Origin::Held(_)) => Some(version.clone()),
            _ => tools.find(path).await.ok().flatten().and_then(|file| file.version),
        };
        match (renames.iter().find(|(_, to)| to == path), version) {
            (Some((from, _)), version) => {
                tools.saw_transfer(from, version_before(from), path, version.as_ref())
            }
            (None, Some(version)) => tools.saw_change(path, version_before(path), &version),
            (None, None) => {}
        }
    }
    for (path, _) in plan.tasks.iter().filter(|(_, task)| task.wanted.is_absent()) {
        tools.forget(path);
    }
}
