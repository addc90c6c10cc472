//! The live index, held to a disk that has none while other programs change the files (rule S5).

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "the helpers are test code too")]

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use agentfs_core::{
    Backend, BackendExt, CallContext, Filter, GlobOptions, GrepOptions, PathFilter, VirtualPath,
};
use agentfs_disk::{Disk, IndexLimits};
use tempfile::TempDir;

const FILES: &str = "for d in a a/b a/b/c d e; do mkdir -p $d; \
                     for f in 1 2 3 4; do echo plain text $f > $d/$f.txt; done; done";

struct Tree {
    dir: TempDir,
    indexed: Disk,
    plain: Disk,
}

/// Counts the paths that a search asks about.
#[derive(Debug, Default, Clone)]
struct Counter(Arc<AtomicUsize>);

impl PathFilter for Counter {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.0.fetch_add(usize::from(path.name().ends_with(".txt")), SeqCst);
        true
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }
}

impl Tree {
    fn new(limits: IndexLimits) -> Self {
        let dir = TempDir::new().unwrap();
        std::fs::create_dir(dir.path().join("root")).unwrap();
        let plain = Disk::open(dir.path().join("root")).unwrap();
        let tree = Self { dir, indexed: plain.clone().live_index(limits), plain };
        assert!(tree.sh(FILES));
        tree
    }

    async fn indexed() -> Self {
        let tree = Self::new(IndexLimits::new().min_files(1));
        tree.settle().await;
        tree
    }

    fn sh(&self, script: &str) -> bool {
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(self.dir.path().join("root"));
        shell.output().unwrap().status.success()
    }

    /// How many files a search for what is not there has to consider.
    async fn files_considered(&self) -> usize {
        let counter = Counter::default();
        let context = CallContext::new().filter(Filter::default().and(counter.clone()));
        let options = GrepOptions::new("absent_quokka|absent_wombat").regex(true).context(context);
        self.indexed.grep(&VirtualPath::root(), options).await.unwrap();
        counter.0.load(SeqCst)
    }

    async fn settle(&self) {
        for _ in 0..3000 {
            if self.files_considered().await == 0 {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the index has not caught up");
    }

    /// Gives how many files have the word.
    async fn agree_on(&self, word: &str, start: &str, why: &str) -> usize {
        let start = start.parse().unwrap();
        let mut answers = Vec::new();
        for disk in [&self.indexed, &self.plain] {
            let lines = disk.grep(&start, GrepOptions::new(word)).await.map_err(|e| e.kind());
            let names = disk.glob(&start, GlobOptions::new(format!("*{word}*"))).await;
            answers.push((lines, names.map_err(|error| error.kind())));
        }
        assert_eq!(answers[0], answers[1], "{why}");
        answers[0].0.as_ref().map_or(0, |found| found.files.len())
    }
}

#[tokio::test]
async fn s5_what_any_program_has_written_is_found_at_once() {
    let python = |code: &str| format!("python3 -c \"import ctypes, mmap, os; {code}\"");
    for change in [
        "echo needle >> a/b/c/1.txt",
        "touch -r d/1.txt ../time; printf needle | dd of=d/1.txt conv=notrunc; touch -r ../time d/1.txt",
        "sed -i s/plain/needle/ a/b/*.txt",
        "mkdir -p a/b/new/deep; echo needle > a/b/new/deep/needle",
        "mkdir ../out; echo needle > ../out/1.txt; rm -r a/b/c; mv ../out a/b/c",
        "mv a/b d/moved; echo needle >> d/moved/c/2.txt",
        "mv a x; mv d a; mv x d; echo needle >> d/b/1.txt",
        "rm e/1.txt; mkdir e/1.txt; echo needle > e/1.txt/f",
        "ln a/b/1.txt e/twin; echo needle >> e/twin",
        "ln a/b/1.txt ../twin; echo needle >> ../twin",
        "ln a/b/1.txt e/twin; echo needle >> e/twin; rm e/twin",
        "cp -al a/b copy; echo needle >> copy/c/1.txt",
        "printf '\\xff\\xfen\\0e\\0e\\0d\\0l\\0e\\0' > e/1.txt",
        "printf 'caf\\xe9 needle' > e/1.txt",
        "echo needle > d/1.txt; touch a/b/c/$'\\xff'",
        &python("f = open('e/1.txt', 'r+b'); mmap.mmap(f.fileno(), 0)[:6] = b'needle'"),
        &python(
            "open('../f', 'w').write('needle'); \
             ctypes.CDLL(None).renameat2(-100, b'../f', -100, b'e/2.txt', 2)",
        ),
    ] {
        let tree = Tree::indexed().await;
        assert!(tree.sh(change), "{change}");
        // The later rounds meet an index that is learning of the change, or has.
        for _ in 0..4 {
            assert!(tree.agree_on("needle", "/", change).await > 0, "{change}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

#[tokio::test]
async fn s5_a_change_of_what_is_ignored_or_tracked_shows_at_once() {
    let tree = Tree::indexed().await;
    for (change, expected) in [
        ("git init -q; echo needle > a/b/c/1.txt; echo c > .gitignore", 0),
        ("git add -f a/b/c/1.txt", 1),
        ("git rm -q --cached a/b/c/1.txt", 0),
        ("echo d > .gitignore", 1),
    ] {
        assert!(tree.sh(change));
        assert_eq!(tree.agree_on("needle", "/", change).await, expected);
        tree.settle().await;
    }
}

#[tokio::test]
async fn s5_a_large_file_is_ruled_out_by_its_parts() {
    let tree = Tree::new(IndexLimits::new().min_files(1));
    // Between them, its first and last lines have every trigram that `settle` asks for.
    assert!(tree.sh("(echo absent_quo; seq 99999; echo t_quokka) > d/large.txt"));
    tree.settle().await;
    for word in ["absent_quo", "23697", "54321", "t_quokka"] {
        assert_eq!(tree.agree_on(word, "/", word).await, 1);
    }
}

#[tokio::test]
async fn s5_a_file_with_a_name_outside_is_always_searched() {
    let tree = Tree::new(IndexLimits::new().min_files(1));
    assert!(tree.sh("echo 1 > ../outside; ln ../outside a/b/inside"));
    tree.settle().await;
    assert!(tree.sh("echo needle >> ../outside"));
    assert_eq!(tree.agree_on("needle", "/", "").await, 1);
}

/// Closing a file releases every record lock that the process has on it, as SQLite's are.
#[tokio::test]
async fn s5_a_file_that_no_search_opens_keeps_its_locks() {
    let tree = Tree::new(IndexLimits::new().min_files(1));
    assert!(tree.sh("echo '*.db' > .gitignore; echo 1 | tee a/b/c/own.db a/above.db"));
    let _locked = ["a/b/c/own.db", "a/above.db"].map(|name| {
        let file = std::fs::File::create(tree.dir.path().join("root").join(name)).unwrap();
        rustix::fs::fcntl_lock(&file, rustix::fs::FlockOperation::LockExclusive).unwrap();
        file
    });
    tree.agree_on("needle", "/a/b", "").await;
    tree.settle().await;
    for name in ["a/b/c/own.db", "a/above.db"] {
        let lock = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)";
        assert!(tree.sh(&format!("python3 -c \"{lock}\" {name} 2>&1 | grep BlockingIOError")));
    }
}

#[tokio::test]
async fn s5_an_overflow_of_events_loses_none() {
    let tree = Tree::indexed().await;
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let path = |name| tree.dir.path().join("root").join(name);
    let files = ["d/1.txt", "d/2.txt"].map(|name| std::fs::File::create(path(name)).unwrap());
    // The builder empties the queue four times a second, and this fills it several times as fast.
    for round in 0..5 * limit.trim().parse::<usize>().unwrap().min(100_000) {
        std::os::unix::fs::FileExt::write_at(&files[round % 2], b"x", 0).unwrap();
    }
    std::fs::write(path("a/b/c/1.txt"), "needle").unwrap();
    assert_eq!(tree.agree_on("needle", "/", "").await, 1);
    tree.settle().await;
    assert_eq!(tree.agree_on("needle", "/", "").await, 1);
}

#[tokio::test]
async fn s5_a_small_tree_and_what_does_not_fit_are_scanned() {
    for limits in [IndexLimits::new(), IndexLimits::new().min_files(1).max_bytes(3000)] {
        let tree = Tree::new(limits);
        assert!(tree.sh("echo needle | tee a/b/c/1.txt e/4.txt"));
        for _ in 0..10 {
            assert_eq!(tree.agree_on("needle", "/", "").await, 2);
            assert_eq!(tree.files_considered().await, 20);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

#[tokio::test]
async fn s5_an_index_answers_as_a_scan_does_through_random_changes() {
    let seeds = std::env::var("PROPTEST_CASES").map_or(3, |cases| cases.parse().unwrap());
    for seed in 0..seeds {
        let (tree, mut random, mut done) =
            (Tree::indexed().await, fastrand::Rng::with_seed(seed), vec![]);
        for _ in 0..120 {
            let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
            let dirs = ["a", "a/b", "a/b/c", "d", "d/b", "e"];
            let (dir, other) = (pick(&dirs), pick(&dirs));
            let (name, word) =
                (pick(&["1.txt", "2.txt", "quokka.rs", "b"]), pick(&["quokka", "wombat"]));
            let change = match random.usize(..12) {
                0..3 => format!("mkdir -p {dir}; echo {word} >> {dir}/{name}"),
                3 => format!("echo nothing > {dir}/{name}"),
                4 => format!("rm -r {dir}/{name}"),
                5 => format!("mv -T {dir} {other}"),
                6 => format!("mv {dir}/{name} {other}/"),
                7 => format!("mkdir -p {other}; cp -r {dir}/*.* {other}"),
                8 => format!("echo {name} > {dir}/.gitignore"),
                9 => format!("rm -f {dir}/.gitignore; touch {dir}; chmod 755 {other}"),
                10 => format!("ln -sfT \"$PWD/{other}\" {dir}/{name}"),
                _ => format!("sed -i s/{word}/numbat/ {dir}/*.*"),
            };
            tree.sh(&change);
            done.push(change);
            let (start, why) = (["/", "/", "/a", "/a/b"][random.usize(..4)], done.join("\n"));
            tree.agree_on(word, start, &format!("seed {seed}:\n{why}")).await;
            tokio::time::sleep(Duration::from_millis(random.u64(..3))).await;
        }
        tree.indexed.write_text("/last", "quokka").await.unwrap();
        assert!(tree.agree_on("quokka", "/", "at the end").await > 0);
    }
}
