//! Keeping a journal within its size (rule H6). Build output goes first, and then the oldest steps.

use std::{
    collections::{BTreeMap, HashMap},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use agentfs_changes::if_there;
use agentfs_core::{Entry, LsOptions, Precondition, Result, TransferOptions};

use super::{
    CONTENTS, Class, Journal, Listed, TRASH, contents::hash_in, path_of, steps::dropped_path,
};
use crate::{tree, unless_missing};

const MAX_STEPS: usize = 10_000;
/// Measuring a journal means listing it. That is done for one step in this many, and whenever it
/// has grown by a sixteenth of its size.
const STEPS_BETWEEN: u64 = 64;

/// What this process has added since it last measured the journal.
#[derive(Debug, Default)]
pub(super) struct Growth {
    bytes: AtomicU64,
    is_due: AtomicBool,
    has_measured: AtomicBool,
    one_trim: tokio::sync::Mutex<()>,
}

impl Growth {
    pub(super) fn add_bytes(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, SeqCst);
    }

    /// A process that has measured knows its own growth, and need look less often.
    pub(super) fn add_step(&self, number: u64) {
        let between =
            if self.has_measured.load(SeqCst) { 16 * STEPS_BETWEEN } else { STEPS_BETWEEN };
        self.is_due.fetch_or(number.is_multiple_of(between), SeqCst);
    }
}

/// The newest steps that need some content, as source and as build output.
#[derive(Default, Clone, Copy)]
struct Needed {
    as_source: u64,
    as_output: u64,
}

/// How much a trim drops. Each field is a step's number, and 0 drops nothing.
#[derive(Default, Clone, Copy)]
struct Cut {
    /// Steps up to this one lose their build output.
    output: u64,
    /// Steps up to this one are dropped whole.
    steps: u64,
}

impl Cut {
    fn spares(self, needed: Needed) -> bool {
        needed.as_source > self.steps || needed.as_output > self.output.max(self.steps)
    }
}

/// What the journal holds, as a trim has found it.
struct Survey {
    steps: BTreeMap<u64, Listed>,
    contents: Vec<Entry>,
    /// The key is the content's hash.
    needed: HashMap<String, Needed>,
}

impl Survey {
    fn is_spared(&self, content: &Entry, cut: Cut) -> bool {
        self.needed.get(hash_in(content.path.name())).is_some_and(|needed| cut.spares(*needed))
    }

    fn record_bytes(&self, cut: Cut) -> u64 {
        let mut bytes = 0;
        for (number, step) in self.steps.range(cut.steps.saturating_add(1)..) {
            for part in &step.parts {
                if part.class == Class::Source || *number > cut.output {
                    bytes += part.size;
                }
            }
        }
        bytes
    }

    fn bytes_after(&self, cut: Cut) -> u64 {
        let spared = self.contents.iter().filter(|content| self.is_spared(content, cut));
        self.record_bytes(cut) + spared.map(|content| content.size).sum::<u64>()
    }

    /// The least that must go. The newest step always stays, since the next takes its number from it.
    fn cut_to(&self, bytes: u64, steps: usize) -> Cut {
        let numbers: Vec<u64> = [0].into_iter().chain(self.steps.keys().copied()).collect();
        let newest = numbers[numbers.len() - 1];
        let older = &numbers[..(numbers.len() - 1).max(1)];
        // The first of `numbers` at which a cut leaves no more than `bytes`, or else the last.
        let least = |numbers: &[u64], cut: &dyn Fn(u64) -> Cut| {
            let too_little = numbers.partition_point(|it| self.bytes_after(cut(*it)) > bytes);
            numbers[too_little.min(numbers.len() - 1)]
        };
        let too_many = older[self.steps.len().saturating_sub(steps)];
        // Whole steps go only as far as dropping all build output would not be enough.
        let steps = least(older, &|steps| Cut { output: newest, steps }).max(too_many);
        Cut { output: least(&numbers, &|output| Cut { output, steps }), steps }
    }
}

impl Journal {
    /// Whether it is time to measure the journal. A yes starts the count of its growth again.
    pub(crate) fn is_due_for_trim(&self) -> bool {
        let Growth { bytes, is_due, has_measured, .. } = &self.shared.growth;
        // Short-lived processes could otherwise add a sixteenth each, and none would look.
        let share = if has_measured.load(SeqCst) { 16 } else { 16 * STEPS_BETWEEN };
        let was_due = is_due.swap(false, SeqCst);
        if !was_due && bytes.load(SeqCst) <= self.max_bytes / share {
            return false;
        }
        bytes.store(0, SeqCst);
        has_measured.store(true, SeqCst);
        true
    }

    async fn files_in(&self, dir: &str) -> Result<Vec<Entry>> {
        let options = LsOptions::new().context(self.tree.context.clone());
        let listing = unless_missing(self.tree.backend.ls(&path_of(dir)?, options).await)?;
        Ok(listing.unwrap_or_default().entries)
    }

    /// This process trims nothing while the guard lives.
    pub(crate) async fn hold_off_trims(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.shared.growth.one_trim.lock().await
    }

    pub(crate) async fn trim(&self) -> Result<()> {
        let _alone = self.hold_off_trims().await;
        // Content is listed first, so the step that saved each is among those listed next.
        let contents = self.files_in(CONTENTS).await?;
        let mut survey = Survey { contents, steps: self.list().await?, needed: HashMap::new() };
        let content_bytes: u64 = survey.contents.iter().map(|content| content.size).sum();
        let bytes = content_bytes + survey.record_bytes(Cut::default());
        if bytes <= self.max_bytes && survey.steps.len() <= MAX_STEPS {
            return Ok(());
        }
        self.note_needs(&survey.steps, &mut survey.needed).await?;
        // It goes an eighth further than it must, so that the next step does not start it again.
        let cut = survey.cut_to(self.max_bytes - self.max_bytes / 8, MAX_STEPS - MAX_STEPS / 8);
        self.drop_records(&survey.steps, cut).await?;
        self.drop_contents(survey, cut).await
    }

    async fn note_needs(
        &self,
        steps: &BTreeMap<u64, Listed>,
        needs: &mut HashMap<String, Needed>,
    ) -> Result<()> {
        for (number, listed) in steps {
            let Some(step) = self.read(*number, listed).await? else { continue };
            for edit in step.edits {
                let Some(hash) = edit.before.content().and_then(|id| id.hash()) else { continue };
                let needed = needs.entry(hash.to_owned()).or_default();
                let newest = match edit.class {
                    Class::Source => &mut needed.as_source,
                    Class::Output => &mut needed.as_output,
                };
                *newest = step.number.max(*newest);
            }
        }
        Ok(())
    }

    async fn drop_records(&self, steps: &BTreeMap<u64, Listed>, cut: Cut) -> Result<()> {
        for (number, step) in steps.range(..=cut.steps.max(cut.output)) {
            let is_gone = *number <= cut.steps;
            let going = step.parts.iter().filter(|part| is_gone || part.class == Class::Output);
            let mut going: Vec<_> = going.map(|part| part.path.clone()).collect();
            if is_gone && step.has_lost_output {
                going.push(dropped_path(*number)?);
            } else if !is_gone && !going.is_empty() {
                self.tree.upload(&dropped_path(*number)?, "".into(), Precondition::Any).await?;
            }
            for path in going {
                tree::delete(&self.tree, &path).await?;
            }
        }
        Ok(())
    }

    /// A writer does not save content that it finds here, and may find some just before it is
    /// dropped. But a writer stores its record before it looks. So content is first only set aside,
    /// and is put back if a record that has appeared meanwhile needs it.
    async fn drop_contents(&self, mut survey: Survey, cut: Cut) -> Result<()> {
        for content in survey.contents.iter().filter(|it| !survey.is_spared(it, cut)) {
            let aside = path_of(TRASH)?.join(content.path.name())?;
            if_there(
                self.tree
                    .rename(&content.path, &aside, TransferOptions::moving().overwrite(true))
                    .await,
            )?;
        }
        let set_aside = self.files_in(TRASH).await?;
        let mut newer = self.list().await?;
        newer.retain(|number, step| survey.steps.get(number) != Some(step));
        self.note_needs(&newer, &mut survey.needed).await?;
        for content in set_aside {
            if survey.is_spared(&content, cut) {
                let back = path_of(CONTENTS)?.join(content.path.name())?;
                if_there(
                    self.tree
                        .rename(&content.path, &back, TransferOptions::moving().overwrite(true))
                        .await,
                )?;
            } else {
                tree::delete(&self.tree, &content.path).await?;
            }
        }
        Ok(())
    }
}
