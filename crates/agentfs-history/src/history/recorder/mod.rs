//! Choosing each change's step, and recording a path's outcome when its change is over.
//!
//! A tool's change is over when its call returns. A command's is over when the command ends, so a
//! file that it writes a thousand times is read twice. A background job's is over when the path has
//! been quiet for a moment. Until then the path is *pending*.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    slice,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use agentfs_core::{Backend, CallContext, Capabilities, Result, ToolCall, VirtualPath};
use agentfs_kit::{CallContextExt, StaysOpen, WritesUnheard, background, log_failure, unblock};
use futures::future::join_all;
use tokio::runtime::Handle;

use super::{
    build_output::BuildOutput,
    doomed::Doomed,
    open_step::{Linked, OpenStep, Recording, heading, unrecorded},
    reach::Reach,
};
use crate::{
    access::matters,
    journal::{Journal, Labels},
    lock,
    tree::Tree,
    turns::{Turns, common_top},
};

/// A background job's change to a path is over when the path has been left alone for this long.
const QUIET_TIME: Duration = Duration::from_millis(400);
/// Nothing tells when a tool call has ended, so the steps of this many stay open.
const OPEN_CALLS: usize = 32;
/// Fewer paths are not worth a thread.
const MIN_SHARE: usize = 256;
/// Past this many, the names that have been seen of hard-linked files are all forgotten.
const MAX_LINKED_FILES: usize = 100_000;

#[derive(Debug)]
pub(super) struct Recorder {
    pub(super) files: Arc<dyn Backend>,
    pub(super) capabilities: Capabilities,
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

/// A path whose old state has been recorded, and whose outcome has not.
#[derive(Debug, Clone)]
struct Pending {
    step: Arc<OpenStep>,
    /// When it was last about to change.
    touched: Instant,
    /// A background job has it open, and may write at any moment with no call.
    stays_open: bool,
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
            capabilities: files.capabilities(),
            labels,
            files,
            journal,
            build_output,
            turns: Turns::default(),
            open: Mutex::default(),
        }
    }

    pub(super) fn records(&self, path: &VirtualPath) -> bool {
        self.capabilities.mount_of(path).is_some_and(|mount| matters(mount, &self.capabilities))
    }

    pub(super) fn recording(&self, context: &CallContext) -> Recording<'_> {
        let tree = Tree::unfiltered(&self.files, context);
        let journal = self.journal.for_call(context);
        Recording {
            tree,
            skips_modes: false,
            doomed: None,
            journal,
            build_output: &self.build_output,
            labels: &self.labels,
            mounts: self.capabilities.mounts(),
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
        if !tops.iter().any(|top| self.records(top) || self.capabilities.holds_mount(top)) {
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
        let doomed = doomed.and_then(|path| Doomed::new(path, &self.capabilities));
        let recording = Recording { skips_modes, doomed, ..self.recording(&context) };
        let mut reached = reach.find(&recording.tree, &context.filter, &self.capabilities).await?;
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

    /// Notes that the pending ones among `paths` are being changed now. A modification time up to
    /// this moment is then not taken for someone else's write.
    pub(super) fn touch(&self, paths: &[VirtualPath]) {
        let mut open = lock(&self.open);
        for path in paths {
            if let Some(pending) = open.pending.get_mut(path) {
                pending.touched = Instant::now();
            }
        }
    }

    /// Whether `path` is already pending in the step that a program's next write would go to. If
    /// so, it is touched, and that write needs no record of its own.
    pub(super) fn keep_pending(&self, path: &VirtualPath, context: &CallContext) -> bool {
        if !context.from_program {
            return false;
        }
        let mut open = lock(&self.open);
        let Some(current) = open.program_step().cloned() else { return false };
        let Some(pending) = open.pending.get_mut(path) else { return false };
        if !Arc::ptr_eq(&pending.step, &current) {
            return false;
        }
        pending.touched = Instant::now();
        pending.stays_open = context.extensions.get::<StaysOpen>().is_some();
        true
    }

    /// How `path` is pending. If that is in `own`, the path is touched too.
    fn pending(&self, path: &VirtualPath, own: &Arc<OpenStep>) -> Option<Pending> {
        let mut open = lock(&self.open);
        let pending = open.pending.get_mut(path)?;
        if Arc::ptr_eq(&pending.step, own) {
            pending.touched = Instant::now();
        }
        Some(pending.clone())
    }

    /// Moves those of `paths` that stay open from the step that has `ended` to the one that a
    /// program's next write belongs in. A failure is only logged, as in `close_paths`.
    async fn hand_on_open(
        self: &Arc<Self>,
        recording: &Recording<'_>,
        ended: &Arc<OpenStep>,
        paths: &[VirtualPath],
    ) {
        let (staying, next) = {
            let mut open = lock(&self.open);
            let stays = |it: &Pending| it.stays_open && Arc::ptr_eq(&it.step, ended);
            let staying = paths.iter().filter(|path| open.pending.get(*path).is_some_and(stays));
            let staying = Vec::from_iter(staying.cloned());
            if staying.is_empty() {
                return;
            }
            (staying, open.begin_program_step())
        };
        let handed = async {
            let next = self.unless_overtaken(next, recording).await?;
            self.open_each(recording, &next, &staying).await
        };
        let _ = handed.await.inspect_err(log_failure);
        self.await_quiet();
    }

    /// Makes the paths pending in `step`, and adds to them the other names of the same files.
    async fn open_paths(
        self: &Arc<Self>,
        recording: &Recording<'_>,
        step: &Arc<OpenStep>,
        paths: &mut Vec<VirtualPath>,
        reaches_all_names: bool,
    ) -> Result<()> {
        let mut twins = Vec::new();
        for Linked { path, host_id, links } in self.open_each(recording, step, paths).await? {
            let names = lock(&self.open).linked.get(&host_id).cloned().unwrap_or_default();
            let earlier = twins.len();
            twins.extend(names.into_iter().filter(|name| *name != path));
            let other_names = (twins.len() - earlier) as u64;
            if reaches_all_names && other_names < links - 1 {
                let text = "has other hard links, whose changes were not recorded";
                step.note(recording, Some(&path), text).await.map_err(|e| unrecorded(e, &path))?;
            }
        }
        twins.sort();
        twins.dedup();
        paths.extend(twins.clone());
        self.open_each(recording, step, &twins).await.map(drop)
    }

    /// Makes the paths pending in `step`, after closing those that are pending in another. Gives
    /// the files among them that have several names.
    async fn open_each(
        self: &Arc<Self>,
        recording: &Recording<'_>,
        step: &Arc<OpenStep>,
        paths: &[VirtualPath],
    ) -> Result<Vec<Linked>> {
        let mut fresh = Vec::new();
        let mut staying = HashMap::new();
        for path in paths {
            match self.pending(path, step) {
                Some(known) if Arc::ptr_eq(&known.step, step) => continue,
                Some(other) if other.stays_open => drop(staying.insert(path, other.step)),
                Some(other) => {
                    self.close_paths(recording, &other.step, slice::from_ref(path)).await
                }
                None => {}
            }
            fresh.push(path.clone());
        }
        let linked = if fresh.len() > MIN_SHARE && !recording.skips_modes {
            let open = |recorder: Arc<Self>, step: Arc<OpenStep>, paths: Vec<_>, context| async move {
                step.write_before(&recorder.recording(&context), &paths).await
            };
            self.on_every_core(step, &fresh, &recording.tree.context, open).await?
        } else {
            step.write_before(recording, &fresh).await?
        };
        // These are closed last. A reader then takes the new step's look for the old one's outcome,
        // so a write between the two looks is not taken for someone else's.
        for (path, other) in &staying {
            self.close_paths(recording, other, slice::from_ref(path)).await;
        }
        let pending = fresh.into_iter().map(|path| {
            let stays_open = staying.contains_key(&path);
            (path, Pending { step: step.clone(), touched: Instant::now(), stays_open })
        });
        lock(&self.open).pending.extend(pending);
        Ok(linked)
    }

    /// Records the outcome of those of `paths` that are pending in `step`. The change has been
    /// made, so a failure here is only logged, and a reader then goes by the files.
    async fn close_paths(
        &self,
        recording: &Recording<'_>,
        step: &Arc<OpenStep>,
        paths: &[VirtualPath],
    ) {
        let mut touched = BTreeMap::new();
        for path in paths {
            let mut open = lock(&self.open);
            let is_in_step = open.pending.get(path).is_some_and(|it| Arc::ptr_eq(&it.step, step));
            if !is_in_step {
                continue;
            }
            if let Some(pending) = open.pending.remove(path) {
                touched.insert(path.clone(), pending.touched);
            }
        }
        let linked = step
            .write_after(recording, &touched)
            .await
            .inspect_err(log_failure)
            .unwrap_or_default();
        let mut open = lock(&self.open);
        if open.linked.len() > MAX_LINKED_FILES {
            open.linked.clear();
        }
        for Linked { path, host_id, .. } in linked {
            let names = open.linked.entry(host_id).or_default();
            if !names.contains(&path) {
                names.push(path);
            }
        }
        if self.journal.is_due_for_trim() {
            let journal = self.journal.clone();
            background::spawn(async move {
                if let Err(error) = journal.trim().await {
                    log_failure(&error);
                }
            });
        }
    }

    /// A caller waits while its real files are read, so each core takes a share of them. A store is
    /// quicker with all in one batch.
    async fn on_every_core<T, F>(
        self: &Arc<Self>,
        step: &Arc<OpenStep>,
        paths: &[VirtualPath],
        context: &CallContext,
        work: fn(Arc<Self>, Arc<OpenStep>, Vec<VirtualPath>, CallContext) -> F,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<Vec<T>>> + Send + 'static,
    {
        let is_worth_it = paths.len() > MIN_SHARE
            && paths.iter().all(|path| self.capabilities.has_real_files_at(path));
        if !is_worth_it {
            return work(self.clone(), step.clone(), paths.to_vec(), context.clone()).await;
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let on_own_core = |share: &[VirtualPath]| {
            let (recorder, step, share) = (self.clone(), step.clone(), share.to_vec());
            let (context, runtime) = (context.clone().may_block(true), Handle::current());
            unblock(move || runtime.block_on(work(recorder, step, share, context)))
        };
        let shares = paths.chunks(paths.len().div_ceil(cores).max(MIN_SHARE));
        let done =
            join_all(shares.map(on_own_core)).await.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(done.into_iter().flatten().collect())
    }

    /// Closes the pending paths that `is_over` picks, once no change to them is on its way.
    async fn close_where(
        self: &Arc<Self>,
        is_end_of_step: bool,
        is_over: impl Fn(&Open, &Arc<OpenStep>, Instant) -> bool,
    ) {
        let mut steps = Vec::<(Arc<OpenStep>, Vec<VirtualPath>)>::new();
        {
            let open = lock(&self.open);
            for (path, Pending { step, touched, .. }) in &open.pending {
                if !is_over(&open, step, *touched) {
                    continue;
                }
                match steps.iter_mut().find(|(known, _)| Arc::ptr_eq(known, step)) {
                    Some((_, paths)) => paths.push(path.clone()),
                    None => steps.push((step.clone(), vec![path.clone()])),
                }
            }
        }
        for (step, paths) in steps {
            let recorder = self.clone();
            let top = common_top(&paths);
            let close = move |context| async move {
                let recording = recorder.recording(&context);
                if is_end_of_step {
                    recorder.hand_on_open(&recording, &step, &paths).await;
                }
                let close = |recorder: Arc<Self>, step, paths: Vec<_>, context| async move {
                    recorder.close_paths(&recorder.recording(&context), &step, &paths).await;
                    Ok(Vec::<()>::new())
                };
                recorder.on_every_core(&step, &paths, &context, close).await.map(drop)
            };
            if let Err(error) = self.turns.run(vec![top], &CallContext::new(), close).await {
                log_failure(&error);
            }
        }
    }

    /// Starts the task that closes a background job's paths as they fall quiet, unless it is
    /// running. It ends when all that is still pending belongs to running commands.
    fn await_quiet(self: &Arc<Self>) {
        let was_awaiting = std::mem::replace(&mut lock(&self.open).is_awaiting_quiet, true);
        if was_awaiting {
            return;
        }
        let recorder = self.clone();
        background::spawn(async move {
            loop {
                tokio::time::sleep(QUIET_TIME / 2).await;
                let is_quiet = |open: &Open, step: &_, touched: Instant| {
                    !open.is_running(step) && touched.elapsed() >= QUIET_TIME
                };
                recorder.close_where(false, is_quiet).await;
                let mut open = lock(&recorder.open);
                if open.pending.values().all(|pending| open.is_running(&pending.step)) {
                    open.is_awaiting_quiet = false;
                    return;
                }
            }
        });
    }

    pub(super) fn begin_command(&self, step: Arc<OpenStep>) {
        lock(&self.open).commands.push(step);
    }

    pub(super) async fn end_command(self: Arc<Self>, ended: Arc<OpenStep>) {
        lock(&self.open).commands.retain(|step| !Arc::ptr_eq(step, &ended));
        self.close_where(true, |_, step, _| Arc::ptr_eq(step, &ended)).await;
    }
}
