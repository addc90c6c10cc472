//! The rules that only a disk has.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, ErrorKind, Filter, GlobOptions, GrepOptions,
    LsOptions, PathFilter, ReadOptions, VirtualPath, WriteOptions,
};
use agentfs_disk::Disk;

/// A root with `files`, beside a directory `outside` that holds `secret`.
fn disk(files: &[(&str, &str)]) -> (Disk, PathBuf, tempfile::TempDir) {
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path().canonicalize().unwrap().join("root");
    for (path, text) in files.iter().chain(&[("../outside/secret", "hush")]) {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
    (Disk::open(&root).unwrap(), root, temp)
}

fn p(path: &str) -> VirtualPath {
    path.parse().unwrap()
}

async fn globbed(fs: &Disk, root: &str, options: GlobOptions) -> Vec<String> {
    fs.glob(&p(root), options).await.unwrap().files.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn k1_no_link_leads_outside() {
    let (fs, root, _temp) = disk(&[]);
    symlink("../outside", root.join("relative")).unwrap();
    symlink(root.with_file_name("outside"), root.join("absolute")).unwrap();
    symlink(root.join("../outside"), root.join("through")).unwrap();
    for link in ["/relative", "/absolute", "/through"] {
        let error = fs.read_text(&format!("{link}/secret")).await.unwrap_err();
        assert!(error.kind() == ErrorKind::PermissionDenied && !error.to_string().contains("tmp"));
        let written = fs.write_text(&format!("{link}/new"), "x").await.unwrap_err();
        let removed = fs.remove(&format!("{link}/secret")).await.unwrap_err();
        for error in [written, removed, fs.list(link).await.unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        }
    }
    assert!(fs.search("hush").await.unwrap().files.is_empty());
    fs.remove("/").await.unwrap();
    assert_eq!(fs::read_dir(root.with_file_name("outside")).unwrap().count(), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn k1_swapping_a_directory_for_a_link_gains_nothing() {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    let (fs, root, _temp) = disk(&[("d/secret", "inside")]);
    symlink("../outside", root.join("link")).unwrap();
    let (stop, a, b) = (Arc::new(AtomicBool::new(false)), root.join("d"), root.join("link"));
    let swapper = std::thread::spawn({
        let stop = stop.clone();
        move || {
            while !stop.load(Ordering::Relaxed) {
                renameat_with(CWD, &a, CWD, &b, RenameFlags::EXCHANGE).unwrap();
            }
        }
    });
    let (fs, mut seen) = (fs.sync(false), std::collections::BTreeSet::new());
    for _ in 0..2000 {
        seen.insert(fs.read_text("/d/secret").await.ok());
        let _ = fs.write_text("/d/new", "x").await;
    }
    stop.store(true, Ordering::Relaxed);
    swapper.join().unwrap();
    assert_eq!(seen, [None, Some("inside".to_owned())].into());
    assert!(!root.with_file_name("outside").join("new").exists());
}

#[tokio::test]
async fn k2_a_link_inside_is_followed_kept_by_an_edit_and_deleted_alone() {
    let (fs, root, _temp) = disk(&[("docs/real.md", "one\n")]);
    symlink("docs/real.md", root.join("alias.md")).unwrap();
    symlink(root.join("docs"), root.join("dir")).unwrap();
    fs.replace("/alias.md", "one", "two").await.unwrap();
    assert!(root.join("alias.md").is_symlink());
    assert_eq!(fs.read_text("/dir/real.md").await.unwrap(), "two\n");
    assert!(fs.list("/").await.unwrap().iter().map(ToString::to_string).eq([
        "/alias.md",
        "/dir/",
        "/docs/"
    ]));
    assert_eq!(globbed(&fs, "/", GlobOptions::all()).await, ["/docs/real.md"]);
    fs.remove("/alias.md").await.unwrap();
    fs.remove("/dir").await.unwrap();
    assert_eq!(
        (fs::read_dir(&root).unwrap().count(), fs.read_text("/docs/real.md").await.unwrap()),
        (1, "two\n".into())
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn k2_odd_entries_break_no_listing_and_hang_no_call() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
    let (fs, root, _temp) = disk(&[("plain", "x")]);
    symlink("nowhere", root.join("dangling")).unwrap();
    symlink("loop", root.join("loop")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, root.join("fifo"), 0o644.into()).unwrap();
    fs::write(root.join(OsStr::from_bytes(b"caf\xe9")), "x").unwrap();
    let listing = fs.ls(&p("/"), LsOptions::new()).await.unwrap();
    assert_eq!((listing.entries.len(), listing.skipped.len()), (2, 3));
    for (path, kind) in [
        ("/dangling", ErrorKind::NotFound),
        ("/loop", ErrorKind::NotFound),
        ("/fifo", ErrorKind::Unsupported),
    ] {
        assert_eq!(fs.read_text(path).await.unwrap_err().kind(), kind);
        assert_eq!(fs.replace(path, "a", "b").await.unwrap_err().kind(), kind);
    }
    assert_eq!(fs.write_text("/fifo", "x").await.unwrap_err().kind(), ErrorKind::Unsupported);
    let found = fs.search("x").await.unwrap();
    assert_eq!((found.files.len(), found.gaps.skipped.len()), (2, 0));
    assert_eq!(fs.remove("/").await.unwrap().files, 5);
}

#[tokio::test]
async fn k3_a_write_keeps_mode_and_owner_and_respects_read_only() {
    let (fs, root, _temp) = disk(&[("run.sh", "old"), ("fixed", "old")]);
    // Only root can give the file away. For anyone else, the owner to keep is themselves.
    let _ = chown(root.join("run.sh"), Some(1234), Some(5678));
    fs::set_permissions(root.join("run.sh"), Permissions::from_mode(0o750)).unwrap();
    fs::set_permissions(root.join("fixed"), Permissions::from_mode(0o444)).unwrap();
    let about =
        || fs::metadata(root.join("run.sh")).map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
    let before = about();
    fs.write_text("/run.sh", "new").await.unwrap();
    assert_eq!(about(), before);
    assert_eq!(
        fs.write_text("/fixed", "new").await.unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
    assert_eq!(
        (fs::read_dir(&root).unwrap().count(), fs.read_text("/fixed").await.unwrap()),
        (2, "old".into())
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn k3_a_write_keeps_an_acl() {
    let (fs, root, _temp) = disk(&[("f", "old")]);
    // The owner and user 1234 may read and write, the group may not, and the mask allows both.
    let entries = [
        (1_u32, 6_u32, u32::MAX),
        (2, 6, 1234),
        (4, 0, u32::MAX),
        (16, 6, u32::MAX),
        (32, 0, u32::MAX),
    ];
    let words = [2]
        .into_iter()
        .chain(entries.into_iter().flat_map(|(tag, rights, id)| [tag | rights << 16, id]));
    let (acl, name) =
        (words.flat_map(u32::to_le_bytes).collect::<Vec<_>>(), "system.posix_acl_access");
    rustix::fs::setxattr(root.join("f"), name, &acl, rustix::fs::XattrFlags::empty()).unwrap();
    fs.write_text("/f", "new").await.unwrap();
    let mut kept = vec![0; acl.len()];
    rustix::fs::getxattr(root.join("f"), name, &mut kept[..]).unwrap();
    assert_eq!(kept, acl);
}

#[tokio::test]
async fn k4_searches_skip_ignored_files_unless_asked() {
    let files = [
        (".gitignore", "\u{feff}target/\r\n*.log\r\n"),
        (".git/info/exclude", "local.txt"),
        ("local.txt", "x"),
        ("a.log", "x"),
        ("src/.gitignore", "!keep.log"),
        ("src/keep.log", "x"),
        ("target/debug/b.log", "x"),
    ];
    let (fs, _root, _temp) = disk(&files);
    let plain = fs.clone().gitignore(false);
    let not_ignored = ["/.gitignore", "/src/.gitignore", "/src/keep.log"];
    assert_eq!(globbed(&fs, "/", GlobOptions::new("*")).await, not_ignored);
    assert_eq!(globbed(&fs, "/target/debug", GlobOptions::new("*")).await, ["/target/debug/b.log"]);
    assert_eq!(globbed(&fs, "/", GlobOptions::new("target/**")).await, ["/target/debug/b.log"]);
    assert_eq!(globbed(&fs, "/", GlobOptions::new("a.log")).await, ["/a.log"]);
    assert_eq!(globbed(&fs, "/", GlobOptions::new("*").include_ignored(true)).await.len(), 7);
    assert_eq!(globbed(&plain, "/", GlobOptions::new("*")).await.len(), 7);
    assert_eq!(fs.grep(&p("/a.log"), GrepOptions::new("x")).await.unwrap().files.len(), 1);
}

#[tokio::test]
async fn a4_a_link_gives_no_access_that_its_target_lacks() {
    #[derive(Debug)]
    struct NoKeys;
    impl PathFilter for NoKeys {
        fn admits(&self, path: &VirtualPath) -> bool {
            !path.as_str().starts_with("/vault/key")
        }

        fn enters(&self, _: &VirtualPath) -> bool {
            true
        }
    }
    let (fs, root, _temp) = disk(&[("vault/key", "hush")]);
    symlink("vault/key", root.join("file")).unwrap();
    symlink("vault", root.join("dir")).unwrap();
    let context = || CallContext::new().filter(Filter::default().and(NoKeys));
    for path in ["/file", "/dir/key", "/dir/key2"].map(p) {
        assert_eq!(
            fs.read(&path, ReadOptions::new().context(context())).await.unwrap_err().kind(),
            ErrorKind::PermissionDenied
        );
        let written = fs.write(&path, "x", WriteOptions::new().context(context())).await;
        assert_eq!(written.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
    assert!(
        fs.grep(&p("/dir"), GrepOptions::new("hush").context(context()))
            .await
            .unwrap()
            .files
            .is_empty()
    );
    assert!(
        fs.ls(&p("/dir"), LsOptions::new().context(context())).await.unwrap().entries.is_empty()
    );
    assert_eq!(fs.ls(&p("/"), LsOptions::new().context(context())).await.unwrap().entries.len(), 2);
}

#[tokio::test]
async fn a_dropped_write_does_not_land_on_a_later_one() {
    let (disk, root, _temp) = disk(&[("f", "")]);
    for _ in 0..10 {
        let lock = fs::File::open(&root).unwrap();
        lock.lock().unwrap();
        let pause = std::time::Duration::from_millis(20);
        tokio::time::timeout(pause, disk.write_text("/f", "dropped")).await.unwrap_err();
        let unlock = async {
            tokio::time::sleep(pause).await;
            drop(lock);
        };
        tokio::join!(disk.write_text("/f", "acknowledged"), unlock).0.unwrap();
        tokio::time::sleep(pause).await;
        assert_eq!(fs::read(root.join("f")).unwrap(), b"acknowledged");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn k3_a_change_keeps_extended_attributes() {
    let (disk, root, _temp) = disk(&[("a", "one")]);
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(root.join("a"), "user.tag", b"red", flags).unwrap();
    disk.replace("/a", "one", "two").await.unwrap();
    disk.write_text("/a", "three").await.unwrap();
    let mut value = [0; 3];
    rustix::fs::getxattr(root.join("a"), "user.tag", &mut value).unwrap();
    assert_eq!(&value, b"red");
}

#[cfg(target_os = "linux")]
#[test]
fn k3_a_save_that_comes_during_an_edit_is_kept() {
    let text = "one\n".to_owned() + &"filler\n".repeat(2_000_000);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // A round counts only if the save came while the new file was still being written.
    for _ in 0..100 {
        let (disk, root, _temp) = disk(&[("a", &text)]);
        // The new file has no name until it is whole.
        let is_half_written = || {
            let mut open = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|it| it.path());
            open.any(|file| {
                file.read_link().is_ok_and(|it| it.starts_with(&root))
                    && file
                        .metadata()
                        .is_ok_and(|it| it.nlink() == 0 && it.len() < text.len() as u64)
            })
        };
        let was_in_time = std::thread::scope(|scope| {
            let edit = scope.spawn(|| runtime.block_on(disk.replace("/a", "one", "two")));
            while !is_half_written() && !edit.is_finished() {}
            let mut file = fs::File::options().append(true).open(root.join("a")).unwrap();
            std::io::Write::write_all(&mut file, b"saved\n").unwrap();
            let was_in_time = is_half_written();
            edit.join().unwrap().unwrap();
            was_in_time
        });
        if was_in_time {
            let now = fs::read_to_string(root.join("a")).unwrap();
            return assert!(now.starts_with("two\n") && now.ends_with("saved\n"));
        }
    }
    unreachable!("no save came during an edit");
}

#[tokio::test]
async fn p5_a_root_that_has_been_deleted_does_not_pass_for_an_empty_one() {
    let (fs, root, _temp) = disk(&[("d/a", "")]);
    fs::remove_dir_all(root).unwrap();
    for (path, may_block) in [("/", true), ("/d/a", true), ("/d/a", false)] {
        let (path, context) = (path.parse().unwrap(), CallContext::new().may_block(may_block));
        let found = fs.perform_on_nodes(&path, Action::Describe, context).await;
        assert_eq!(found.unwrap_err().kind(), ErrorKind::InvalidConfig, "{path}");
    }
}
