//! Recording a path's old state when a change to it begins, and its outcome when that is over.
//!
//! A tool's change is over when its call returns. A command's is over when the command ends, so a
//! file that it writes a thousand times is read twice. A background job's is over when the path has
//! been quiet for a moment. Until then the path is *pending*.

use std::{
    collections::{BTreeMap, HashMap},
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use agentfs_core::{CallContext, Result, VirtualPath};
use agentfs_kit::{StaysOpen, background, log_failure, unblock};
use futures::future::join_all;
use tokio::runtime::Handle;

use super::{Open, Recorder};
use crate::{
    history::open_step::{Linked, OpenStep, Recording, unrecorded},
    lock,
    turns::common_top,
};

/// A background job's change to a path is over when the path has been left alone for this long.
const QUIET_TIME: Duration = Duration::from_millis(400);
/// Fewer paths are not worth a thread.
const MIN_SHARE: usize = 256;
/// Past this many, the names that have been seen of hard-linked files are all forgotten.
const MAX_LINKED_FILES: usize = 100_000;

/// A path whose old state has been recorded, and whose outcome has not.
#[derive(Debug, Clone)]
pub(super) struct Pending {
    step: Arc<OpenStep>,
    /// When it was last about to change.
    touched: Instant,
    /// A background job has it open, and may write at any moment with no call.
    stays_open: bool,
    /// The step has removed it, so whatever is there now is someone else's.
    is_gone: bool,
}

impl Pending {
    fn touch(&mut self) {
        (self.touched, self.is_gone) = (Instant::now(), false);
    }
}

impl Recorder {
    /// Notes that the pending ones among `paths` are being changed now. A modification time up to
    /// this moment is then not taken for someone else's write.
    pub(in crate::history) fn touch(&self, paths: &[VirtualPath]) {
        let mut open = lock(&self.open);
        for path in paths {
            if let Some(pending) = open.pending.get_mut(path) {
                pending.touch();
            }
        }
    }

    /// Notes that the step in which `path` is pending has left nothing there.
    pub(super) fn note_gone(&self, path: &VirtualPath) {
        if let Some(pending) = lock(&self.open).pending.get_mut(path) {
            pending.is_gone = true;
        }
    }

    /// Whether `path` is already pending in the step that a program's next write would go to. If
    /// so, it is touched, and that write needs no record of its own.
    pub(in crate::history) fn keep_pending(
        &self,
        path: &VirtualPath,
        context: &CallContext,
    ) -> bool {
        if !context.from_program {
            return false;
        }
        let mut open = lock(&self.open);
        let Some(current) = open.program_step().cloned() else { return false };
        let Some(pending) = open.pending.get_mut(path) else { return false };
        if !Arc::ptr_eq(&pending.step, &current) {
            return false;
        }
        pending.touch();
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
    pub(super) async fn hand_on_open(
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
    pub(super) async fn open_paths(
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
            (
                path,
                Pending { step: step.clone(), touched: Instant::now(), stays_open, is_gone: false },
            )
        });
        lock(&self.open).pending.extend(pending);
        Ok(linked)
    }

    /// Records the outcome of those of `paths` that are pending in `step`. The change has been
    /// made, so a failure here is only logged, and a reader then goes by the files.
    pub(super) async fn close_paths(
        &self,
        recording: &Recording<'_>,
        step: &Arc<OpenStep>,
        paths: &[VirtualPath],
    ) {
        let (mut touched, mut gone) = (BTreeMap::new(), Vec::new());
        for path in paths {
            let mut open = lock(&self.open);
            let is_in_step = open.pending.get(path).is_some_and(|it| Arc::ptr_eq(&it.step, step));
            if !is_in_step {
                continue;
            }
            if let Some(pending) = open.pending.remove(path) {
                touched.insert(path.clone(), pending.touched);
                gone.extend(pending.is_gone.then(|| path.clone()));
            }
        }
        gone.sort();
        let linked = step
            .write_after(recording, &touched, &gone)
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
            && paths.iter().all(|path| self.capabilities().has_real_files_at(path));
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
    pub(super) async fn close_where(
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
    pub(super) fn await_quiet(self: &Arc<Self>) {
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
}
