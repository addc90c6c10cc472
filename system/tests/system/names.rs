//! Every name that a disk allows, through each thing that meets one (rule P6).

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use agentfs_core::{Backend, BackendExt, ErrorKind, VirtualPath};
use agentfs_disk::{Disk, IndexLimits};
use agentfs_remote::{CommandPrefix, Hosted, Remote};
use anyhow::Result;
use xtask::Service;

use crate::{
    Tests, add,
    binary::User,
    support::{Need, elsewhere::docker, fresh_dir},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        p6_a_disk_reaches_every_name,
        p6_a_remote_reaches_every_name_without_a_line_feed,
    );
    add!(tests, Need::Shared(Service::Docker) => p6_busybox_reaches_the_same_names);
    add!(tests, Need::Program("git") =>
        p6_git_ignores_and_tracks_a_name_by_its_bytes,
        p6_undo_brings_back_every_name,
    );
    add!(tests, Need::Program("bwrap") =>
        p6_a_command_copies_every_name,
        p6_a_secret_is_hidden_beneath_any_name,
    );
}

const NAMES: [&[u8]; 7] = [
    b"r\xe9sum\xe9",
    br"my\x2ddisk",
    b"Icon\r",
    b"it's \x1b[0m\xff",
    "\u{10fe5c}".as_bytes(),
    "\u{10fe41}".as_bytes(),
    &[0xe9; 255],
];

/// Makes a file of each name in a directory of that name, by `backend`, which is on `root`.
async fn round_trip(backend: &impl Backend, root: &std::path::Path, names: &[&[u8]]) -> Result<()> {
    let large = "needle\n".repeat(700_000);
    for (at, name) in names.iter().enumerate() {
        let spelled = VirtualPath::escape(name);
        let path = format!("/{spelled}/{spelled}");
        let name = OsStr::from_bytes(name);
        let text = if at == 0 { &large } else { "needle\n" };
        backend.write_text(&path, text).await?;
        assert!(fs::read_to_string(root.join(name).join(name))? == text, "{name:?}");
        assert!(backend.read_bytes(&path).await? == text, "{name:?}");
        assert_eq!(backend.list(&format!("/{spelled}")).await?[0].path, &path[..]);
        let glob = format!("*/*{}*", spelled.chars().last().unwrap());
        assert!(backend.find(&glob).await?.iter().any(|it| it.path == &path[..]), "{name:?}");
        backend.write_text(&path, "needle\n").await?;
    }
    assert_eq!(backend.list("/").await?.len(), names.len());
    assert_eq!(backend.search("needle").await?.files.len(), names.len());
    for dir in backend.list("/").await? {
        assert_eq!(backend.remove(dir.path.as_str()).await?.files, 1);
    }
    assert_eq!(fs::read_dir(root)?.count(), 0);
    Ok(())
}

async fn p6_a_disk_reaches_every_name(_: String) -> Result<()> {
    let root = fresh_dir();
    let disk = Disk::open(&root)?.live_index(IndexLimits::new().min_files(0));
    round_trip(&disk, &root, &[&NAMES[..], &[b"a\nb"]].concat()).await
}

async fn p6_a_remote_reaches_every_name_without_a_line_feed(_: String) -> Result<()> {
    let root = fresh_dir();
    let transport = CommandPrefix::new("env", ["-i", "PATH=/usr/bin:/bin"]);
    let remote = Remote::builder(transport).root(root.to_str().unwrap()).build();
    round_trip(&remote, &root, &NAMES).await?;
    let refusal = remote.write_text(&VirtualPath::escape(b"a\nb"), "").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidPath);
    Ok(())
}

async fn p6_busybox_reaches_the_same_names(host: String) -> Result<()> {
    let root = fresh_dir();
    let sandbox =
        Hosted::builder(docker(&host).image("busybox").share(&root, "/w")).root("/w").build();
    round_trip(&sandbox.remote().build(), &root, &NAMES).await?;
    Ok(sandbox.close().await?)
}

async fn p6_git_ignores_and_tracks_a_name_by_its_bytes(_: String) -> Result<()> {
    let user = User::new().made_by(
        r"git init -q; printf 'Icon?\n*.log\n' > .gitignore; touch $(printf 'Icon\r \351.log')
        touch 'a\b.log'; git add -f $(printf '\351.log')",
    );
    let found = Disk::open(&user.project)?.find("*").await?;
    let names = found.iter().map(|it| it.path.name()).filter(|name| *name != ".gitignore");
    assert_eq!(Vec::from_iter(names), ["\u{10fee9}.log"]);
    Ok(())
}

const TREE: &str = r"git init -q; mkdir -p d/~ '~'; echo 0 > '~/f'; cd d
    echo 1 > $(printf 'r\351sum\351'); echo 2 > 'a\b'; echo 3 > 'c
d'; echo 4 > ./~/e";

async fn p6_undo_brings_back_every_name(_: String) -> Result<()> {
    let user = User::new().made_by(TREE).with(&["--project", "."]);
    let state = "find d -type f -exec cksum {} + | sort | cksum";
    let before = user.on_host(state);
    user.ok(&["call", "delete", r#"{"file_path": "d"}"#]);
    assert!(!user.project.join("d").exists());
    user.ok(&["undo"]);
    assert_eq!(user.on_host(state), before);
    Ok(())
}

async fn p6_a_command_copies_every_name(_: String) -> Result<()> {
    let user = User::new().made_by(TREE).with(&["--project", "."]);
    user.ok(&["exec", "cp -r d copy; mv ./~ moved"]);
    assert_eq!(user.on_host("diff -r d copy; cat moved/f"), "0\n");
    user.ok(&["undo"]);
    assert_eq!(user.on_host("cat ./~/f; ls"), "0\nd\n~\n");
    Ok(())
}

async fn p6_a_secret_is_hidden_beneath_any_name(_: String) -> Result<()> {
    let tree = r"git init -q; for d in 'a\b' $(printf '\351'); do mkdir $d
        echo KEY=SECRET > $d/.env; echo shown > $d/f; done";
    let user = User::new().made_by(tree).with(&["--project", "."]);
    let shown = user.ok(&["exec", "cat */f */.env"]);
    assert_eq!(shown, "shown\nshown\nKEY=hidden-by-agentfs\nKEY=hidden-by-agentfs\n");
    Ok(())
}
