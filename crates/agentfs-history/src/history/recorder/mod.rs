//! Choosing each change's step, and making the change with a record before and after it.

mod pending;

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use agentfs_core::{
    Backend, CallContext, Capabilities, ErrorKind, Filter, Result, ToolCall, VirtualPath,
};
use agentfs_kit::{CallContextExt, StaysOpen, WritesUnheard};

use self::pending::Pending;
use super::{
    build_output::BuildOutput,
    doomed::Doomed,
    open_step::{OpenStep, Recording, heading, unrecorded},
    reach::Reach,
};
use crate::{
    access::matters,
    journal::{Journal, Labels},
    lock,
    tree::Tree,
    turns::Turns,
};

/// Nothing tells when a tool call has ended, so the steps of this many stay open.
const OPEN_CALLS: usize = 32;

#[derive(Debug)]
pub(super) struct Recorder {
    /// The files. Its clones share their capabilities, so each change need not ask for those.
    tree: Tree,
    pub(super) journal: Journal,
    pub(super) build_output: BuildOutput,
    pub(super) labels: Labels,
    turns: Turns,
    open: Mutex<Open>,
}

#[derive(Debug, Default)]
struct Open {
    /// In the order that they began.
    commands: Vec<Arc<OpenStep>>,
    /// The step of what programs change while no command is running.
    background: Option<Arc<OpenStep>>,
    /// The steps of the latest tool calls, newest first.
    calls: VecDeque<(ToolCall, Arc<OpenStep>)>,
    pending: HashMap<VirtualPath, Pending>,
    /// Whether the task that closes quiet paths is running.
    is_awaiting_quiet: bool,
    /// The names that have been seen of each file that has several, by device and inode.
    linked: HashMap<(u64, u64), Vec<VirtualPath>>,
}

impl Open {
    /// A mount cannot tell which command a change is from, so it goes to the one that began last.
    fn program_step(&self) -> Option<&Arc<OpenStep>> {
        self.commands.last().or(self.background.as_ref())
    }

    fn begin_program_step(&mut self) -> Arc<OpenStep> {
        let step = self.commands.last();
        step.unwrap_or_else(|| self.background.get_or_insert_with(OpenStep::background)).clone()
    }

    fn is_running(&self, step: &Arc<OpenStep>) -> bool {
        self.commands.iter().any(|command| Arc::ptr_eq(command, step))
    }
}

impl Recorder {
    pub(super) fn new(
        files: Arc<dyn Backend>,
        journal: Journal,
        build_output: BuildOutput,
        labels: Labels,
    ) -> Self {
        Self {
            tree: Tree::unfiltered(&files, &CallContext::new()),
            labels,
            journal,
            build_output,
            turns: Turns::default(),
            open: Mutex::default(),
        }
    }

    pub(super) fn files(&self) -> &Arc<dyn Backend> {
        &self.tree.backend
    }

    pub(super) fn capabilities(&self) -> &Capabilities {
        self.tree.capabilities()
    }

    pub(super) fn records(&self, path: &VirtualPath) -> bool {
        self.capabilities().mount_of(path).is_some_and(|mount| matters(mount, self.capabilities()))
    }

    pub(super) fn recording(&self, context: &CallContext) -> Recording<'_> {
        let mut tree = self.tree.clone();
        tree.context = context.clone().filter(Filter::default());
        let journal = self.journal.for_call(context);
        Recording {
            tree,
            skips_modes: false,
            doomed: None,
            vacant: None,
            journal,
            build_output: &self.build_output,
            labels: &self.labels,
            mounts: self.capabilities().mounts(),
        }
    }

    /// Makes `change`, with a record before and after it.
    pub(super) async fn record<T, F>(
        self: &Arc<Self>,
        operation: &'static str,
        reach: Reach,
        context: &CallContext,
        change: impl FnOnce(CallContext) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let tops = reach.tops();
        if !tops.iter().any(|top| self.records(top) || self.capabilities().holds_mount(top)) {
            return change(context.clone()).await;
        }
        let recorder = self.clone();
        let recorded = move |context| async move {
            recorder.record_now(operation, &reach, context, change).await
        };
        self.turns.run(tops, context, recorded).await
    }

    async fn record_now<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        operation: &'static str,
        reach: &Reach,
        context: CallContext,
        change: impl FnOnce(CallContext) -> F,
    ) -> Result<T> {
        let skips_modes = reach.is_content() && !context.from_program;
        // Only the guard is sure to work on the real files. A draft would leave the file where it is.
        let is_real = context.extensions.get::<WritesUnheard>().is_some();
        let doomed = reach.doomed().filter(|_| is_real);
        let doomed = doomed.and_then(|path| Doomed::new(path, self.capabilities()));
        let vacant = reach.created().filter(|_| is_real);
        let recording = Recording { skips_modes, doomed, vacant, ..self.recording(&context) };
        let mut reached = reach.find(&recording.tree, &context.filter, self.capabilities()).await?;
        // What is kept in the exempt directory, such as offloaded results, is no change of the
        // agent's. The root is exempt only while a failed patch is taken back, which is recorded.
        let own_dir = context.exempt_dir().filter(|dir| !dir.is_root());
        let is_exempt = |path: &VirtualPath| own_dir.is_some_and(|dir| path.starts_with(dir));
        reached.paths.retain(|path| self.records(path) && !is_exempt(path));
        let Some(first) = reached.paths.first().cloned() else { return change(context).await };

        let step = self.step_for(operation, &context);
        let step =
            self.unless_overtaken(step, &recording).await.map_err(|e| unrecorded(e, &first))?;
        let opened = async {
            // A disk parts a file from the names that we have not seen, before a program changes it.
            let reaches_all_names = reach.is_in_place() && !context.from_program;
            self.open_paths(&recording, &step, &mut reached.paths, reaches_all_names).await?;
            for dir in &reached.gaps {
                let text = "held something that could not be listed, which was not kept";
                step.note(&recording, Some(dir), text).await.map_err(|e| unrecorded(e, dir))?;
            }
            Ok(())
        };
        let answer = match opened.await {
            Ok(()) => change(context.clone()).await,
            Err(error) => Err(error),
        };
        if let (Err(_), Some(doomed)) = (&answer, &recording.doomed) {
            doomed.spare();
        }
        self.touch(&reached.paths);
        if let Some(path) = reach.vacated().filter(|_| is_real && answer.is_ok()) {
            self.note_gone(path);
        }
        // Someone else has been first to make it, and what is there is theirs.
        let is_taken = answer.as_ref().is_err_and(|it| it.kind() == ErrorKind::AlreadyExists);
        if let Some(path) = vacant.filter(|_| is_taken) {
            self.note_gone(path);
            self.close_paths(&recording, &step, std::slice::from_ref(path)).await;
        }
        if context.extensions.get::<StaysOpen>().is_some() {
            self.keep_pending(&first, &context);
        }
        if !context.from_program && !reach.goes_on() {
            self.hand_on_open(&recording, &step, &reached.paths).await;
            self.close_paths(&recording, &step, &reached.paths).await;
        } else if !lock(&self.open).is_running(&step) {
            self.await_quiet();
        }
        answer
    }

    fn step_for(&self, operation: &str, context: &CallContext) -> Arc<OpenStep> {
        let mut open = lock(&self.open);
        if context.from_program {
            return open.begin_program_step();
        }
        let Some(call) = &context.tool_call else {
            return OpenStep::new(heading(operation, context));
        };
        let known = open.calls.iter().position(|(known, _)| known == call);
        let step = match known.and_then(|index| open.calls.remove(index)) {
            Some((_, step)) => step,
            None => OpenStep::new(heading(call.name(), context)),
        };
        open.calls.push_front((call.clone(), step.clone()));
        open.calls.truncate(OPEN_CALLS);
        step
    }

    /// A background job's changes are one step until another step, or a mark, comes between.
    async fn unless_overtaken(
        &self,
        step: Arc<OpenStep>,
        recording: &Recording<'_>,
    ) -> Result<Arc<OpenStep>> {
        let is_background =
            lock(&self.open).background.as_ref().is_some_and(|it| Arc::ptr_eq(it, &step));
        if !is_background || step.is_newest(recording).await? {
            return Ok(step);
        }
        Ok(lock(&self.open).background.insert(OpenStep::background()).clone())
    }

    /// Makes `step` the one that records the changes of `call`.
    pub(super) fn expect(&self, call: &ToolCall, step: Arc<OpenStep>) {
        lock(&self.open).calls.push_front((call.clone(), step));
    }

    pub(super) fn begin_command(&self, step: Arc<OpenStep>) {
        lock(&self.open).commands.push(step);
    }

    pub(super) async fn end_command(self: Arc<Self>, ended: Arc<OpenStep>) {
        lock(&self.open).commands.retain(|step| !Arc::ptr_eq(step, &ended));
        self.close_where(true, |_, step, _| Arc::ptr_eq(step, &ended)).await;
    }
}
