//! Seeded change sets in memory, with a failure, a kill or another writer at every step (rule V9).

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "these are tests")]

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use agentfs_changes::{Change, OnFailure, Plan, State, Target, Tree};
use agentfs_core::{
    CallContext, Download, Error, ErrorKind, Precondition, Result, Version, VirtualPath,
    async_trait,
};
use agentfs_kit::{Get, Page, Put, Scan, Storage, StorageBackend};
use fastrand::Rng;

const THEIRS: &str = "another writer's";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    Failure,
    Kill,
    OtherWriter,
}

type Files = Arc<Mutex<BTreeMap<VirtualPath, Download>>>;

/// A store in which `event` comes just before change number `at`.
#[derive(Debug, Clone, Default)]
struct Memory {
    files: Files,
    event: Option<(Event, usize)>,
    changes: Arc<AtomicUsize>,
    overwritten: Arc<Mutex<Option<VirtualPath>>>,
}

impl Memory {
    fn tree(&self) -> Tree<'static> {
        Tree::new(Arc::new(StorageBackend::new(self.clone())), CallContext::new())
    }

    fn interrupted(&self, event: Option<(Event, usize)>) -> Self {
        Self { files: self.files.clone(), event, ..Self::default() }
    }

    fn copy(&self) -> Self {
        Self { files: Arc::new(self.files.lock().unwrap().clone().into()), ..Self::default() }
    }

    fn before_change(&self, path: &VirtualPath) -> Result<()> {
        let number = self.changes.fetch_add(1, SeqCst);
        match self.event {
            Some((Event::Failure, at)) if number == at => {
                Err(Error::new(ErrorKind::Other, "failed"))
            }
            Some((Event::Kill, at)) if number >= at => Err(Error::new(ErrorKind::Other, "killed")),
            Some((Event::OtherWriter, at))
                if number == at && !path.as_str().contains("/.agentfs") =>
            {
                let put = Put::new(path.clone(), THEIRS.into(), Precondition::Any);
                self.files
                    .lock()
                    .unwrap()
                    .insert(path.clone(), Download::new(put.entry(), put.bytes));
                *self.overwritten.lock().unwrap() = Some(path.clone());
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Storage for Memory {
    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        Ok(self.files.lock().unwrap().get(&get.path).cloned())
    }

    async fn put(&self, put: &Put) -> Result<Version> {
        self.before_change(&put.path)?;
        let mut files = self.files.lock().unwrap();
        let current = files.get(&put.path).and_then(|file| file.entry.version.as_ref());
        put.precondition.check(&put.path, current)?;
        files.insert(put.path.clone(), Download::new(put.entry(), put.bytes.clone()));
        Ok(put.version.clone())
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        self.before_change(path)?;
        let mut files = self.files.lock().unwrap();
        let Some(file) = files.get(path) else { return Ok(false) };
        precondition.check(path, file.entry.version.as_ref())?;
        Ok(files.remove(path).is_some())
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        let (files, prefix) = (self.files.lock().unwrap(), scan.dir.dir_prefix());
        let beneath = files.values().filter(|file| file.entry.path.as_str().starts_with(&prefix));
        Ok(Page::new(beneath.map(|file| file.entry.clone()).collect(), None))
    }
}

/// Few names, so that two trees have files, links and directories in each other's places.
async fn random_tree(rng: &mut Rng) -> Memory {
    let memory = Memory::default();
    let tree = memory.tree();
    for _ in 0..8 {
        let names = Vec::from_iter((0..rng.usize(1..4)).map(|_| ["a", "b", "c"][rng.usize(..3)]));
        let path = VirtualPath::parse(&names.join("/")).unwrap();
        let text = rng.u8(..4).to_string();
        // Whatever is in the way of one simply stays.
        let _ = match rng.u8(..6) {
            0 => tree.make_link(&path, &Target::new(text.as_ref())).await.map(drop),
            1 => tree.make_dir(&path, 0o750).await.map(drop),
            2 if tree.upload(&path, text.clone().into(), Precondition::Absent).await.is_ok() => {
                tree.set_mode(&path, 0o755).await.map(drop)
            }
            _ => tree.upload(&path, text.into(), Precondition::Absent).await,
        };
    }
    memory
}

async fn states(memory: &Memory) -> BTreeMap<VirtualPath, State> {
    let tree = memory.interrupted(None).tree();
    let mut states = BTreeMap::new();
    for path in tree.scan(&VirtualPath::root()).await.unwrap().nodes.into_keys() {
        let state = tree.look(&path).await.unwrap().state;
        if !state.is_absent() && !path.is_root() {
            states.insert(path, state);
        }
    }
    // Nobody can tell an ordinary directory that was made from one that came with its files.
    let occupied = Vec::from_iter(states.keys().flat_map(VirtualPath::ancestors));
    states.retain(|path, state| *state != State::Dir { mode: 0o755 } || !occupied.contains(path));
    states
}

fn changes(
    before: &BTreeMap<VirtualPath, State>,
    after: &BTreeMap<VirtualPath, State>,
) -> Vec<Change> {
    let paths = std::collections::BTreeSet::from_iter(before.keys().chain(after.keys()));
    let at = |states: &BTreeMap<_, State>, path| states.get(path).cloned().unwrap_or(State::Absent);
    let change = |path| Change {
        before: at(before, path),
        after: at(after, path),
        path: VirtualPath::clone(path),
    };
    paths.into_iter().map(change).filter(Change::differs).collect()
}

async fn apply(
    target: &Memory,
    changes: &[Change],
    source: &Memory,
    is_resumed: bool,
) -> Result<()> {
    let mut plan = Plan::new(target.tree());
    let is_ours = |change: &Change, now: &State| {
        now.is(&change.before) || is_resumed && change.passes_through(now)
    };
    plan.add_changes(changes, is_ours).await?;
    plan.check(&source.tree()).await?;
    plan.apply(&source.tree(), OnFailure::TakeBack(CallContext::new())).await
}

/// Gives how many runs the event has stopped.
async fn at_every_step(event: Event) -> usize {
    let seeds = std::env::var("PROPTEST_CASES").map_or(40, |cases| cases.parse().unwrap());
    let mut stopped = 0;
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let (start, goal) = (random_tree(&mut rng).await, random_tree(&mut rng).await);
        let (mut before, mut after) = (states(&start).await, states(&goal).await);
        let changes = changes(&before, &after);
        let whole = start.copy();
        apply(&whole, &changes, &goal, false).await.unwrap();
        assert_eq!(states(&whole).await, after, "seed {seed}");

        for step in 0..whole.changes.load(SeqCst) {
            let target = start.copy().interrupted(Some((event, step)));
            let outcome = apply(&target, &changes, &goal, false).await;
            stopped += usize::from(outcome.is_err());
            let about = format!("seed {seed}, step {step}: {outcome:?}");
            if event == Event::Kill {
                apply(&target.interrupted(None), &changes, &goal, true).await.expect(&about);
                assert_eq!(states(&target).await, after, "{about}");
                continue;
            }
            let mut now = states(&target).await;
            let theirs = target.overwritten.lock().unwrap().clone();
            if let Some(path) = &theirs {
                assert_eq!(target.files.lock().unwrap()[path].bytes, THEIRS, "{about}");
                // What needs that path, or a directory above it, for something else cannot come back.
                let is_apart =
                    |other: &VirtualPath| !other.starts_with(path) && !path.starts_with(other);
                for states in [&mut now, &mut before, &mut after] {
                    states.retain(|other, _| is_apart(other));
                }
            }
            assert_eq!(&now, if outcome.is_ok() { &after } else { &before }, "{about}");
            if theirs.is_some() {
                (before, after) = (states(&start).await, states(&goal).await);
            }
        }
    }
    stopped
}

#[tokio::test]
async fn v9_a_failure_at_any_step_leaves_the_tree_as_before_or_as_after() {
    assert!(at_every_step(Event::Failure).await > 0);
}

#[tokio::test]
async fn v9_a_kill_at_any_step_is_finished_by_a_resume() {
    assert!(at_every_step(Event::Kill).await > 0);
}

#[tokio::test]
async fn v9_another_writer_at_any_step_keeps_its_bytes_and_the_rest_is_as_before() {
    assert!(at_every_step(Event::OtherWriter).await > 0);
}
