//! Seeded calls on a tree with links, modes and empty directories.

use std::sync::Arc;

use agentfs_core::{
    Backend, BackendExt, GlobOptions, GrepOptions, LsOptions, Result, TransferOptions,
};
use agentfs_history::{DiffOptions, Draft, History, Progress, Steps, UndoOptions};
use agentfs_state::State;
use fastrand::Rng;

use crate::{Dir, p};

pub(crate) const SEED: &str =
    "mkdir -p a/a a/c c/b; echo 1 > a/a/a; echo 12 > a/b; echo 13 > b; chmod 755 b
    chmod 700 a/c; ln -s ../b c/a; ln -s ../a/a c/c; ln -s nowhere a/a/b";

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap())
}

fn path(rng: &mut Rng) -> String {
    (0..rng.usize(1..4)).map(|_| ["/a", "/b", "/c"][rng.usize(..3)]).collect()
}

/// Makes the call that `seed` stands for, and tells what it was and whether it worked.
async fn call(fs: &dyn Backend, seed: u64) -> String {
    let rng = &mut Rng::with_seed(seed);
    let (one, other, text) = (path(rng), path(rng), format!("{}\n", rng.u8(..)));
    let kind = rng.u8(..9);
    let transfer = async |options: TransferOptions| {
        agentfs_kit::transfer(fs, &p(&one), &p(&other), options.overwrite(seed.is_multiple_of(2)))
            .await
            .map(drop)
    };
    let answer: Result<()> = match kind {
        0 | 1 => fs.write_text(&one, &text).await.map(drop),
        2 => fs.append_text(&one, &text).await.map(drop),
        3 => fs.replace(&one, "1", "x").await.map(drop),
        4 => fs.remove(&one).await.map(drop),
        5 | 6 => transfer(TransferOptions::moving()).await,
        _ => transfer(TransferOptions::copying()).await,
    };
    format!("{kind} {one} {other}: {}", answer.is_ok())
}

/// All that the tools can tell of a tree.
async fn as_tools_see(fs: &dyn Backend) -> String {
    let files = fs.glob(&p("/"), GlobOptions::all()).await.unwrap().files;
    let mut seen = format!("{:?}\n", Vec::from_iter(files.iter().map(|it| (&it.path, it.size))));
    for path in ["/", "/a", "/b", "/c", "/a/a", "/a/b", "/a/c", "/c/a", "/c/b", "/c/c"] {
        let listing = fs.ls(&p(path), LsOptions::new()).await.map_err(|error| error.kind());
        let names = listing
            .map(|it| Vec::from_iter(it.entries.iter().map(|it| format!("{it} {}", it.size))));
        let found = fs.grep(&p(path), GrepOptions::new("1")).await.map(|it| it.files).ok();
        seen += &format!("{path} {names:?} {found:?} {:?}\n", fs.read_bytes(path).await.ok());
    }
    seen
}

async fn seeded_state() -> Arc<dyn Backend> {
    let state = State::new();
    for (path, text) in [("/a/a/a", "1\n"), ("/a/b", "12\n"), ("/b", "13\n"), ("/c/b/b", "14\n")] {
        state.write_text(path, text).await.unwrap();
    }
    Arc::new(state)
}

#[tokio::test]
async fn h5_undoing_to_any_step_gives_its_tree_and_a_diff_gives_the_last() {
    for seed in seeds() {
        let (dir, journal, mut rng) = (Dir::with(SEED), Dir::new(), Rng::with_seed(seed));
        let fs = History::builder(dir.fs.clone(), journal.fs.clone()).build();
        let mut points = Vec::new();
        for _ in 0..8 {
            points.push((fs.mark("here").await.unwrap(), dir.picture()));
            for _ in 0..4 {
                call(&fs, rng.u64(..)).await;
            }
        }
        let patch = fs.diff(&Steps::Since(0), DiffOptions::new()).await.unwrap().patch;
        if patch.windows(10).any(|it| it == b"diff --git") {
            let copy = Dir::with(SEED);
            std::fs::write(journal.path().join("patch"), &patch).unwrap();
            let apply = format!("git apply {}/patch 2>&1 || true", journal.path().display());
            let refusal = copy.run(&format!("find . -type d -empty -delete; {apply}"));
            let files = "find . ! -type d -printf '%p %y %m %l\\n' | sort; grep -r '' . | sort";
            // Git looks through a link that the patch deletes, and refuses its own such patches too.
            if !refusal.contains("beyond a symbolic link") {
                assert_eq!(copy.run(files), dir.run(files), "seed {seed}: {refusal}");
            }
        }
        rng.shuffle(&mut points);
        for (step, picture) in points {
            let report = fs.undo(&Steps::Since(step), UndoOptions::new()).await.unwrap();
            assert!(report.is_complete, "seed {seed}: {report:?}");
            assert_eq!(dir.picture(), picture, "seed {seed}, step {step}");
        }
    }
}

#[tokio::test]
async fn h5_undoing_in_a_store_gives_each_steps_tree() {
    for seed in seeds() {
        let (files, mut rng) = (seeded_state().await, Rng::with_seed(seed));
        let (fs, mut points) = (History::builder(files.clone(), State::new()).build(), Vec::new());
        for _ in 0..30 {
            points.push((fs.mark("here").await.unwrap(), as_tools_see(&*files).await));
            call(&fs, rng.u64(..)).await;
        }
        rng.shuffle(&mut points);
        for (step, seen) in points {
            assert!(fs.undo(&Steps::Since(step), UndoOptions::new()).await.unwrap().is_complete);
            assert_eq!(as_tools_see(&*files).await, seen, "seed {seed}, step {step}");
        }
    }
}

/// Works in a draft and directly, side by side. Each call is on a draft that was opened afresh.
async fn side_by_side(
    seed: u64,
    base: &Arc<dyn Backend>,
    store: Arc<dyn Backend>,
    direct: &dyn Backend,
) {
    let (mut rng, untouched, mut calls) =
        (Rng::with_seed(seed), as_tools_see(&**base).await, Vec::new());
    let open = async || Draft::builder(base.clone(), store.clone()).open().await.unwrap();
    for _ in 0..25 {
        let (draft, number) = (open().await, rng.u64(..));
        calls.push(call(direct, number).await);
        assert_eq!(call(&draft, number).await, calls[calls.len() - 1], "seed {seed}: {calls:#?}");
        assert_eq!(
            as_tools_see(&draft).await,
            as_tools_see(direct).await,
            "seed {seed}: {calls:#?}"
        );
    }
    assert_eq!(as_tools_see(&**base).await, untouched);
    let report = open().await.apply(Progress::default()).await.unwrap();
    assert!(report.is_complete, "seed {seed}: {report:?}");
    assert_eq!(as_tools_see(&**base).await, as_tools_see(direct).await, "seed {seed}: {calls:#?}");
    assert_eq!(store.find("*").await.unwrap(), []);
}

#[tokio::test]
async fn y1_y4_a_draft_of_a_disk_answers_and_ends_as_working_directly_does() {
    for seed in seeds() {
        let (base, store, direct) = (Dir::with(SEED), Dir::new(), Dir::with(SEED));
        side_by_side(seed, &base.fs, store.fs.clone(), &*direct.fs).await;
        assert_eq!(base.picture(), direct.picture(), "seed {seed}");
    }
}

#[tokio::test]
async fn y1_y4_a_draft_of_a_store_answers_and_ends_as_working_directly_does() {
    for seed in seeds() {
        let disk = Dir::new();
        for store in [disk.fs.clone(), Arc::new(State::new())] {
            side_by_side(seed, &seeded_state().await, store, &*seeded_state().await).await;
        }
    }
}
