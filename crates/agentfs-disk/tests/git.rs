//! Ignore rules beside real repositories, which `git` makes.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::{path::Path, process::Command};

use agentfs_core::BackendExt;
use agentfs_disk::Disk;

/// Runs a script in `dir`. `files` there makes files that hold `x`.
fn sh(dir: &Path, script: &str) {
    let files = "files() { for f; do mkdir -p \"$(dirname \"$f\")\"; echo x > \"$f\"; done; }";
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{files}\n{script}")]).current_dir(dir);
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", dir);
    for role in ["AUTHOR", "COMMITTER"] {
        shell
            .env(format!("GIT_{role}_NAME"), "test")
            .env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

async fn found(root: &Path) -> Vec<String> {
    let found = Disk::open(root).unwrap().search("x").await.unwrap();
    found.files.iter().map(|file| file.path.to_string()).collect()
}

#[tokio::test]
async fn k4_outside_a_repository_no_rule_hides_everything() {
    let dir = tempfile::tempdir().unwrap();
    sh(
        dir.path(),
        "files src/a.c src/a.o debian/rules; printf '*.o\\n/*\\n!/debian/\\n' > .gitignore",
    );
    assert_eq!(found(dir.path()).await, ["/debian/rules", "/src/a.c"]);
}

#[tokio::test]
async fn k4_rules_stop_at_a_nested_repository() {
    let dir = tempfile::tempdir().unwrap();
    let script = "git init -q lib; (cd lib; files a.log b.tmp; echo '*.tmp' > .gitignore; git add . b.tmp -f; git commit -qm 1)
                  git init -q app; cd app; echo '*.log' > .gitignore
                  git -c protocol.file.allow=always submodule -q add ../lib
                  files top.log lib/new.log lib/new.tmp";
    sh(dir.path(), script);
    assert_eq!(found(&dir.path().join("app")).await, ["/lib/a.log", "/lib/b.tmp", "/lib/new.log"]);
}

#[tokio::test]
async fn k4_a_tracked_file_is_never_hidden() {
    for (init, after) in [
        ("", ""),
        ("", "git update-index --index-version 4"),
        ("", "files added; git add -N added; rm added"),
        ("--object-format=sha256", ""),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let script = format!(
            "git init -q {init} main; cd main; mkdir src; printf '*.log\\nbuild/\\n' | tee .gitignore > src/.gitignore
             files src/kept.log build/deep/kept; git add -f .; git commit -qm 1
             git worktree add -q ../tree; files src/new.log build/new build/deep/new; {after}"
        );
        sh(dir.path(), &script);
        for root in ["main", "tree"] {
            assert_eq!(
                found(&dir.path().join(root)).await,
                ["/build/deep/kept", "/src/kept.log"],
                "{after}"
            );
        }
        assert_eq!(found(&dir.path().join("main/src")).await, ["/kept.log"]);
    }
}

#[tokio::test]
async fn k4_both_parts_of_a_split_index_count() {
    for init in ["", "--object-format=sha256"] {
        let dir = tempfile::tempdir().unwrap();
        let script = format!(
            "git init -q {init}; git config splitIndex.maxPercentChange 100; echo '*.log' > .gitignore
             files a.log m.log z.log $(seq -f gone/%g.log 200); git add -f .; git update-index --split-index"
        );
        sh(dir.path(), &script);
        assert_eq!(found(dir.path()).await.len(), 203);
        sh(
            dir.path(),
            "files b.log; echo xx > z.log; git add -f b.log z.log; git rm -qr --cached gone m.log",
        );
        assert_eq!(found(dir.path()).await, ["/a.log", "/b.log", "/z.log"]);
    }
}

#[tokio::test]
async fn k4_a_damaged_index_stops_no_search() {
    let dir = tempfile::tempdir().unwrap();
    sh(
        dir.path(),
        "git init -q; files a b/c.log; echo '*.log' > .gitignore; git add -f .; git update-index --index-version 4 --split-index; git add -f .gitignore; git rm -q --cached a",
    );
    let index = std::fs::read(dir.path().join(".git/index")).unwrap();
    for at in 0..index.len() {
        for damaged in [index[..at].to_vec(), [&index[..at], &[0xff; 12], &index[at..]].concat()] {
            std::fs::write(dir.path().join(".git/index"), damaged).unwrap();
            assert_eq!(found(dir.path()).await[0], "/a");
        }
    }
}
