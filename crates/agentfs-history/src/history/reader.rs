//! Reading steps from the newest back, and making good what a kill has left out (rule H8).

use std::{
    collections::{BTreeMap, HashMap},
    time::SystemTime,
};

use agentfs_changes::{Change, State};
use agentfs_core::{Result, VirtualPath};
use agentfs_kit::micros;
use serde::{Serialize, Serializer};

use crate::{
    Access, FileChange,
    change::{Notes, summarize},
    journal::{Heading, Journal, Labels, Listed, StoredStep},
    tree::{self, Tree},
};

/// A change that has no recorded outcome is taken to be what is there now, unless the file has
/// changed more than this long after the step's last sign of life.
const LONGEST_SILENCE_MICROS: i64 = 10_000_000;

/// One tool call, command or mark in a history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Step {
    /// Later steps have higher numbers, from 1.
    pub number: u64,
    /// When it began. In JSON it is in RFC 3339.
    #[serde(serialize_with = "as_rfc_3339")]
    pub time: SystemTime,
    /// The tool or the operation, or else `background`, `mark`, `undo` or `apply`.
    pub name: String,
    /// The start of a command's text, a mark's name, or what an undo took back.
    pub detail: Option<String>,
    /// The id that the harness gave the tool call.
    pub call_id: Option<String>,
    /// What it changed, in order.
    pub changes: Vec<FileChange>,
    /// What it lacks, a sentence each.
    pub notes: Vec<String>,
}

fn as_rfc_3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    jiff::Timestamp::try_from(*time).unwrap_or_default().serialize(serializer)
}

/// A step, with an outcome for each of its changes.
pub(super) struct ReadStep {
    pub(super) number: u64,
    pub(super) heading: Heading,
    /// Each with its time.
    edits: Vec<(i64, Net)>,
    pub(super) notes: Vec<(Option<VirtualPath>, String)>,
}

/// What some steps have made of one path, from before the first to after the last.
#[derive(Clone)]
pub(super) struct Net {
    pub(super) change: Change,
    /// Part of that is someone else's work.
    pub(super) is_mixed: bool,
    /// It was made under another layout, in which the path led to another mount.
    pub(super) is_elsewhere: bool,
}

/// A long command's changes may come between those of later steps, so they go by their times.
pub(super) fn fold<'a>(
    steps: impl IntoIterator<Item = &'a ReadStep>,
) -> BTreeMap<VirtualPath, Net> {
    let mut edits: Vec<_> = steps.into_iter().flat_map(|step| &step.edits).collect();
    edits.sort_by_key(|(time, _)| *time);
    let mut nets = BTreeMap::<VirtualPath, Net>::new();
    for (_, edit) in edits {
        let Some(net) = nets.get_mut(&edit.change.path).filter(|net| net.change.differs()) else {
            nets.insert(edit.change.path.clone(), edit.clone());
            continue;
        };
        // A call that failed has only looked at the file, which may be as someone else left it.
        if !edit.change.differs() {
            continue;
        }
        // Two calls at once may both have made one directory.
        let has_gap = !net.change.after.is(&edit.change.before) && !net.change.after.is_dir();
        // A write in a store does not look at the mode, and so leaves it to a later change to tell.
        if let State::File { mode: mode @ None, .. } = &mut net.change.before
            && net.change.after.mode().is_none()
        {
            *mode = edit.change.before.mode().filter(|_| !edit.change.before.is_dir());
        }
        net.is_mixed |= edit.is_mixed || has_gap;
        net.is_elsewhere |= edit.is_elsewhere;
        net.change.after = edit.change.after.clone();
    }
    nets
}

impl ReadStep {
    pub(super) fn changes(&self) -> Vec<Change> {
        fold([self]).into_values().map(|net| net.change).filter(Change::differs).collect()
    }

    /// Gives `None` if there is nothing to tell.
    pub(super) fn tell(self, access: &Access) -> Option<Step> {
        let mut changes = self.changes();
        // A command's text may quote what it wrote, so it is left out if any of that is hidden.
        let hides_some = changes.iter().any(|change| !access.shows(&change.path));
        changes.retain(|change| access.shows(&change.path));
        let mut notes = Notes::default();
        for (path, text) in &self.notes {
            if path.as_ref().is_none_or(|path| access.shows(path)) {
                notes.add(path.as_ref(), text);
            }
        }
        let changes = summarize(&changes);
        let notes = notes.finish();
        let Heading { time, name, detail, call_id, mark, .. } = self.heading;
        if changes.is_empty() && notes.is_empty() && mark.is_none() {
            return None;
        }
        let detail = if hides_some { mark } else { mark.or(detail) };
        let number = self.number;
        let time = micros::to_time(time);
        Some(Step { number, time, name, detail, call_id, changes, notes })
    }
}

/// How a change found its path.
struct Found {
    time: i64,
    state: State,
    modified: Option<i64>,
}

pub(super) struct Reader {
    pub(super) journal: Journal,
    pub(super) tree: Tree,
    labels: Labels,
    /// The numbers of the first and the last step, if there are any.
    pub(super) span: Option<(u64, u64)>,
    unread: BTreeMap<u64, Listed>,
    /// For each path, how the change that was read last found it. Reading goes backwards, so that
    /// tells the outcome of the change before, if a kill has left it out.
    next_found: HashMap<VirtualPath, Found>,
}

impl Reader {
    pub(super) async fn new(journal: Journal, tree: Tree, labels: Labels) -> Result<Self> {
        let unread = journal.list().await?;
        let span = unread.keys().next().copied().zip(unread.keys().next_back().copied());
        Ok(Self { journal, tree, labels, span, unread, next_found: HashMap::new() })
    }

    /// Stops before this step, and all earlier ones.
    pub(super) fn stop_at(&mut self, number: u64) {
        self.unread = self.unread.split_off(&number.saturating_add(1));
    }

    /// Which of the next few steps were still going on at `time`.
    pub(super) async fn unended_at(&self, time: i64) -> Result<Vec<u64>> {
        // Enough for a background job and some commands at once.
        const FEW: usize = 4;
        let mut numbers = Vec::new();
        for (number, listed) in self.unread.iter().rev().take(FEW) {
            let step = self.journal.read(*number, listed).await?;
            if let Some(step) = step
                && !step.had_ended_by(time)
            {
                numbers.push(step.number);
            }
        }
        Ok(numbers)
    }

    pub(super) async fn next(&mut self) -> Result<Option<ReadStep>> {
        while let Some((number, listed)) = self.unread.pop_last() {
            if let Some(stored) = self.journal.read(number, &listed).await? {
                return self.complete(stored).await.map(Some);
            }
        }
        Ok(None)
    }

    /// Gives each of a step's changes an outcome. One that was not recorded is taken from how the
    /// next change found the path, or else from what is there now.
    async fn complete(&mut self, stored: StoredStep) -> Result<ReadStep> {
        let StoredStep { number, heading, edits: stored, mut notes } = stored;
        let last_sign = stored.iter().map(|edit| edit.time).max().unwrap_or_default();
        let capabilities = self.tree.backend.capabilities();
        let mut edits = Vec::new();
        let mut is_unfinished = false;
        for edit in stored.into_iter().rev() {
            let found =
                Found { time: edit.time, state: edit.before.clone(), modified: edit.modified };
            let next = self.next_found.insert(edit.path.clone(), found);
            let next = next.filter(|next| next.time >= edit.time);
            let was_open = edit.after.is_none();
            let is_late = |modified: Option<i64>| {
                modified.is_some_and(|it| it.saturating_sub(last_sign) > LONGEST_SILENCE_MICROS)
            };
            let (after, is_mixed) = match (edit.after, next) {
                // Another process came between, as an undo of a command that is still running does.
                (Some(after), Some(next)) if next.time < after.time => (next.state, false),
                (Some(after), _) => (after.state, after.is_mixed),
                (None, Some(next)) => (next.state, is_late(next.modified)),
                (None, None) => {
                    let now = self.tree.look(&edit.path).await?;
                    (now.state.clone(), is_late(tree::modified(&now)))
                }
            };
            let mounts = heading.mounts.iter().filter(|mount| edit.path.starts_with(mount));
            let mount = mounts.max_by_key(|mount| mount.as_str().len());
            let is_elsewhere = mount.is_some_and(|mount| {
                capabilities.mount_of(&edit.path).is_none_or(|now| now.path != *mount)
                    || heading.labels.get(mount) != self.labels.get(mount)
            });
            let change = Change { path: edit.path, before: edit.before, after };
            is_unfinished |= was_open && change.differs();
            edits.push((edit.time, Net { change, is_mixed, is_elsewhere }));
        }
        edits.reverse();
        if is_unfinished {
            notes.push((None, format!("step {number} is still running, or was interrupted")));
        }
        Ok(ReadStep { number, heading, edits, notes })
    }
}
