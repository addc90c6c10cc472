//! A change goes down through these:
//!
//! | Module | Job |
//! |---|---|
//! | `backend`, `commands` | take each call |
//! | `reach` | works out which paths it may change |
//! | `recorder` | chooses its step, and knows which paths await their outcome |
//! | `open_step`, `doomed` | write a step's records, and save content |
//!
//! `reader`, `select` and `undo` read it back.

mod backend;
mod build_output;
mod commands;
mod doomed;
mod open_step;
mod reach;
mod reader;
mod recorder;
mod repositories;
mod select;
mod undo;

use std::sync::Arc;

use agentfs_core::{Backend, CallContext, Error, ErrorKind, Result, VirtualPath};

use crate::{
    Access, Diff, DiffOptions, Report, diff,
    journal::{Journal, Labels},
    sources::Sources,
    tree::Tree,
    turns::on_own_thread,
};
use build_output::BuildOutput;
use commands::Commands;
use reader::Reader;
pub use reader::Step;
use recorder::Recorder;
pub use select::Steps;
pub use undo::UndoOptions;

/// A backend that records each change, so that it can be shown and undone. It is cheap to clone.
///
/// Scratch mounts are left out. A change that cannot be recorded is refused.
#[derive(Debug, Clone)]
pub struct History {
    recorder: Arc<Recorder>,
    /// The commands of the backend beneath. What they change does not pass through this history.
    commands: Commands,
    access: Access,
}

/// The options of a [`History`].
#[derive(Debug)]
#[must_use]
pub struct HistoryBuilder {
    files: Arc<dyn Backend>,
    journal: Arc<dyn Backend>,
    max_bytes: u64,
    build_output: BuildOutput,
    labels: Labels,
    access: Access,
}

impl HistoryBuilder {
    /// Sets the journal's size. The default is 1 GiB.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Replaces the list of what counts as build output, which is the first to go when the journal
    /// is full. Each is a directory's name, such as `target`, or an ending, such as `*.o`.
    pub fn build_output(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { build_output: BuildOutput::new(names.into_iter().map(Into::into)), ..self }
    }

    /// Says which files `mount` has, where layouts that share a journal have different ones there. A
    /// step is undone in a mount only under the label that it was recorded with.
    pub fn label(mut self, mount: VirtualPath, label: impl Into<String>) -> Self {
        self.labels.insert(mount, label.into());
        self
    }

    /// Sets the rules for its log, diff and undo.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// The journal is first touched by the first change.
    pub fn build(self) -> History {
        let journal = Journal::new(self.journal, self.max_bytes);
        let recorder =
            Arc::new(Recorder::new(self.files.clone(), journal, self.build_output, self.labels));
        let commands = Commands::new(self.files, recorder.clone(), false);
        History { recorder, commands, access: self.access }
    }
}

impl History {
    /// Starts with the backend to record, and another for the journal alone.
    pub fn builder(
        files: impl Backend + 'static,
        journal: impl Backend + 'static,
    ) -> HistoryBuilder {
        HistoryBuilder {
            files: Arc::new(files),
            journal: Arc::new(journal),
            max_bytes: 1 << 30,
            build_output: BuildOutput::default(),
            labels: Labels::new(),
            access: Access::default(),
        }
    }

    /// Makes each command of `above` one step. Give it the `agentfs_exec::OneTree` that is built on
    /// this history. Unless its commands `are_confined`, each step says that it may lack changes.
    pub fn with_commands(
        &self,
        above: impl Backend + 'static,
        are_confined: bool,
    ) -> Arc<dyn Backend> {
        Arc::new(Commands::new(Arc::new(above), self.recorder.clone(), are_confined))
    }

    /// Up to `limit` steps, newest first. Calls that changed nothing are left out.
    pub async fn log(&self, limit: usize) -> Result<Vec<Step>> {
        self.read(move |history, mut reader| async move {
            let mut steps = Vec::new();
            while steps.len() < limit
                && let Some(step) = reader.next().await?
            {
                steps.extend(step.tell(&history.access));
            }
            Ok(steps)
        })
        .await
    }

    /// Names this point, and gives its number. A name that is used again means the later point.
    pub async fn mark(&self, name: &str) -> Result<u64> {
        let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
        if is_number || name.len() > 200 || name.contains(char::is_control) {
            let message =
                "a mark needs a name of up to 200 bytes, on one line, that is not a number";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let mut heading = open_step::heading("mark", &CallContext::new());
        heading.mark = Some(name.to_owned());
        Ok(self.recorder.journal.begin(&heading).await?.number)
    }

    /// What some steps have changed, taken together.
    pub async fn diff(&self, steps: &Steps, options: DiffOptions) -> Result<Diff> {
        let steps = steps.clone();
        self.read(move |history, reader| async move {
            let tree = reader.tree.clone();
            let journal = reader.journal.clone();
            let selection = select::select(reader, &steps).await?;
            let mut notes = selection.notes(&history.access, &options.paths);
            let changes = selection.to_show(&tree, &journal, &history.access, &options, &mut notes);
            let changes = changes.await?;
            let sources = Sources { journal: Some(journal), trees: vec![tree] };
            diff::render(changes, &sources, &options, &history.access, notes).await
        })
        .await
    }

    /// Takes some steps back, as a new step. It leaves alone what someone else has changed since.
    pub async fn undo(&self, steps: &Steps, options: UndoOptions) -> Result<Report> {
        let steps = steps.clone();
        self.read(move |history, reader| async move {
            // What the undo saves could otherwise push out the content that it has yet to put back.
            let _whole = history.recorder.journal.hold_off_trims().await;
            let journal = reader.journal.clone();
            let selection = select::select(reader, &steps).await?;
            let mut report = history.take_back(&selection, journal, options).await?;
            if steps == Steps::Last && !report.is_complete && !report.changes.is_empty() {
                let chosen = selection.describe();
                report
                    .notes
                    .push(format!("this undo is now the last step. For the rest, name {chosen}"));
            }
            Ok(report)
        })
        .await
    }

    /// Deletes every step, and all the old content. The files stay as they are.
    pub async fn erase(&self) -> Result<()> {
        self.recorder.journal.erase().await
    }

    async fn read<T, F>(&self, work: impl FnOnce(Self, Reader) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let history = self.clone();
        on_own_thread(&CallContext::new(), move |context| async move {
            let tree = Tree::unfiltered(history.recorder.files(), &context);
            let journal = history.recorder.journal.for_call(&context);
            let reader = Reader::new(journal, tree, history.recorder.labels.clone()).await?;
            work(history, reader).await
        })
        .await
    }
}
