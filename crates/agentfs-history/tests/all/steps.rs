use std::io::Write;

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, ErrorKind, Opening, Outcome, ToolCall,
    TransferOptions, WriteOptions,
};
use agentfs_history::{Access, DiffOptions, History, Progress, Report, Steps, UndoOptions};
use agentfs_policy::{Mode, Operation, Permissions, ReadOnly, Rule, readable, writable};
use agentfs_state::State;

use crate::{Dir, p};

fn over(dir: &Dir) -> History {
    History::builder(dir.fs.clone(), State::new()).build()
}

async fn undo(fs: &History, steps: Steps) -> Report {
    fs.undo(&steps, UndoOptions::new()).await.unwrap()
}

fn left(report: &Report) -> Vec<&str> {
    report.left_alone.iter().map(|it| it.path.as_str()).collect()
}

async fn patch(fs: &History, options: DiffOptions) -> String {
    String::from_utf8_lossy(&fs.diff(&Steps::Since(0), options).await.unwrap().patch).into_owned()
}

async fn rename(fs: &History, from: &str, to: &str) {
    agentfs_kit::transfer(fs, &p(from), &p(to), TransferOptions::moving()).await.unwrap();
}

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

#[tokio::test]
async fn h1_a_tool_call_is_one_step_and_can_be_undone_by_its_id() {
    let (dir, write) = (Dir::new(), WriteOptions::new());
    let fs = over(&dir);
    for (id, paths) in [("one", ["/a", "/b"]), ("two", ["/c", "/d"]), ("one", ["/e", "/f"])] {
        let context = CallContext::new().trace_id(id).tool_call(ToolCall::new("patch"));
        for path in paths {
            fs.write(&p(path), "x", write.clone().context(context.clone())).await.unwrap();
        }
    }
    fs.replace("/a", "missing", "y").await.unwrap_err();
    let log = fs.log(9).await.unwrap();
    assert!(
        log.iter()
            .map(|it| (it.number, &it.name[..], it.changes.len()))
            .eq([3, 2, 1].map(|n| (n, "patch", 2)))
    );
    undo(&fs, Steps::Calls(vec!["one".into(), "only read".into()])).await;
    assert_eq!(dir.run("ls"), "a\nb\nc\nd\n");
    undo(&fs, Steps::Last).await;
    assert_eq!(dir.run("ls").lines().count(), 6);
}

#[tokio::test]
async fn h3_content_is_saved_once_and_compressed() {
    let (dir, journal) =
        (Dir::with("mkdir d; for n in 1 2 3; do yes | head -c 99999 > d/$n; done"), State::new());
    History::builder(dir.fs.clone(), journal.clone()).build().remove("/d").await.unwrap();
    let saved = journal.list("/contents").await.unwrap();
    assert!(saved.len() == 1 && saved[0].size < 1000, "{saved:?}");
}

#[tokio::test]
async fn h3_content_that_a_kill_cut_short_is_saved_again() {
    let (dir, journal) = (Dir::with("seq 999 | tee a b"), Dir::new());
    let fs = History::builder(dir.fs.clone(), journal.fs.clone()).build();
    fs.remove("/a").await.unwrap();
    journal.run("truncate -s 9 contents/*");
    fs.remove("/b").await.unwrap();
    assert!(undo(&fs, Steps::Since(0)).await.is_complete);
}

#[tokio::test]
async fn h3_a_change_that_cannot_be_recorded_is_refused() {
    let dir = Dir::with("echo old > a");
    let fs = History::builder(dir.fs.clone(), ReadOnly::new(State::new())).build();
    let refusal = fs.write_text("/a", "new").await.unwrap_err().to_string();
    assert!(refusal.starts_with("/a: was not changed, since its history"), "{refusal}");
    assert_eq!(dir.run("cat a"), "old\n");
}

#[tokio::test]
async fn h4_git_takes_a_patch_of_awkward_files() {
    let script = r#"mkdir -p w/.git; cd w; seq 40 > 'a b'; printf 'caf\xe9\r\nx\rx' > latin; echo > 'q"é'
        printf '\0' > bin; seq 9 > moved; touch empty; ln -s empty link; echo 1 > .git/HEAD"#;
    let (dir, copy) = (Dir::with(script), Dir::with(script));
    let fs = over(&dir);
    rename(&fs, "/w/a b", "/w/n/c d").await;
    fs.replace("/w/n/c d", "\n20\n", "\ntwenty\n").await.unwrap();
    fs.replace("/w/n/c d", "\n39\n40\n", "\n39").await.unwrap();
    rename(&fs, "/w/moved", "/w/there").await;
    fs.append_text("/w/latin", "more\r\n").await.unwrap();
    fs.remove("/w/link").await.unwrap();
    fs.remove("/w/empty").await.unwrap();
    for (path, bytes) in [("link", "-- x\n"), ("q\"é", "q"), ("bin", "\0\0"), (".git/HEAD", "2")] {
        fs.write_bytes(&format!("/w/{path}"), bytes).await.unwrap();
    }
    let diff = fs.diff(&Steps::Since(0), DiffOptions::new().paths([p("/w")])).await.unwrap();
    let text = String::from_utf8_lossy(&diff.patch);
    assert!(text.starts_with("Binary files a/bin and b/bin differ\n"), "{text}");
    assert!(
        text.contains("rename from a b\nrename to n/c d\n") && text.contains("rename to there\n")
    );
    let repository = "/w/.git: a repository's own files have changed, and are not shown";
    assert_eq!(diff.notes, [repository, "/w/bin: only named, being binary"]);
    std::fs::write(copy.path().join("patch"), &diff.patch).unwrap();
    copy.run("cd w; git apply ../patch; rm ../patch; printf '\\0\\0' > bin; printf 2 > .git/HEAD");
    assert_eq!(copy.picture(), dir.picture());
}

#[tokio::test]
async fn h5_what_someone_else_has_changed_is_left_alone_until_forced() {
    let dir = Dir::with("echo 0 | tee after between ours");
    let fs = over(&dir);
    for path in ["/after", "/between", "/ours", "/d/new"] {
        fs.append_text(path, "agent\n").await.unwrap();
    }
    dir.run("echo human | tee -a after between d/theirs");
    fs.append_text("/between", "agent\n").await.unwrap();
    let report = undo(&fs, Steps::Since(0)).await;
    assert_eq!((report.is_complete, left(&report)), (false, vec!["/after", "/between"]));
    assert_eq!(
        dir.run("cat ours; ls d; grep -c human after between"),
        "0\ntheirs\nafter:1\nbetween:1\n"
    );

    let mixed = dir.picture();
    assert!(fs.undo(&Steps::Since(0), UndoOptions::new().force(true)).await.unwrap().is_complete);
    assert_eq!(dir.run("cat after between"), "0\n0\n");
    undo(&fs, Steps::Last).await;
    assert_eq!(dir.picture(), mixed);
}

#[tokio::test]
async fn h5_a_file_that_someone_else_was_first_to_make_is_not_a_programs() {
    let dir = Dir::with("echo theirs > a");
    let fs = over(&dir);
    let mut guard = CallContext::new().from_program(true);
    guard.extensions.set(Some(agentfs_kit::WritesUnheard));
    let create = Action::Open(Opening::default().write(true).create(0o644));
    let refusal = fs.perform_on_nodes(&p("/a"), create, guard.clone()).await.unwrap_err();
    assert_eq!((refusal.kind(), fs.log(9).await.unwrap()), (ErrorKind::AlreadyExists, vec![]));

    // A shell then opens the file that is there, and empties it.
    let open = Action::Open(Opening::default().write(true));
    let opened = fs.perform_on_nodes(&p("/a"), open, guard).await.unwrap();
    let Some(Outcome::Opened(file, _)) = opened else { panic!("{opened:?}") };
    file.set_len(0).unwrap();
    undo(&fs, Steps::Since(0)).await;
    assert_eq!(dir.run("cat a"), "theirs\n");
}

#[tokio::test]
async fn h5_only_the_paths_that_are_named_are_undone() {
    let dir = Dir::with("mkdir -p d/e; echo 1 | tee d/e/a d/b");
    let fs = over(&dir);
    fs.remove("/d").await.unwrap();
    fs.undo(&Steps::Last, UndoOptions::new().paths([p("/d/e/a")])).await.unwrap();
    assert_eq!(dir.run("find . -type f"), "./d/e/a\n");
}

#[tokio::test]
async fn h5_a_file_that_cannot_move_back_stays_and_the_report_says_what_to_do() {
    let dir = Dir::with("mkdir d; echo 1 > d/a; echo 2 > d/b");
    let fs = over(&dir);
    rename(&fs, "/d", "/e").await;
    dir.run("mkdir d; echo theirs > d/a");
    let mistyped = fs.undo(&Steps::Last, UndoOptions::new().paths([p("/f")])).await.unwrap();
    assert_eq!(mistyped.notes, ["/f: these steps have changed nothing there"]);
    let report = undo(&fs, Steps::Last).await;
    assert_eq!(left(&report), ["/d/a", "/e/a"]);
    assert!(report.notes[0].ends_with("name step 1"), "{report:?}");
    assert_eq!(dir.run("cat d/a d/b e/a"), "theirs\n2\n1\n");
}

#[tokio::test]
async fn h6_an_undo_that_lacks_room_spares_an_only_copy_or_tells_of_it() {
    let dir = Dir::with("seq 5000 > a");
    let fs = History::builder(dir.fs.clone(), State::new()).max_bytes(9000).build();
    rename(&fs, "/a", "/b").await;
    fs.append_text("/b", "more").await.unwrap();
    assert_eq!(left(&undo(&fs, Steps::Since(0)).await), ["/a", "/b"]);
    let forced = fs.undo(&Steps::Since(0), UndoOptions::new().force(true)).await.unwrap();
    assert!(forced.notes.contains(&"/b: what this undo has replaced could not be kept".into()));
}

#[tokio::test]
async fn h5_an_undo_never_writes_through_a_link_that_has_come_since() {
    let dir = Dir::with("mkdir d other; echo ours > d/f; echo SECRET > other/f");
    let fs = over(&dir);
    fs.remove("/d/f").await.unwrap();
    dir.run("rmdir d; ln -s other d");
    assert_eq!(
        left(&fs.undo(&Steps::Last, UndoOptions::new().force(true)).await.unwrap()),
        ["/d/f"]
    );
    assert_eq!(dir.run("cat other/f"), "SECRET\n");
}

#[tokio::test]
async fn h6_a_file_too_large_to_keep_is_moved_back_and_never_removed() {
    let dir = Dir::with("truncate -s 65M big gone; echo 1 >> gone");
    let fs = over(&dir);
    rename(&fs, "/big", "/d/moved").await;
    let only_new = fs.undo(&Steps::Last, UndoOptions::new().paths([p("/d")])).await.unwrap();
    assert_eq!(left(&only_new), ["/d/moved"]);
    fs.remove("/gone").await.unwrap();
    assert_eq!(
        fs.log(1).await.unwrap()[0].notes,
        ["/gone: the old content was not kept, being over 64 MiB"]
    );
    assert_eq!(left(&undo(&fs, Steps::Since(0)).await), ["/gone"]);
    assert_eq!(dir.run("ls"), "big\n");
}

#[tokio::test]
async fn h6_build_output_goes_first_and_then_the_oldest_steps() {
    const MAX_BYTES: u64 = 400_000;
    let (files, journal) = (State::new(), State::new());
    files.write_text("/src/main.rs", "first\n").await.unwrap();
    let fs = History::builder(files, journal.clone()).max_bytes(MAX_BYTES).build();
    let fill = async |path: &str, rounds: std::ops::Range<u64>| {
        for round in rounds {
            fs.write_bytes(path, noise(round, 30_000)).await.unwrap();
        }
        // Other tests have work in the background too, so this one's is watched for.
        while journal.find("*").await.unwrap().iter().map(|it| it.size).sum::<u64>()
            > MAX_BYTES * 17 / 16
        {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    let limit = std::time::Duration::from_secs(60);
    fs.write_text("/src/main.rs", "second\n").await.unwrap();
    tokio::time::timeout(limit, fill("/target/app", 0..60)).await.unwrap();
    let report = fs.undo(&Steps::Since(0), UndoOptions::new().paths([p("/src")])).await.unwrap();
    assert_eq!(fs.read_text("/src/main.rs").await.unwrap(), "first\n");
    assert!(report.notes[0].contains("build output are no longer kept"), "{report:?}");

    tokio::time::timeout(limit, fill("/src/data", 100..160)).await.unwrap();
    let refusal = fs.undo(&Steps::Since(1), UndoOptions::new()).await.unwrap_err();
    assert!(
        refusal.message().starts_with("there is no step 1. The history has steps"),
        "{refusal}"
    );
    assert!(undo(&fs, Steps::Last).await.is_complete);
    assert!(fs.read_bytes("/src/data").await.unwrap() == noise(158, 30_000));
}

#[tokio::test]
async fn h6_an_undo_does_not_push_out_what_it_is_putting_back() {
    let files = State::new();
    let fs = History::builder(files.clone(), State::new()).max_bytes(1_000_000).build();
    let rewrite = WriteOptions::new().context(CallContext::new().tool_call(ToolCall::new("fmt")));
    let text = |seed| String::from_iter(noise(seed, 10_000).iter().map(|it| char::from(it % 128)));
    for n in 0..70 {
        files.write_text(&format!("/{n}"), &text(n)).await.unwrap();
        fs.write(&p(&format!("/{n}")), &text(n + 70), rewrite.clone()).await.unwrap();
    }
    let slowly = Progress::new(|_, _| std::thread::sleep(std::time::Duration::from_millis(2)));
    let report = fs.undo(&Steps::Last, UndoOptions::new().progress(slowly)).await.unwrap();
    assert!(report.is_complete, "{:?}", report.left_alone);
    assert!(files.read_bytes("/9").await.unwrap() == text(9).as_bytes());
}

#[tokio::test]
async fn h6_a_large_file_that_was_moved_among_build_output_and_changed_is_not_removed() {
    let dir = Dir::with("truncate -s 65M data; mkdir out; truncate -s 66M out/app");
    let fs = over(&dir);
    rename(&fs, "/data", "/out/data").await;
    let opening = Action::Open(Opening::default().write(true).append(true));
    let opened = fs.perform_on_nodes(&p("/out/data"), opening, CallContext::new()).await.unwrap();
    let Some(Outcome::Opened(mut file, _)) = opened else { panic!("{opened:?}") };
    file.write_all(b"more").unwrap();
    assert_eq!(left(&undo(&fs, Steps::Since(0)).await), ["/data", "/out/data"]);
    assert_eq!(dir.run("tail -c 4 out/data"), "more");
}

#[tokio::test]
async fn h5_a_repository_of_any_name_is_taken_back_whole_or_not_at_all() {
    for repository in [".git", "bare"] {
        let dir = Dir::with(&format!(
            "mkdir -p {repository}/objects; cd {repository}; touch HEAD; truncate -s 65M objects/old"
        ));
        let (fs, within) = (over(&dir), |name: &str| format!("/{repository}/{name}"));
        fs.write_text(&within("objects/new"), "packed").await.unwrap();
        let some = UndoOptions::new().paths([p(&within("objects"))]);
        assert_eq!(left(&fs.undo(&Steps::Last, some).await.unwrap()), [format!("/{repository}")]);

        fs.remove(&within("objects/old")).await.unwrap();
        assert_eq!(left(&undo(&fs, Steps::Since(0)).await), [format!("/{repository}")]);
        assert_eq!(fs.read_text(&within("objects/new")).await.unwrap(), "packed");
    }
}

#[tokio::test]
async fn h8_an_edit_long_after_a_kill_is_not_taken_for_the_agents() {
    let (dir, journal) = (Dir::with("echo 0 > a"), Dir::new());
    let fs = History::builder(dir.fs.clone(), journal.fs.clone()).build();
    fs.append_text("/a", "killed\n").await.unwrap();
    journal.run("sed -i '/^{\"after/d' steps/*");
    dir.run("echo human >> a; touch -d '1 hour' a");
    fs.append_text("/a", "agent\n").await.unwrap();
    assert_eq!(left(&undo(&fs, Steps::Since(0)).await), ["/a"]);
}

#[tokio::test]
async fn h7_denied_content_is_neither_saved_nor_shown() {
    let (dir, journal) =
        (Dir::with("mkdir d; echo SECRET | tee d/.env key; ln -s d/.env link"), State::new());
    let deny =
        |path: &str| Rule::new([Operation::Read, Operation::Write], [path], Mode::Deny).unwrap();
    let fs = History::builder(dir.fs.clone(), journal.clone()).build();
    let ruled = Permissions::new(fs.clone(), [deny("/**/.env")]);
    ruled.write_text("/link", "x").await.unwrap_err();
    ruled.remove("/d").await.unwrap_err();
    agentfs_kit::transfer(&ruled, &p("/d"), &p("/e"), TransferOptions::moving()).await.unwrap_err();
    assert_eq!(journal.find("*").await.unwrap(), []);

    // This rule comes after the change.
    fs.remove("/key").await.unwrap();
    let rules = [deny("/key")];
    let later = History::builder(dir.fs.clone(), journal)
        .access(Access::new(readable(&rules), writable(&rules)));
    let later = later.build();
    assert_eq!(
        (later.log(9).await.unwrap(), patch(&later, DiffOptions::new()).await),
        (vec![], String::new())
    );
    let report = undo(&later, Steps::Last).await;
    assert!(!report.is_complete && !format!("{report:?}").contains("key"), "{report:?}");
}

#[tokio::test]
async fn h7_erasing_leaves_nothing_and_another_process_goes_on() {
    let (files, journal) = (State::new(), Dir::new());
    let [one, other] =
        [(); 2].map(|()| History::builder(files.clone(), journal.fs.clone()).build());
    for fs in [&one, &other, &one] {
        fs.append_text("/a", "x").await.unwrap();
    }
    assert_eq!(other.log(9).await.unwrap().len(), 3);
    other.erase().await.unwrap();
    assert_eq!(journal.picture(), "");
    one.append_text("/a", "y").await.unwrap();
    undo(&other, Steps::One(1)).await;
    assert_eq!(files.read_text("/a").await.unwrap(), "xxx");
    assert_eq!(other.mark("12").await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test(flavor = "multi_thread")]
async fn h1_writers_at_once_leave_steps_that_undo() {
    let (dir, journal) = (Dir::new(), Dir::new());
    let fs = History::builder(dir.fs.clone(), journal.fs.clone()).build();
    let append = |n: u32| {
        let fs = fs.clone();
        tokio::spawn(async move { fs.append_text(&format!("/d/{}", n % 7), "x").await.unwrap() })
    };
    futures::future::try_join_all((0..300).map(append)).await.unwrap();
    assert_eq!(fs.log(999).await.unwrap().len(), 300);
    assert!(undo(&fs, Steps::Since(0)).await.is_complete);
    assert_eq!(dir.picture(), "");
}
