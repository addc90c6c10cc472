//! What the safeguards say of a set of changes, before any of it is made.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::fs;

use agentfs_core::{Backend, BackendExt, CallContext, ErrorKind, Proposal, Proposed};
use agentfs_disk::Disk;
use agentfs_safeguards::Safeguards;
use tempfile::TempDir;

fn file(text: &'static str) -> Proposed {
    Proposed::File(text.into())
}

fn guarded(project: &TempDir) -> Safeguards {
    Safeguards::builder(Disk::open(project).unwrap()).build()
}

/// The paths at which a command's changes would be denied.
async fn denied(files: &Safeguards, changes: &[(&str, Proposed)]) -> Vec<String> {
    let propose = |(path, change): &(&str, Proposed)| Proposal {
        path: path.parse().unwrap(),
        change: change.clone(),
    };
    let changes = Vec::from_iter(changes.iter().map(propose));
    let refusals = files.check(&changes, CallContext::new().from_program(true)).await;
    assert!(refusals.iter().all(|it| it.kind() == ErrorKind::PermissionDenied), "{refusals:?}");
    let mut paths = Vec::from_iter(refusals.iter().map(|it| it.path().unwrap().to_string()));
    paths.sort();
    paths
}

#[tokio::test]
async fn a8_a9_secrets_hooks_and_settings_are_refused() {
    let project = TempDir::new().unwrap();
    fs::create_dir_all(project.path().join(".git/hooks")).unwrap();
    for name in [".env", ".env.local", ".git/HEAD", ".git/hooks/off", "notes.md"] {
        fs::write(project.path().join(name), "KEY=1\n").unwrap();
    }
    let changes = [
        ("/.env", file("KEY=2\n")),
        ("/.env.local", Proposed::Remove),
        ("/.git/config", file("[core]\n\tpager = less\n")),
        ("/.git/hooks/large", Proposed::LargeFile(1 << 30)),
        ("/.git/hooks/link", Proposed::Link("../../notes.md".into())),
        ("/.git/hooks/off", Proposed::Mode(0o755)),
        ("/.mcp.json", file("{}")),
        ("/.vscode", Proposed::Dir),
        ("/main.rs", file("")),
        ("/notes.md", Proposed::Remove),
    ];
    let expected = Vec::from_iter(changes[..7].iter().map(|(path, _)| *path));
    assert_eq!(denied(&guarded(&project), &changes).await, expected);
}

#[tokio::test]
async fn a9_a_new_clone_may_bring_its_own_settings() {
    let project = TempDir::new().unwrap();
    let changes = [
        ("/clone", Proposed::Dir),
        ("/clone/.git/HEAD", file("ref: refs/heads/main\n")),
        ("/clone/.git/config", file("[remote \"origin\"]\n\turl = https://example.com/a\n")),
        ("/clone/.mcp.json", file("{}")),
        ("/other/.mcp.json", file("{}")),
    ];
    assert_eq!(denied(&guarded(&project), &changes).await, ["/other/.mcp.json"]);
}

#[tokio::test]
async fn a8_a_secret_that_was_only_proposed_is_not_the_agents_own() {
    let project = TempDir::new().unwrap();
    let files = guarded(&project);
    assert_eq!(denied(&files, &[("/.env", file("KEY=1\n"))]).await, [""; 0]);
    fs::write(project.path().join(".env"), "KEY=1\n").unwrap();
    assert_eq!(files.read_text("/.env").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
}
