//! A draft as a change set: showing it, applying it and dropping it (rules Y3 and Y4).

use std::{collections::HashSet, time::Duration};

use agentfs_changes::{Change, OnFailure, Plan, State};
use agentfs_core::{
    CallContext, Error, ErrorKind, LsOptions, NodeKind, Result, ToolCall, VirtualPath,
};

use super::{
    Draft,
    claims::{Phase, Record, claims_path},
    view::View,
};
use crate::{
    Diff, DiffOptions, Progress, Report,
    change::{Move, Notes, held_up, is_within, moves},
    concurrently, diff,
    journal::Journal,
    report::leave_unwritable,
    repositories::{is_left_in_part, leave_whole, touched_by},
    sources::Sources,
    tree::{Tree, delete, walk},
    turns::on_own_thread,
    unless_missing,
};

const ATTEMPTS: usize = 4;
const NO_DRAFT: &str = "there is no such draft, or it has never been changed";

impl Draft {
    /// How the draft differs from what it started from.
    pub async fn diff(&self, options: DiffOptions) -> Result<Diff> {
        let draft = self.clone();
        on_own_thread(&CallContext::new(), move |context| async move {
            let view = draft.view(&context).await?;
            let access = &draft.0.options.access;
            let mut changes = view.changes(&options.progress).await?;
            let mut notes = Notes::default();
            changes.retain(|it| is_within(&it.path, &options.paths) && access.shows(&it.path));
            if view.claims.id.is_none() {
                notes.add(None, NO_DRAFT);
            }
            // The base's old content is not kept, so where that has changed its new one is used.
            for change in &mut changes {
                let now = view.base.look(&change.path).await?.state;
                if !now.is(&change.before) && !now.is(&change.after) && !change.involves_dir() {
                    notes.add(
                        Some(&change.path),
                        "has changed outside the draft too, which stops an apply",
                    );
                }
                change.before = now;
            }
            diff::render(changes, &view.sources(), &options, access, notes).await
        })
        .await
    }

    /// Makes the draft's changes in the base, and then discards it.
    ///
    /// If any file is no longer as the draft found it, nothing is changed, and the report names it.
    /// If it fails half way or is killed, the draft cannot be changed until a second call finishes.
    pub async fn apply(&self, progress: Progress) -> Result<Report> {
        self.apply_but_for(Vec::new(), progress).await
    }

    /// As [`apply`](Self::apply), but what the draft has at or beneath `dropped` is discarded, also
    /// by a second call that finishes this one.
    pub async fn apply_but_for(
        &self,
        dropped: Vec<VirtualPath>,
        progress: Progress,
    ) -> Result<Report> {
        let draft = self.clone();
        let context = CallContext::new().tool_call(ToolCall::new("apply"));
        let apply = move |context| async move {
            let mut view = draft.view(&context).await?;
            if view.claims.id.is_none() {
                let notes = vec![NO_DRAFT.to_owned()];
                return Ok(Report { is_complete: true, notes, ..Report::default() });
            }
            if let Some(idle) = dropped.iter().find(|path| !view.claims.reaches(path)) {
                let message = "is not in the draft, so it cannot be left out. Nothing was changed";
                return Err(Error::new(ErrorKind::NotFound, message).at(idle));
            }
            let mut records = Vec::new();
            if view.claims.phase == Phase::Open {
                records.push(Record::Phase(Phase::Checking));
            }
            records.extend(dropped.into_iter().map(Record::Without));
            view.append(records).await?;
            let report = view.apply(progress).await;
            match &report {
                Ok(report) if report.is_complete => draft.drop_all(&view.store).await?,
                _ if view.claims.phase == Phase::Checking => {
                    view.append(vec![Record::Phase(Phase::Open)]).await?
                }
                _ => {}
            }
            report
        };
        self.0.turns.run(vec![VirtualPath::root()], &context, apply).await
    }

    /// Drops every change, and says whether there was a draft. The base then shows as it is.
    ///
    /// It is refused while the draft is half applied, since a moved file may then be nowhere else.
    pub async fn discard(&self) -> Result<bool> {
        let draft = self.clone();
        let discard = move |context| async move {
            let view = draft.view(&context).await?;
            if view.claims.phase == Phase::Applying {
                let message = "the draft is half applied, and may have the only copy of a file. \
                               Apply it again, if need be without some paths";
                return Err(Error::new(ErrorKind::PermissionDenied, message));
            }
            draft.drop_all(&view.store).await.map(|()| view.claims.id.is_some())
        };
        self.0.turns.run(vec![VirtualPath::root()], &CallContext::new(), discard).await
    }

    /// Deletes the draft, which ends when its claims file goes. The layers are listed before that,
    /// so that the layer of a draft which begins afterwards is not deleted too.
    async fn drop_all(&self, store: &Tree) -> Result<()> {
        let options = LsOptions::new().context(store.context.clone());
        let layers =
            unless_missing(store.backend.ls(&VirtualPath::parse("/layers")?, options).await)?;
        if let Some(journal) = &self.0.options.journal {
            Journal::new(journal.clone(), 0).erase().await?;
        }
        delete(store, &claims_path()?).await?;
        for layer in layers.unwrap_or_default().entries {
            if delete(store, &layer.path).await.is_err() {
                // Nothing can be deleted from a directory that is read-only.
                for (path, node) in walk(store, &layer.path, |_| true).await?.nodes {
                    if node.kind == NodeKind::Dir {
                        store.set_mode(&path, node.mode | 0o700).await?;
                    }
                }
                delete(store, &layer.path).await?;
            }
        }
        Ok(())
    }
}

impl View {
    fn sources(&self) -> Sources {
        Sources { journal: None, trees: vec![self.real_layer().clone(), self.base.clone()] }
    }

    async fn change_at(&self, path: &VirtualPath, before: &State) -> Result<Change> {
        let own = self.layer(path).look(path).await?;
        let after = match own.node {
            // A store's directory has no mode, and so is the base's as it was.
            Some(_) if own.is_dir() && own.state.is_absent() && before.is_dir() => before.clone(),
            // So is a directory on the way to a mount, whose mode cannot be seen.
            Some(_) if own.is_dir() && before.is_absent() && !self.claims.hides(path) => {
                State::Absent
            }
            None if !self.claims.hides(path) => before.clone(),
            _ => own.state,
        };
        Ok(Change { path: path.clone(), before: before.clone(), after })
    }

    async fn changes(&self, progress: &Progress) -> Result<Vec<Change>> {
        const BATCH: usize = 256;
        let claims = Vec::from_iter(&self.claims.bases);
        let mut changes = Vec::new();
        for (number, batch) in claims.chunks(BATCH).enumerate() {
            progress.tell(number * BATCH, claims.len());
            let found =
                concurrently(batch.iter().map(|(path, base)| self.change_at(path, base)).collect())
                    .await?;
            changes.extend(found.into_iter().filter(Change::differs));
        }
        Ok(changes)
    }

    async fn apply(&mut self, progress: Progress) -> Result<Report> {
        let draft = self.draft.clone();
        let is_resumed = self.claims.phase == Phase::Applying;
        let (changes, dropped) = set_apart(self.changes(&progress).await?, &self.claims.without);
        if changes.is_empty() && !dropped.is_empty() && !is_resumed {
            let message = "that would leave out the whole draft. To drop it, discard it";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        if let Some(unmounted) = changes.iter().find(|change| !draft.is_drafted(&change.path)) {
            let message =
                "is in the draft, but its mount is missing or read-only. Nothing was changed";
            return Err(Error::new(ErrorKind::InvalidConfig, message).at(&unmounted.path));
        }
        let access = &draft.0.options.access;
        let mut plan = self.plan_apply(&changes, is_resumed, &progress).await?;
        // Two applies at once may each stop the other. Both are then taken back, and one is first.
        for attempt in 0..ATTEMPTS {
            if !plan.failures.is_empty() {
                break;
            }
            self.append(vec![Record::Phase(Phase::Applying)]).await?;
            let take_back = OnFailure::TakeBack(self.base.context.clone());
            let Err(error) = plan.apply(&self.sources(), take_back).await else { break };
            if plan.failures.is_empty() {
                return Err(error);
            }
            if is_resumed || !plan.made.is_empty() {
                break;
            }
            self.append(vec![Record::Phase(Phase::Checking)]).await?;
            if error.is_conflict() {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..200))).await;
                let again = self.plan_apply(&changes, false, &progress).await?;
                if again.failures.is_empty() && attempt + 1 < ATTEMPTS {
                    plan = again;
                }
            }
        }

        let mut notes = Notes::default();
        if plan.failures.is_empty() {
            for change in dropped.iter().filter(|it| !it.involves_dir() && access.shows(&it.path)) {
                notes.add(Some(&change.path), "the draft's change was left out, and is discarded");
            }
        } else {
            let outcome = match self.claims.phase {
                Phase::Applying => {
                    "the draft is applied only in part. Mend these, and apply it again"
                }
                _ => "nothing was applied, and the draft is as it was",
            };
            notes.add(None, outcome);
            for repository in touched_by(&plan).await? {
                if is_left_in_part(&plan, &repository) {
                    leave_whole(&mut plan, &repository, "has been used outside the draft too");
                }
            }
        }
        Report::of(plan, access, notes.finish())
    }

    async fn plan_apply(
        &self,
        changes: &[Change],
        is_resumed: bool,
        progress: &Progress,
    ) -> Result<Plan<'static>> {
        let is_ours = |change: &Change, now: &State| {
            now.is(&change.before) || is_resumed && change.passes_through(now)
        };
        let mut plan = Plan::new(self.base.clone());
        plan.progress = progress.clone();
        plan.add_changes(changes, is_ours).await?;
        let access = &self.draft.0.options.access;
        leave_unwritable(&mut plan, changes, access);
        plan.check_the_way().await?;
        access.admit(&mut plan, &self.sources()).await?;
        Ok(plan)
    }
}

/// Gives the changes to make, and those at or beneath `tops`. A file that was moved there stays
/// where it was.
fn set_apart(changes: Vec<Change>, tops: &[VirtualPath]) -> (Vec<Change>, Vec<Change>) {
    let is_named = |path: &VirtualPath| tops.iter().any(|top| path.starts_with(top));
    // A path that has been given new content keeps it, as when only a backup is left out. So a
    // move's source must hold no file now, or one that was moved there in turn.
    let moves_given = |earlier: Vec<Move<'_>>| {
        let arrivals: HashSet<_> = earlier.iter().map(|it| it.to).collect();
        let holds_nothing = |it: &Change| it.after.content().is_none() && !it.after.is_dir();
        moves(&changes, |it| holds_nothing(it) || arrivals.contains(&it.path))
    };
    // The second round drops an arrival that was only a copy of a file which has new content.
    let staying = held_up(&moves_given(moves_given(moves(&changes, |_| true))), is_named);
    changes.into_iter().partition(|it| !is_named(&it.path) && !staying.contains(&it.path))
}
