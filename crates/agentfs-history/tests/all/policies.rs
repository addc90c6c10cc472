//! An undo and an apply under a hook.

use std::{
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use agentfs_core::{
    Backend, BackendExt, Result, Upload, UploadOptions, VirtualPath, Written, async_trait,
};
use agentfs_history::{Access, Draft, History, Progress, Steps, UndoOptions};
use agentfs_kit::{Change, Layer, Layered};
use agentfs_policy::{Hooked, WriteHook};
use agentfs_state::State;

use crate::{Dir, p};

#[derive(Debug)]
struct NoPasswords;

#[async_trait]
impl WriteHook for NoPasswords {
    async fn check(&self, _: &VirtualPath, bytes: &[u8]) -> Result<(), String> {
        if bytes.starts_with(b"password") { Err("it has a password".into()) } else { Ok(()) }
    }
}

fn hooked() -> Access {
    Access::default().through(|files| Arc::new(Hooked::new(files, NoPasswords)))
}

#[tokio::test]
async fn v11_an_undo_leaves_what_a_hook_refuses() {
    let dir = Dir::with("mkdir d; echo password > d/a; echo plain > d/b");
    let fs = History::builder(dir.fs.clone(), State::new()).access(hooked()).build();
    fs.remove("/d").await.unwrap();
    let report = fs.undo(&Steps::Last, UndoOptions::new()).await.unwrap();
    let [left] = &report.left_alone[..] else { panic!("{report:?}") };
    assert_eq!((&left.path, &left.reason[..]), (&p("/d/a"), "was not written: it has a password"));
    assert_eq!(dir.run("ls d"), "b\n");
}

#[tokio::test]
async fn v11_an_apply_that_a_hook_refuses_changes_nothing() {
    let dir = Dir::new();
    let draft = Draft::builder(dir.fs.clone(), State::new()).access(hooked()).open().await.unwrap();
    draft.write_text("/a", "plain").await.unwrap();
    draft.write_text("/b", "password").await.unwrap();
    assert!(!draft.apply(Progress::default()).await.unwrap().is_complete);
    assert_eq!(dir.run("ls"), "");

    draft.write_text("/b", "mended").await.unwrap();
    assert!(draft.apply(Progress::default()).await.unwrap().is_complete);
    assert_eq!(dir.run("cat a b"), "plainmended");
}

/// Notes each file's mode as soon as it has been uploaded.
#[derive(Debug)]
struct Watcher {
    inner: Arc<dyn Backend>,
    root: PathBuf,
    modes: Arc<Mutex<Vec<u32>>>,
}

#[async_trait]
impl Layer for Watcher {
    fn inner(&self) -> &dyn Backend {
        &*self.inner
    }

    fn allow_change(&self, _: &VirtualPath, _: Change) -> Result<()> {
        Ok(())
    }

    fn allow_read(&self, _: &VirtualPath) -> Result<()> {
        Ok(())
    }

    async fn upload(
        self: &Arc<Self>,
        files: Vec<Upload>,
        options: UploadOptions,
    ) -> Vec<Result<Written>> {
        let paths = Vec::from_iter(files.iter().map(|file| self.root.join(file.path.name())));
        let answers = self.inner.upload(files, options).await;
        let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
        self.modes.lock().unwrap().extend(paths.iter().map(mode));
        answers
    }
}

#[tokio::test]
async fn v11_a_private_file_comes_back_under_a_hook_without_ever_being_readable() {
    let dir = Dir::with("umask 077; echo secret | tee deleted > replaced");
    let (root, modes) = (dir.path().to_owned(), Arc::<Mutex<Vec<u32>>>::default());
    let noted = modes.clone();
    let access = Access::default().through(move |inner| {
        let watcher = Watcher { inner, root: root.clone(), modes: noted.clone() };
        Arc::new(Hooked::new(Layered::new(watcher), NoPasswords))
    });
    let fs = History::builder(dir.fs.clone(), State::new()).access(access).build();
    let before = dir.picture();
    fs.remove("/deleted").await.unwrap();
    fs.remove("/replaced").await.unwrap();
    fs.write_text("/replaced", "public").await.unwrap();

    assert!(fs.undo(&Steps::Since(0), UndoOptions::new()).await.unwrap().is_complete);
    assert_eq!(*modes.lock().unwrap(), [0o600, 0o600]);
    assert_eq!(dir.picture(), before);
}
