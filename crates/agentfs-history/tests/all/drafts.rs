use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use agentfs_core::{
    Backend, BackendExt, EditOptions, ErrorKind, Gaps, GlobOptions, GrepOptions, Precondition,
    Replacement, StatOptions, TransferOptions, async_trait,
};
use agentfs_history::{DiffOptions, Draft, Progress, Report};
use agentfs_policy::{Audit, AuditRecord, AuditSink, Mode, Operation, Permissions, ReadOnly, Rule};
use agentfs_state::State;

use crate::{Dir, p};

async fn over(base: &Dir, store: &Dir) -> Draft {
    Draft::builder(base.fs.clone(), store.fs.clone()).open().await.unwrap()
}

async fn apply(draft: &Draft) -> Report {
    draft.apply(Progress::default()).await.unwrap()
}

#[tokio::test]
async fn y1_starting_and_reading_store_nothing_and_a_miss_keeps_the_version() {
    let (base, store) = (Dir::with("echo 1 > a"), Dir::new());
    let draft = over(&base, &store).await;
    let version = draft.stat(&p("/a"), StatOptions::new()).await.unwrap().version.unwrap();
    assert_eq!(draft.search("1").await.unwrap().files.len(), 1);
    assert_eq!(store.picture(), "");

    draft.replace("/a", "missing", "2").await.unwrap_err();
    let edit = EditOptions::new([Replacement::new("1", "11")])
        .precondition(Precondition::Matches(version));
    draft.edit(&p("/a"), edit.clone()).await.unwrap();
    draft.edit(&p("/a"), edit).await.unwrap_err();
    assert_eq!(
        (draft.read_text("/a").await.unwrap(), base.run("cat a")),
        ("11\n".into(), "1\n".into())
    );
}

#[tokio::test]
async fn y4_one_conflict_stops_a_whole_apply() {
    for (theirs, conflict) in [
        ("echo theirs >> edited", "/edited"),
        ("rm edited", "/edited"),
        ("chmod +x gone/a", "/gone/a"),
        ("mkdir new; echo theirs > new/a", "/new/a"),
        ("echo theirs > new", "/new"),
    ] {
        let (base, store) = (Dir::with("mkdir gone; echo 1 | tee edited gone/a"), Dir::new());
        let draft = over(&base, &store).await;
        draft.append_text("/edited", "ours\n").await.unwrap();
        draft.write_text("/new/a", "ours\n").await.unwrap();
        draft.remove("/gone").await.unwrap();
        base.run(theirs);
        let (before, report) = (base.picture(), apply(&draft).await);
        assert_eq!((report.is_complete, report.left_alone[0].path.as_str()), (false, conflict));
        assert_eq!((base.picture(), report.changes), (before, vec![]));

        draft.write_text("/more", "still open\n").await.unwrap();
        assert!(
            draft.apply_but_for(vec![p(conflict)], Progress::default()).await.unwrap().is_complete
        );
        assert_eq!(base.run("cat more"), "still open\n");
    }
}

#[tokio::test]
async fn y4_what_is_left_out_must_be_a_part_of_the_draft_and_is_named() {
    let (base, store) = (Dir::with("echo 1 > old"), Dir::new());
    let draft = over(&base, &store).await;
    draft.write_text("/wanted", "").await.unwrap();
    agentfs_kit::transfer(&draft, &p("/old"), &p("/new"), TransferOptions::moving()).await.unwrap();
    let without = async |path| draft.apply_but_for(vec![p(path)], Progress::default()).await;
    assert_eq!(without("/nwe").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(without("/").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    let notes = without("/new").await.unwrap().notes;
    assert_eq!(notes, ["/new, /old: the draft's change was left out, and is discarded"]);
    assert_eq!(base.run("ls"), "old\nwanted\n");
    assert!(apply(&draft).await.notes[0].starts_with("there is no such draft"));
}

#[tokio::test]
async fn y4_a_file_that_came_to_a_deleted_directory_stays() {
    let (base, store) = (Dir::with("mkdir d; echo 1 > d/old"), Dir::new());
    let draft = over(&base, &store).await;
    draft.remove("/d").await.unwrap();
    base.run("echo 2 > d/new");
    assert!(apply(&draft).await.is_complete);
    assert_eq!(base.run("ls d"), "new\n");
}

#[tokio::test]
async fn y3_another_process_sees_a_draft_and_can_discard_it() {
    let (base, store) = (Dir::with("echo 1 > a"), Dir::new());
    let (agent, owner) = (over(&base, &store).await, over(&base, &store).await);
    agent.replace("/a", "1", "2").await.unwrap();
    let patch = owner.diff(DiffOptions::new()).await.unwrap().patch;
    assert_eq!(patch, b"diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n");
    assert!(owner.discard().await.unwrap() && !owner.discard().await.unwrap());
    owner.write_text("/b", "next").await.unwrap();
    assert_eq!(
        agent.read_text("/a").await.unwrap() + &agent.read_text("/b").await.unwrap(),
        "1\nnext"
    );
}

/// Applies a draft, as another process, after so many calls on its store.
#[derive(Debug)]
struct Interloper(AtomicI64, Draft);

#[async_trait]
impl AuditSink for Interloper {
    async fn record(&self, _: &[AuditRecord]) {
        if self.0.fetch_sub(1, Ordering::SeqCst) == 0 {
            assert!(apply(&self.1).await.is_complete);
        }
    }
}

#[tokio::test]
async fn y3_a_write_during_another_processs_apply_is_kept_or_fails() {
    for calls in 0.. {
        let (base, store) = (Dir::with("echo old > a"), Dir::new());
        let owner = over(&base, &store).await;
        owner.write_text("/begun", "").await.unwrap();
        let interloper = Arc::new(Interloper(calls.into(), owner.clone()));
        let watched = Audit::new(store.fs.clone(), interloper.clone());
        let agent = Draft::builder(base.fs.clone(), watched).open().await.unwrap();
        if agent.write_text("/a", "new").await.is_ok() {
            assert_eq!(owner.read_text("/a").await.unwrap(), "new", "after {calls} calls");
        }
        if interloper.0.load(Ordering::SeqCst) >= 0 {
            return assert!(calls > 5);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn y3_processes_that_copy_one_file_at_once_get_all_of_it() {
    let (base, store) = (Dir::with("for n in $(seq 12); do seq 99999 > $n; done"), Dir::new());
    let append = async |n| {
        let draft = over(&base, &store).await;
        draft.append_text(&format!("/{n}"), "more\n").await.unwrap();
    };
    for n in 1..=12 {
        tokio::join!(append(n), append(n), append(n));
    }
    assert!(apply(&over(&base, &store).await).await.is_complete);
    assert_eq!(base.run("ls -A | wc -l; cat * | wc -l"), format!("12\n{}\n", 12 * 100_002));
}

#[tokio::test]
async fn y5_each_tenant_has_a_layer_over_a_base_that_is_read_only() {
    let shared = State::new();
    shared.write_text("/skill", "shared").await.unwrap();
    let open =
        async || Draft::builder(ReadOnly::new(shared.clone()), State::new()).open().await.unwrap();
    let (ann, dan) = (open().await, open().await);
    ann.append_text("/skill", ", and mine").await.unwrap();
    shared.write_text("/later", "x").await.unwrap();
    assert_eq!(ann.read_text("/skill").await.unwrap(), "shared, and mine");
    assert_eq!(dan.read_text("/skill").await.unwrap(), "shared");
    assert!(ann.exists("/later").await.unwrap() && !apply(&ann).await.is_complete);
}

#[tokio::test]
async fn y1_a_disk_can_have_its_draft_in_a_store() {
    let base = Dir::with(
        "mkdir -p d/e k; echo 1 | tee run d/a k/a; chmod 755 run; ln -s ../run d/link; ln -s run link",
    );
    let draft = Draft::builder(base.fs.clone(), State::new()).open().await.unwrap();
    draft.append_text("/link", "2\n").await.unwrap();
    for dir in ["/d", "/k"] {
        draft.remove(dir).await.unwrap();
    }
    draft.write_text("/k/new", "").await.unwrap();
    assert!(apply(&draft).await.is_complete);
    assert_eq!(
        base.run("find . ! -name . -printf '%p %y\\n' | sort; test -x run; cat link"),
        "./k d\n./k/new f\n./link l\n./run f\n1\n2\n"
    );
}

#[tokio::test]
async fn a4_a_link_is_held_to_the_rules_of_its_target_on_either_side() {
    let (base, store) =
        (Dir::with("mkdir d; echo SECRET > d/.env; ln -s d/.env link; ln -s /etc out"), Dir::new());
    let draft = over(&base, &store).await;
    let rule = Rule::new([Operation::Read, Operation::Write], ["/d/.env"], Mode::Deny).unwrap();
    let ruled = Permissions::new(draft.clone(), [rule]);
    for _ in ["in the base", "in the layer"] {
        ruled.read_text("/link").await.unwrap_err();
        ruled.read_bytes("/link").await.unwrap_err();
        ruled.write_text("/link", "x").await.unwrap_err();
        ruled.remove("/d").await.unwrap_err();
        draft.list("/out").await.unwrap_err();
        assert_eq!(ruled.search("SECRET").await.unwrap().files, []);
        draft.append_text("/link", "more").await.unwrap();
    }
}

#[tokio::test]
async fn s7_a_search_names_a_link_that_leads_to_the_other_side() {
    let tree = "mkdir src lib; echo x | tee changed gone hidden lib/a src/near; cd src; \
                for to in changed gone hidden lib new; do ln -s ../$to to-$to; done; \
                ln -s near to-near; ln -s ../lib old";
    let (base, store, plain) = (Dir::with(tree), Dir::new(), Dir::with(tree));
    let draft = over(&base, &store).await;
    for fs in [Arc::new(draft) as Arc<dyn Backend>, plain.fs.clone()] {
        for path in ["/changed", "/new", "/src/near"] {
            fs.write_text(path, "y").await.unwrap();
        }
        fs.remove("/gone").await.unwrap();
        agentfs_kit::transfer(&*fs, &p("/src/old"), &p("/src/moved"), TransferOptions::moving())
            .await
            .unwrap();
        let rule = Rule::new([Operation::Read], ["/hidden"], Mode::Deny).unwrap();
        let fs = Permissions::new(fs, [rule]);
        let names =
            |gaps: Gaps| Vec::from_iter(gaps.skipped.iter().map(|it| it.path.name().to_owned()));

        let globbed = fs.glob(&p("/src"), GlobOptions::new("*")).await.unwrap();
        assert_eq!(names(globbed.gaps), ["moved", "to-changed", "to-lib", "to-near", "to-new"]);
        let grepped = fs.grep(&p("/src"), GrepOptions::new("y")).await.unwrap();
        assert_eq!(names(grepped.gaps), ["moved", "to-changed", "to-lib", "to-new"]);
    }
}

#[tokio::test]
async fn k4_searches_skip_what_is_new_and_ignored() {
    let (dir, store) =
        (Dir::with("mkdir old; echo old > .gitignore; echo x | tee old/a tracked.o"), Dir::new());
    let base = agentfs_disk::Disk::open(dir.path()).unwrap();
    let draft = Draft::builder(base, store.fs.clone()).open().await.unwrap();
    draft.append_text("/.gitignore", "target/\n*.o\n").await.unwrap();
    for path in ["/target/d/a", "/new.o", "/tracked.o", "/old/b", "/.git/HEAD", "/src/a"] {
        draft.write_text(path, "x").await.unwrap();
    }
    let found = draft.search("x").await.unwrap().files;
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.path.as_str())), ["/src/a", "/tracked.o"]);
    assert_eq!(draft.find("target/**").await.unwrap().len(), 1);
}
