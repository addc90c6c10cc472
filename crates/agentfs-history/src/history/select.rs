//! Choosing the steps for a diff or an undo.

use std::collections::{BTreeMap, HashSet};

use agentfs_changes::Change;
use agentfs_core::{Error, ErrorKind, Result, VirtualPath};

use super::reader::{Net, ReadStep, Reader, fold};
use crate::{
    Access, DiffOptions,
    change::{Notes, is_within},
    journal::Journal,
    tree::Tree,
};

/// Some steps of a history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Steps {
    /// The last that changed anything. It may be an undo.
    Last,
    /// The one with this number.
    One(u64),
    /// All after the one with this number. With 0, all that are kept.
    Since(u64),
    /// All after the mark with this name.
    SinceMark(String),
    /// All after the latest mark, or all that are kept if there is none.
    SinceLastMark,
    /// Those of these tool calls. An id that was used more than once means its latest step, and one
    /// that has no step is passed over.
    Calls(Vec<String>),
}

impl Steps {
    /// All after a step or a mark, as a person types it. No mark's name is a number.
    pub fn since(step_or_mark: &str) -> Self {
        let is_number = step_or_mark.bytes().all(|byte| byte.is_ascii_digit());
        match step_or_mark.parse() {
            Ok(number) if is_number => Self::Since(number),
            _ => Self::SinceMark(step_or_mark.to_owned()),
        }
    }
}

pub(super) const ELSEWHERE: &str = "was changed under a configuration with other mounts";

pub(super) struct Selection {
    /// Every step from the first that was chosen on, oldest first, each with whether it was.
    steps: Vec<(ReadStep, bool)>,
    remarks: Vec<String>,
}

fn missing(what: String, span: Option<(u64, u64)>) -> Error {
    let kept = match span {
        Some((first, last)) => format!("The history has steps {first} to {last}"),
        None => "The history is empty".to_owned(),
    };
    Error::new(ErrorKind::NotFound, format!("{what}. {kept}"))
}

pub(super) async fn select(mut reader: Reader, wanted: &Steps) -> Result<Selection> {
    let span = reader.span;
    let (first, last) = span.unwrap_or((1, 0));
    match *wanted {
        Steps::One(number) if (first..=last).contains(&number) => {
            reader.stop_at(number.saturating_sub(1));
        }
        Steps::Since(number)
            if number == 0 || (first.saturating_sub(1)..=last).contains(&number) =>
        {
            reader.stop_at(number);
        }
        Steps::One(number) | Steps::Since(number) => {
            return Err(missing(format!("there is no step {number}"), span));
        }
        _ => {}
    }
    let mut unseen: HashSet<&String> = match wanted {
        Steps::Calls(ids) => ids.iter().collect(),
        _ => HashSet::new(),
    };
    let mut steps = Vec::new();
    let mut is_found = false;
    while !is_found && let Some(step) = reader.next().await? {
        let mark = step.heading.mark.as_ref();
        let call_id = step.heading.call_id.as_ref();
        let is_chosen = match wanted {
            Steps::Last => !step.changes().is_empty(),
            Steps::One(number) => step.number == *number,
            Steps::Calls(_) => call_id.is_some_and(|id| unseen.remove(id)),
            Steps::Since(_) | Steps::SinceMark(_) | Steps::SinceLastMark => true,
        };
        is_found = match wanted {
            Steps::Last | Steps::One(_) => is_chosen,
            Steps::Since(number) => step.number <= number.saturating_add(1) && *number > 0,
            Steps::SinceMark(name) => mark == Some(name),
            Steps::SinceLastMark => mark.is_some(),
            Steps::Calls(_) => unseen.is_empty(),
        };
        steps.push((step, is_chosen));
    }

    let mut remarks = Vec::new();
    match wanted {
        Steps::SinceMark(name) if !is_found => {
            let perhaps = if first > 1 { ", unless it has gone for lack of room" } else { "" };
            return Err(missing(format!("there is no mark {name:?}{perhaps}"), span));
        }
        Steps::Last if !is_found => {
            return Err(missing("no step has changed anything".into(), span));
        }
        Steps::SinceLastMark if is_found => {
            let name = steps.last().and_then(|(step, _)| step.heading.mark.as_ref());
            if let Some(name) = name {
                remarks.push(format!("this is since the latest mark, {name:?}"));
            }
        }
        Steps::Since(0) | Steps::SinceLastMark | Steps::Calls(_) if !is_found && first > 1 => {
            remarks.push(format!("the steps before {first} are no longer kept, for lack of room"));
        }
        _ => {}
    }
    let is_since_mark = is_found && matches!(wanted, Steps::SinceMark(_) | Steps::SinceLastMark);
    if is_since_mark && let Some((mark, _)) = steps.last() {
        for number in reader.unended_at(mark.heading.time).await? {
            remarks.push(format!("step {number} had not ended at the mark, and is not included"));
        }
    }
    // The steps are newest first, so this drops those from before the first that was chosen.
    while let Some((_, false)) = steps.last() {
        steps.pop();
    }
    steps.reverse();
    Ok(Selection { steps, remarks })
}

impl Selection {
    fn chosen(&self) -> impl Iterator<Item = &ReadStep> {
        self.steps.iter().filter(|(_, is_chosen)| *is_chosen).map(|(step, _)| step)
    }

    pub(super) fn nets(&self) -> BTreeMap<VirtualPath, Net> {
        fold(self.chosen())
    }

    /// As [`nets`](Self::nets), with the later steps that were not chosen.
    pub(super) fn nets_of_all(&self) -> BTreeMap<VirtualPath, Net> {
        fold(self.steps.iter().map(|(step, _)| step))
    }

    pub(super) fn start_time(&self) -> i64 {
        self.chosen().next().map_or(i64::MAX, |step| step.heading.time)
    }

    /// The paths of which the chosen steps could not keep everything.
    pub(super) fn unkept(&self) -> impl Iterator<Item = &VirtualPath> {
        self.chosen().flat_map(|step| &step.notes).filter_map(|(path, _)| path.as_ref())
    }

    /// Such as "steps 3 to 7".
    pub(super) fn describe(&self) -> String {
        let changed = self.chosen().filter(|step| !step.changes().is_empty());
        let is_unbroken = self.steps.iter().all(|(_, is_chosen)| *is_chosen);
        match &Vec::from_iter(changed.map(|step| step.number.to_string()))[..] {
            [one] => format!("step {one}"),
            [first, .., last] if is_unbroken => format!("steps {first} to {last}"),
            numbers => format!("steps {}", numbers.join(", ")),
        }
    }

    /// A later step's notes count if they are about no path, since those tell of unrecorded changes.
    pub(super) fn notes(&self, access: &Access, tops: &[VirtualPath]) -> Notes {
        let mut notes = Notes::default();
        for remark in &self.remarks {
            notes.add(None, remark);
        }
        for top in tops {
            let is_there =
                |change: &Change| change.path.starts_with(top) && access.shows(&change.path);
            if !self.chosen().any(|step| step.changes().iter().any(is_there)) {
                notes.add(Some(top), "these steps have changed nothing there");
            }
        }
        for (step, is_chosen) in &self.steps {
            let is_told = |path: &_| *is_chosen && access.shows(path) && is_within(path, tops);
            for (path, text) in step.notes.iter().filter(|it| it.0.as_ref().is_none_or(is_told)) {
                notes.add(path.as_ref(), text);
            }
        }
        notes
    }

    /// Only old content is saved. So where someone else has replaced the new, theirs is shown.
    pub(super) async fn to_show(
        &self,
        tree: &Tree,
        journal: &Journal,
        access: &Access,
        options: &DiffOptions,
        notes: &mut Notes,
    ) -> Result<Vec<Change>> {
        let nets = self.nets();
        let mut changes = Vec::new();
        let count = nets.len();
        for (done, (path, Net { mut change, mut is_mixed, is_elsewhere })) in
            nets.into_iter().enumerate()
        {
            options.progress.tell(done, count);
            if !change.differs() || !is_within(&path, &options.paths) || !access.shows(&path) {
                continue;
            }
            if is_elsewhere {
                notes.add(Some(&path), &format!("not shown, since it {ELSEWHERE}"));
                continue;
            }
            if let Some(id) = change.after.content()
                && !journal.has_content(id).await?
            {
                let now = tree.look(&path).await?.state;
                if now.content() != Some(id) {
                    change.after = now;
                    is_mixed = true;
                }
            }
            if is_mixed {
                notes.add(Some(&path), "someone else's changes are shown too");
            }
            changes.push(change);
        }
        Ok(changes)
    }
}
