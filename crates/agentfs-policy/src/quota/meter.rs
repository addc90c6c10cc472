//! Keeping count of what a quota covers, without counting for every write.
//!
//! The meter holds an upper bound: the last count, plus each write since as if it made a new file,
//! and less no delete. Whatever fits under that surely fits. Only a write that does not is worked
//! out exactly, so a refusal always rests on a fresh count.

use std::{
    collections::HashMap,
    ops::Add,
    sync::Arc,
    time::{Duration, Instant},
};

use agentfs_core::{
    Backend, CallContext, Capabilities, Entry, Error, ErrorKind, GlobOptions, PathFilter, Proposal,
    Proposed, Result, StatOptions, Tally, TransferOptions, Upload, VirtualPath, Written,
    async_trait,
};
use agentfs_kit::{Settled, log_failure, send_allowed, without_links};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use super::limits::Limits;
use crate::gate::{Arrival, Gate, Store};

/// How long a count is trusted to cover what other processes write.
const RECOUNT_AFTER: Duration = Duration::from_secs(5);
/// A count that took longer than this is worth keeping out of a write's way.
const SLOW_COUNT: Duration = Duration::from_millis(50);
const LOOKS_AT_ONCE: usize = 16;

#[derive(Debug, Clone)]
pub(super) struct Meter {
    pub(super) backend: Arc<dyn Backend>,
    dir: VirtualPath,
    limits: Limits,
    /// It is held for the whole of a write, so that writes take turns.
    usage: Arc<Mutex<Option<Usage>>>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Usage {
    pub(super) counted: Tally,
    /// The most that has been added since the count began.
    added: Tally,
    began: Instant,
    took: Duration,
    /// While a count runs in the background: the most that has been added since that began.
    added_since_recount: Option<Tally>,
}

impl Usage {
    fn at_most(&self) -> Tally {
        self.counted + self.added
    }

    fn add(&mut self, growth: Tally) {
        self.added = self.added + growth;
        self.added_since_recount = self.added_since_recount.map(|added| added + growth);
    }

    fn is_recent(&self) -> bool {
        self.began.elapsed() < RECOUNT_AFTER + self.took
    }
}

#[derive(Debug)]
struct InWritableMounts(Capabilities);

impl InWritableMounts {
    /// Whether each of the mounts that have a part of `dir` can be written.
    fn each_in(&self, dir: &VirtualPath) -> impl Iterator<Item = bool> {
        let beneath = self.0.mounts().iter().filter(|mount| mount.path.starts_with(dir));
        beneath.chain(self.0.mount_of(dir)).map(|mount| !mount.is_read_only)
    }
}

impl PathFilter for InWritableMounts {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.0.mount_of(path).is_some_and(|mount| !mount.is_read_only)
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.each_in(dir).any(|is_writable| is_writable)
    }

    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.each_in(dir).all(|is_writable| is_writable)
    }
}

impl Meter {
    pub(super) fn new(backend: Arc<dyn Backend>, mut limits: Limits) -> Self {
        let capabilities = backend.capabilities();
        if capabilities.mounts().iter().any(|mount| mount.is_read_only) {
            limits.counted = limits.counted.and(InWritableMounts(capabilities));
        }
        let dir = limits.dir.clone().unwrap_or_else(VirtualPath::root);
        Self { backend, dir, limits, usage: Arc::default() }
    }

    pub(super) async fn count(&self) -> Result<Usage> {
        let began = Instant::now();
        let context = CallContext::new().filter(self.limits.counted.clone());
        let found = match self
            .backend
            .glob(&self.dir, GlobOptions::all().only_totals(true).context(context))
            .await
        {
            Err(error) if error.is_filtered() => Default::default(),
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Default::default()
            }
            found => found?,
        };
        // A mount that is down would otherwise count as empty.
        let capabilities = self.backend.capabilities();
        let is_mount = |path: &VirtualPath| *path != self.dir && capabilities.holds_mount(path);
        for gap in found.gaps.skipped.iter().filter(|gap| is_mount(&gap.path)) {
            let root = GlobOptions::all().limit(0);
            if let Err(error) = self.backend.glob(&gap.path, root).await {
                let message = format!("the quota cannot be counted: {}", error.message());
                return Err(Error::new(error.kind(), message).with_source(error));
            }
        }
        let counted = found.totals();
        let added = Tally::default();
        Ok(Usage { counted, added, began, took: began.elapsed(), added_since_recount: None })
    }

    /// Fails if `growth` would take a total from `used` to past its limit.
    pub(super) fn check_totals(&self, used: Tally, growth: Tally) -> Result<()> {
        let after = used + growth;
        let totals = [
            (growth.bytes, after.bytes, self.limits.max_total_bytes, "bytes"),
            (growth.files, after.files, self.limits.max_files, "files"),
        ];
        for (growth, after, limit, unit) in totals {
            if let Some(limit) = limit
                && growth > 0
                && after > limit
            {
                let over = after - limit;
                let message = format!(
                    "would pass the quota of {limit} {unit} by {over}. Delete something first"
                );
                return Err(Error::new(ErrorKind::NoSpace, message));
            }
        }
        Ok(())
    }

    /// Whether `growth` may go ahead on the last count. If that is too old, a new one is started.
    fn has_room(&self, usage: &mut Usage, growth: Tally) -> bool {
        if usage.is_recent() {
            return self.check_totals(usage.at_most(), growth).is_ok();
        }
        let after = usage.at_most() + growth;
        // A slow count is not waited for if the quota has room for twice what may be in use.
        let is_far_below = usage.took >= SLOW_COUNT && self.check_totals(after, after).is_ok();
        if is_far_below && usage.added_since_recount.is_none() {
            usage.added_since_recount = Some(Tally::default());
            tokio::spawn(self.clone().recount(usage.began));
        }
        is_far_below
    }

    /// Replaces the count that began at `stale`, unless a write has done so meanwhile.
    async fn recount(self, stale: Instant) {
        let counted = self.count().await.inspect_err(log_failure);
        let mut slot = self.usage.lock().await;
        if let Some(old) = slot.take_if(|usage| usage.began == stale) {
            let added = old.added_since_recount.unwrap_or_default();
            *slot = counted.ok().map(|usage| Usage { added, ..usage });
        }
    }

    /// Lets through the files that fit, by what each adds to the file that it replaces.
    async fn admit_each(&self, usage: &mut Usage, files: &[Upload]) -> Vec<Result<Upload>> {
        let mut sizes = HashMap::new();
        let mut admit = async |file: &Upload| {
            let old = match sizes.get(&file.path) {
                Some(size) => Some(*size),
                None => self.entry_of(&file.path).await?.map(|entry| entry.size),
            };
            let size = file.bytes.len() as u64;
            let growth = growth_of(size, old);
            self.check_totals(usage.at_most(), growth).map_err(|it| it.at(&file.path))?;
            usage.add(growth);
            sizes.insert(file.path.clone(), size);
            Ok(file.clone())
        };
        let mut verdicts = Vec::with_capacity(files.len());
        for file in files {
            verdicts.push(admit(file).await);
        }
        verdicts
    }

    /// Gives each file, or why it may not be stored. What is let through is added to the bound.
    async fn admit(
        &self,
        slot: &mut Option<Usage>,
        files: &[Upload],
    ) -> Result<Vec<Result<Upload>>> {
        let added = as_new_files(files.iter().map(|file| file.bytes.len() as u64));
        let all = || files.iter().cloned().map(Ok).collect();
        if let Some(usage) = slot {
            if self.has_room(usage, added) {
                usage.add(added);
                return Ok(all());
            }
            if usage.is_recent() {
                let verdicts = self.admit_each(usage, files).await;
                if verdicts.iter().all(Result::is_ok) {
                    return Ok(verdicts);
                }
            }
        }
        let usage = slot.insert(self.count().await?);
        if self.has_room(usage, added) {
            usage.add(added);
            return Ok(all());
        }
        Ok(self.admit_each(usage, files).await)
    }

    /// Fails unless there is room for `added`, once the files at `displaced` are gone. Gives the most
    /// that the totals would grow by.
    async fn find_room(
        &self,
        slot: &mut Option<Usage>,
        added: Tally,
        displaced: Vec<&VirtualPath>,
    ) -> Result<Tally> {
        if !self.limits.is_exact && slot.as_mut().is_some_and(|usage| self.has_room(usage, added)) {
            return Ok(added);
        }
        let used = slot.insert(self.count().await?).counted;
        // What fits with nothing gone needs no look at each file.
        if self.check_totals(used, added).is_ok() {
            return Ok(added);
        }
        let looks = Vec::from_iter(displaced.into_iter().map(|path| self.counted_at(path)));
        let gone: Vec<_> = stream::iter(looks).buffered(LOOKS_AT_ONCE).try_collect().await?;
        let growth = less(added, gone.into_iter().fold(Tally::default(), Add::add));
        self.check_totals(used, growth).map(|()| growth)
    }

    /// What a count takes in for `path` itself, which is nothing for a directory or a link.
    async fn counted_at(&self, path: &VirtualPath) -> Result<Tally> {
        let context = CallContext::new().filter(without_links(path));
        match self.backend.stat(path, StatOptions::new().context(context)).await {
            Ok(file) if !file.is_dir && self.limits.counted.admits(path) => {
                Ok(Tally::new(1, file.size))
            }
            Err(error) if error.is_retryable() => Err(error),
            _ => Ok(Tally::default()),
        }
    }

    pub(super) async fn entry_of(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        match self.backend.stat(path, StatOptions::new()).await {
            Ok(entry) if entry.is_dir => Err(Error::is_a_directory(path)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            entry => entry.map(Some),
        }
    }

    fn check_size(&self, path: &VirtualPath, size: u64) -> Result<()> {
        match self.limits.max_file_bytes {
            Some(limit) if size > limit => Err(Error::too_large(path, size, limit)),
            _ => Ok(()),
        }
    }

    /// A file that is over the limit already may move, which shows as the removal of one of its size.
    async fn check_sizes(
        &self,
        files: &[(&VirtualPath, u64)],
        changes: &[&Proposal],
    ) -> Vec<Error> {
        let refuse = |&(path, size)| Some((size, self.check_size(path, size).err()?));
        let mut too_large = Vec::from_iter(files.iter().filter_map(refuse));
        for removal in changes.iter().filter(|it| it.change == Proposed::Remove) {
            if too_large.is_empty() {
                break;
            }
            let gone = self.counted_at(&removal.path).await.unwrap_or_default().bytes;
            if let Some(moved) = too_large.iter().position(|(size, _)| *size == gone) {
                too_large.remove(moved);
            }
        }
        too_large.into_iter().map(|(_, refusal)| refusal).collect()
    }

    fn has_totals(&self) -> bool {
        self.limits.max_total_bytes.is_some() || self.limits.max_files.is_some()
    }

    async fn store_within_totals(
        &self,
        files: Vec<Upload>,
        store: Store<'_>,
    ) -> Vec<Result<Written>> {
        if !self.has_totals() {
            return store(files).await;
        }
        let mut slot = self.usage.lock().await;
        if self.limits.is_exact {
            return self.store_exactly(files, store).await;
        }
        match self.admit(&mut slot, &files).await {
            Ok(verdicts) => send_allowed(verdicts, store).await,
            Err(error) => files.iter().map(|file| Err(error.clone().at(&file.path))).collect(),
        }
    }
}

fn as_new_files(sizes: impl Iterator<Item = u64>) -> Tally {
    sizes.map(|size| Tally::new(1, size)).fold(Tally::default(), Add::add)
}

pub(super) fn less(whole: Tally, part: Tally) -> Tally {
    Tally::new(whole.files.saturating_sub(part.files), whole.bytes.saturating_sub(part.bytes))
}

/// What a write of `size` bytes adds, over a file of `old` bytes or over none.
pub(super) fn growth_of(size: u64, old: Option<u64>) -> Tally {
    Tally::new(old.is_none().into(), size.saturating_sub(old.unwrap_or(0)))
}

fn proposed_size(change: &Proposed) -> Option<u64> {
    match change {
        Proposed::File(bytes) => Some(bytes.len() as u64),
        Proposed::LargeFile(size) => Some(*size),
        _ => None,
    }
}

#[async_trait]
impl Gate for Meter {
    async fn store(&self, files: Vec<Upload>, store: Store<'_>) -> Vec<Result<Written>> {
        let check_size =
            |file: Upload| self.check_size(&file.path, file.bytes.len() as u64).map(|()| file);
        let files = files.into_iter().map(check_size).collect();
        send_allowed(files, |files| self.store_within_totals(files, store)).await
    }

    async fn check(&self, changes: &[&Proposal]) -> Vec<Error> {
        let files = Vec::from_iter(
            changes.iter().filter_map(|it| Some((&it.path, proposed_size(&it.change)?))),
        );
        let mut refusals = self.check_sizes(&files, changes).await;
        // A total is no one file's fault, so the largest stands for all.
        let largest = files.iter().max_by_key(|(_, size)| size);
        if let Some((path, _)) = largest.filter(|_| self.has_totals()) {
            let added = as_new_files(files.iter().map(|(_, size)| *size));
            let mut displaced = Vec::from_iter(
                changes
                    .iter()
                    .filter(|it| !matches!(it.change, Proposed::Mode(_) | Proposed::RemoveDir))
                    .map(|it| &it.path),
            );
            displaced.dedup();
            let room = self.find_room(&mut *self.usage.lock().await, added, displaced).await;
            refusals.extend(room.err().map(|error| error.at(path)));
        }
        refusals
    }

    async fn admit_transfer(
        &self,
        _: &dyn Backend,
        destination: &VirtualPath,
        arrivals: &[Arrival],
        options: &TransferOptions,
    ) -> Result<()> {
        for arrival in arrivals {
            self.check_size(&arrival.to, arrival.file.size)?;
        }
        if !self.has_totals() {
            return Ok(());
        }
        let added = as_new_files(arrivals.iter().map(|it| it.file.size));
        let displaced = arrivals.iter().filter(|_| options.overwrite).map(|it| &it.to).collect();
        let mut slot = self.usage.lock().await;
        let growth =
            self.find_room(&mut slot, added, displaced).await.map_err(|it| it.at(destination))?;
        slot.iter_mut().for_each(|usage| usage.add(growth));
        Ok(())
    }

    /// Other processes may have found the same room, and only a write can be taken back.
    fn must_store_each(&self) -> bool {
        self.limits.is_exact && self.has_totals()
    }

    fn accepts(&self, _: Settled) -> bool {
        true
    }

    async fn note_unjudged(&self) {
        *self.usage.lock().await = None;
    }

    fn dir(&self) -> Option<&VirtualPath> {
        Some(&self.dir)
    }
}
