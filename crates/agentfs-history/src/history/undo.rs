//! Taking steps back (rule H5). The changes go through the history itself, and so are a step too.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use agentfs_changes::{Change, OnFailure, Origin, Plan, State};
use agentfs_core::{Backend, CallContext, Error, ErrorKind, Result, ToolCall, VirtualPath};
use agentfs_kit::with_note;

use super::{
    History,
    open_step::{OpenStep, heading},
    repositories,
    select::{ELSEWHERE, Selection},
};
use crate::{
    Progress, Report,
    change::{held_up, is_within, moves},
    journal::{Class, Journal},
    report::{leave, leave_unwritable},
    sources::Sources,
    tree::Tree,
};

/// Which paths an undo is about, and how far it goes.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct UndoOptions {
    paths: Vec<VirtualPath>,
    force: bool,
    progress: Progress,
}

impl UndoOptions {
    /// Every path that nobody else has changed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only what is at or beneath these.
    pub fn paths(self, paths: impl IntoIterator<Item = VirtualPath>) -> Self {
        Self { paths: paths.into_iter().collect(), ..self }
    }

    /// Replaces what someone else has changed too. Undoing the undo gives that back, unless it was
    /// too large to keep.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Sets who hears how far it has come.
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }
}

impl History {
    /// Undoes the selected steps. It blocks, so it must run on a thread of its own.
    pub(super) async fn take_back(
        &self,
        selection: &Selection,
        journal: Journal,
        options: UndoOptions,
    ) -> Result<Report> {
        let call = ToolCall::new("undo");
        let context = CallContext::new().may_block(true).tool_call(call.clone());
        let tree = Tree::unfiltered(&(Arc::new(self.clone()) as Arc<dyn Backend>), &context);

        let nets = selection.nets();
        let mut changes: Vec<_> = nets.values().map(|net| net.change.clone().reversed()).collect();
        changes.retain(|change| change.differs() && is_within(&change.path, &options.paths));
        let elsewhere: Vec<_> = changes.extract_if(.., |it| nets[&it.path].is_elsewhere).collect();
        let is_ours = |change: &Change, now: &State| {
            let is_mixed = nets.get(&change.path).is_some_and(|net| net.is_mixed);
            options.force || !is_mixed && now.is(&change.before)
        };
        let mut plan = Plan::new(tree);
        plan.progress = options.progress.clone();
        plan.add_changes(&changes, is_ours).await?;
        leave_unwritable(&mut plan, &changes, &self.access);

        for change in elsewhere {
            leave(&mut plan, &change.path, ELSEWHERE);
        }
        let moved = find_content(&mut plan, &journal).await?;
        if !options.force {
            let has_lost_source = selection.unkept().any(|path| self.is_source(path));
            self.spare_what_cannot_be_kept(&mut plan, &moved, has_lost_source);
        }
        plan.check_the_way().await?;
        let mut notes = selection.notes(&self.access, &options.paths);
        let mut spare_what_depends = async |plan: &mut Plan<'static>| {
            spare_what_cannot_move_back(plan, &changes);
            repositories::spare_unless_whole(plan, selection, &options.paths, &mut notes).await
        };
        spare_what_depends(&mut plan).await?;

        let sources = Sources { journal: Some(journal), trees: Vec::new() };
        let failures = plan.failures.len();
        self.access.admit(&mut plan, &sources).await?;
        // A quota counts the whole, so no part of it is made alone.
        let is_quota = |it: &&Error| matches!(it.kind(), ErrorKind::NoSpace | ErrorKind::TooLarge);
        if let Some(refusal) = plan.failures.values().find(is_quota) {
            return Err(with_note(refusal.clone(), "Nothing was taken back"));
        }
        if plan.failures.len() > failures {
            spare_what_depends(&mut plan).await?;
        }

        let mut heading = heading("undo", &context);
        heading.detail = Some(selection.describe());
        let step = OpenStep::new(heading);
        self.recorder.expect(&call, step.clone());
        plan.apply(&sources, OnFailure::GoOn).await?;
        for path in step.unkept_source().await.iter().filter(|path| self.access.shows(path)) {
            notes.add(Some(path), "what this undo has replaced could not be kept");
        }
        Report::of(plan, &self.access, notes.finish())
    }

    fn is_source(&self, path: &VirtualPath) -> bool {
        self.recorder.build_output.class_of(path) == Class::Source
    }

    /// Leaves alone each file whose content the undo would replace and could not save. Such a file
    /// may be the only copy of one that was moved there and then changed. Build output is spared
    /// only if the steps have failed to keep some source, and so is a file that is to be removed
    /// and may find no room in the journal.
    fn spare_what_cannot_be_kept(
        &self,
        plan: &mut Plan<'_>,
        moved: &HashSet<VirtualPath>,
        has_lost_source: bool,
    ) {
        let mut spared = Vec::new();
        let mut room = self.recorder.journal.room_for(Class::Output);
        for (path, task) in plan.tasks.iter().filter(|(path, _)| !moved.contains(*path)) {
            let Some(id) = task.now.state.content().filter(|id| Some(*id) != task.wanted.content())
            else {
                continue;
            };
            let size = task.now.size();
            let is_spared = match id.hash() {
                None => has_lost_source || self.is_source(path),
                Some(_) => has_lost_source && task.wanted.is_absent() && size > room,
            };
            if is_spared {
                spared.push(path.clone());
            } else {
                room = room.saturating_sub(size);
            }
        }
        for path in spared {
            leave(plan, &path, "is too large to keep or cannot be read, so it would be lost");
        }
    }
}

/// A file whose old place is taken stays at its new one.
fn spare_what_cannot_move_back(plan: &mut Plan<'_>, changes: &[Change]) {
    for from in held_up(&moves(changes, |_| true), |to| plan.failures.contains_key(to)) {
        if plan.tasks.contains_key(&from) {
            leave(plan, &from, "cannot be moved back");
        }
    }
}

/// Content that was not kept may still be in a file that is to go, since it was moved there. Gives
/// the files that are to be moved back.
async fn find_content(plan: &mut Plan<'_>, journal: &Journal) -> Result<HashSet<VirtualPath>> {
    let mut going = HashMap::<_, Vec<_>>::new();
    let mut lacking = Vec::new();
    for (path, task) in &plan.tasks {
        match (task.now.state.content(), task.wanted.content()) {
            (Some(id), None) if task.wanted.is_absent() => {
                going.entry(id.clone()).or_default().push(path.clone());
            }
            (now, Some(id)) if now != Some(id) && !journal.has_content(id).await? => {
                lacking.push((path.clone(), id.clone()));
            }
            _ => {}
        }
    }
    let mut moved = HashSet::new();
    for (path, id) in lacking.into_iter().rev() {
        let source = going.get_mut(&id).and_then(Vec::pop);
        if let Some(source) = source
            && let Some(task) = plan.tasks.get_mut(&path)
        {
            moved.insert(source.clone());
            task.origin = Origin::Moved(source);
        } else {
            leave(plan, &path, "had content that was not kept");
        }
    }
    Ok(moved)
}
