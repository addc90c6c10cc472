//! A process that dies after each of its calls on a backend in turn (rules H8 and Y4).

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use agentfs_core::{Backend, BackendExt, TransferOptions, async_trait};
use agentfs_history::{Draft, History, Progress, Steps, UndoOptions};
use agentfs_policy::{Audit, AuditRecord, AuditSink};
use tokio::runtime::Builder;

use crate::{Dir, p, random::SEED};

#[derive(Debug)]
struct Fuse(AtomicI64);

#[async_trait]
impl AuditSink for Fuse {
    async fn record(&self, _: &[AuditRecord]) {
        if self.0.fetch_sub(1, Ordering::SeqCst) <= 0 {
            std::panic::resume_unwind(Box::new("killed"));
        }
    }
}

/// Runs `work` on two directories in a runtime of its own, and says whether it came to its end.
fn lives<F>(calls: i64, dirs: [&Dir; 2], work: impl FnOnce([Arc<dyn Backend>; 2]) -> F) -> bool
where
    F: Future<Output = agentfs_core::Result<()>> + Send + 'static,
{
    let fuse = Arc::new(Fuse(calls.into()));
    let work = work(dirs.map(|dir| Arc::new(Audit::new(dir.fs.clone(), fuse.clone())) as _));
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let _ = runtime.block_on(runtime.spawn(work));
    fuse.0.load(Ordering::SeqCst) >= 0
}

fn now<T>(work: impl Future<Output = T>) -> T {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Every kind of change, and a change of kind.
async fn change(fs: &dyn Backend) -> agentfs_core::Result<()> {
    fs.replace("/b", "13", "new").await?;
    agentfs_kit::transfer(fs, &p("/a/a"), &p("/d/e"), TransferOptions::moving()).await?;
    fs.write_text("/a/a", "a file now\n").await?;
    fs.remove("/c").await.map(drop)
}

fn history(dir: &Dir, journal: &Dir) -> History {
    History::builder(dir.fs.clone(), journal.fs.clone()).build()
}

fn undo_all(dir: &Dir, journal: &Dir) {
    let report = now(history(dir, journal).undo(&Steps::Since(0), UndoOptions::new())).unwrap();
    assert!(report.is_complete, "{report:?}");
}

#[test]
fn h8_whatever_a_killed_write_has_done_can_be_undone() {
    let start = Dir::with(SEED).picture();
    for calls in 0.. {
        let (dir, journal) = (Dir::with(SEED), Dir::new());
        let has_lived = lives(calls, [&dir, &journal], async |[files, journal]| {
            change(&History::builder(files, journal).build()).await
        });
        let is_told = !now(history(&dir, &journal).log(9)).unwrap().is_empty();
        assert_eq!(is_told, dir.picture() != start, "after {calls} calls");
        undo_all(&dir, &journal);
        assert_eq!(dir.picture(), start, "after {calls} calls");
        if has_lived {
            return assert!(calls > 20);
        }
    }
}

#[test]
fn h8_a_killed_undo_can_be_finished_or_taken_back() {
    let start = Dir::with(SEED).picture();
    for calls in 0.. {
        let (dir, journal) = (Dir::with(SEED), Dir::new());
        now(change(&history(&dir, &journal))).unwrap();
        let (changed, mark) = (dir.picture(), now(history(&dir, &journal).mark("m")).unwrap());
        let has_lived = lives(calls, [&dir, &journal], async |[files, journal]| {
            let fs = History::builder(files, journal).build();
            fs.undo(&Steps::Since(0), UndoOptions::new()).await.map(drop)
        });
        if calls % 2 == 0 {
            now(history(&dir, &journal).undo(&Steps::Since(mark), UndoOptions::new())).unwrap();
            assert_eq!(dir.picture(), changed, "after {calls} calls");
        }
        undo_all(&dir, &journal);
        assert_eq!(dir.picture(), start, "after {calls} calls");
        if has_lived {
            return assert!(calls > 20);
        }
    }
}

async fn draft(base: &Dir, store: &Dir) -> Draft {
    Draft::builder(base.fs.clone(), store.fs.clone()).open().await.unwrap()
}

#[test]
fn y4_a_killed_apply_is_finished_by_the_next() {
    let direct = Dir::with(SEED);
    now(change(&*direct.fs)).unwrap();
    for calls in 0.. {
        let (base, store) = (Dir::with(SEED), Dir::new());
        now(async { change(&draft(&base, &store).await).await }).unwrap();
        let has_lived = lives(calls, [&base, &store], async |[base, store]| {
            Draft::builder(base, store).open().await?.apply(Progress::default()).await.map(drop)
        });
        let report =
            now(async { draft(&base, &store).await.apply(Progress::default()).await }).unwrap();
        assert!(report.is_complete, "after {calls} calls: {report:?}");
        assert_eq!(base.picture(), direct.picture(), "after {calls} calls");
        if has_lived {
            return assert!(calls > 20);
        }
    }
}

#[test]
fn y4_a_killed_apply_keeps_what_it_was_to_leave_out_and_cannot_be_discarded() {
    let mut refusals = 0;
    for calls in 0.. {
        let (base, store) = (Dir::with("echo 1 > old"), Dir::new());
        now(async {
            let draft = draft(&base, &store).await;
            draft.write_text("/bad", "").await.unwrap();
            let moving = TransferOptions::moving();
            agentfs_kit::transfer(&draft, &p("/old"), &p("/new"), moving).await.unwrap();
        });
        let has_lived = lives(calls, [&base, &store], async |[base, store]| {
            let draft = Draft::builder(base, store).open().await?;
            draft.apply_but_for(vec![p("/bad")], Progress::default()).await.map(drop)
        });
        let draft = now(draft(&base, &store));
        if now(draft.discard()).is_err() {
            refusals += 1;
            assert!(now(draft.apply(Progress::default())).unwrap().is_complete);
        }
        let found = base.run("grep -r '' .; test ! -e bad");
        assert!(["./old:1\n", "./new:1\n"].contains(&&found[..]), "after {calls} calls: {found}");
        if has_lived {
            return assert!(refusals > 0);
        }
    }
}

#[test]
fn y1_a_killed_change_to_a_draft_is_made_or_not() {
    let files = "find . ! -type d -printf '%p %y %m %l\\n' | sort; grep -r '' . | sort";
    let (direct, mut stages) = (Dir::with(SEED), Vec::new());
    for script in
        ["", "sed -i s/13/new/ b", "mkdir d; mv a/a d/e", "echo a file now > a/a", "rm -r c"]
    {
        direct.run(script);
        stages.push(direct.run(files));
    }
    for calls in 0.. {
        let (base, store) = (Dir::with(SEED), Dir::new());
        let has_lived = lives(calls, [&base, &store], async |[base, store]| {
            change(&Draft::builder(base, store).open().await?).await
        });
        now(async {
            let draft = draft(&base, &store).await;
            assert_eq!(draft.search("12").await.unwrap().files.len(), 1);
            assert!(draft.apply(Progress::default()).await.unwrap().is_complete);
        });
        assert!(stages.contains(&base.run(files)), "after {calls} calls:\n{}", base.run(files));
        if has_lived {
            return assert!(calls > 20);
        }
    }
}
