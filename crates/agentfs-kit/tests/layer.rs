//! A layer is asked about every way in, though its author names none.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

use std::sync::Arc;

use agentfs_core::*;
use agentfs_disk::Disk;
use agentfs_kit::{Change, Layer, Layered, transfer};
use agentfs_state::State;
use tempfile::TempDir;

/// Keeps a file named `fixed` from change, and one named `hidden` from sight.
#[derive(Debug)]
struct ByName(Arc<dyn Backend>);

fn refuse_name(path: &VirtualPath, name: &'static str) -> Result<()> {
    if path.name() == name { Err(Error::new(ErrorKind::PermissionDenied, name)) } else { Ok(()) }
}

impl Layer for ByName {
    fn inner(&self) -> &dyn Backend {
        &self.0
    }

    fn allow_change(&self, path: &VirtualPath, _: Change) -> Result<()> {
        refuse_name(path, "fixed")
    }

    fn allow_read(&self, path: &VirtualPath) -> Result<()> {
        refuse_name(path, "hidden")
    }
}

fn p(path: &str) -> VirtualPath {
    path.parse().unwrap()
}

/// The layer over a disk and over a store, each with the backend beneath.
async fn layers(dir: &TempDir) -> [(Layered<ByName>, Arc<dyn Backend>); 2] {
    let inners: [Arc<dyn Backend>; 2] =
        [Arc::new(Disk::open(dir).unwrap()), Arc::new(State::new())];
    for inner in &inners {
        for path in ["/a/fixed", "/a/plain", "/b/hidden", "/b/plain"] {
            inner.write_text(path, "old\n").await.unwrap();
        }
    }
    inners.map(|inner| (Layered::new(ByName(inner.clone())), inner))
}

#[track_caller]
fn denied<T: std::fmt::Debug>(answer: Result<T>) -> String {
    let error = answer.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
    error.to_string()
}

#[tokio::test]
async fn no_call_changes_a_file_that_the_hook_keeps() -> Result<()> {
    for (fs, inner) in layers(&TempDir::new().unwrap()).await {
        let (moving, copying) = (TransferOptions::moving, TransferOptions::copying);
        assert_eq!(denied(fs.write_text("/a/fixed", "new").await), "/a/fixed: fixed");
        denied(fs.append_text("/a/fixed", "new").await);
        denied(fs.replace("/a/fixed", "old", "new").await);
        denied(fs.write_bytes("/a/fixed", "new").await);
        denied(fs.remove("/a/fixed").await);
        denied(fs.remove("/a").await);
        denied(transfer(&fs, &p("/a"), &p("/c"), moving()).await);
        denied(transfer(&fs, &p("/a"), &p("/c"), copying()).await);
        denied(transfer(&fs, &p("/a/plain"), &p("/a/fixed"), copying().overwrite(true)).await);
        assert_eq!(inner.read_text("/a/fixed").await?, "old\n");
        assert!(inner.exists("/a/plain").await? && !inner.exists("/c").await?);
    }
    Ok(())
}

#[tokio::test]
async fn no_call_shows_a_file_that_the_hook_hides() -> Result<()> {
    for (fs, _) in layers(&TempDir::new().unwrap()).await {
        assert_eq!(denied(fs.read_text("/b/hidden").await), "/b/hidden: hidden");
        denied(fs.read_bytes("/b/hidden").await);
        denied(fs.replace("/b/hidden", "old", "new").await);
        denied(transfer(&fs, &p("/b/hidden"), &p("/shown"), TransferOptions::copying()).await);
        denied(transfer(&fs, &p("/b"), &p("/c"), TransferOptions::moving()).await);
        assert!(fs.list("/b").await?.iter().map(ToString::to_string).eq(["/b/plain"]));
        assert_eq!((fs.find("**/*").await?.len(), fs.search("old").await?.files.len()), (3, 3));
    }
    Ok(())
}

#[tokio::test]
async fn a_link_and_a_system_call_are_no_way_round() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let [(fs, inner), _] = layers(&dir).await;
    let act = async |path, action| fs.perform_on_nodes(&p(path), action, CallContext::new()).await;
    act("/to-fixed", Action::MakeLink("a/fixed".into())).await?;
    act("/to-hidden", Action::MakeLink("b/hidden".into())).await?;
    denied(fs.write_text("/to-fixed", "new").await);
    denied(fs.read_text("/to-hidden").await);
    denied(act("/a/fixed", Action::Open(Opening::default().write(true))).await);
    denied(act("/a/fixed", Action::Remove).await);
    denied(act("/b/hidden", Action::Open(Opening::default().read(true))).await);
    denied(act("/second", Action::HardLink(p("/a/fixed"))).await);
    denied(act("/second", Action::HardLink(p("/b/hidden"))).await);
    assert_eq!(inner.read_text("/a/fixed").await?, "old\n");
    assert!(inner.may_bypass(&p("/")) && !fs.may_bypass(&p("/")));
    Ok(())
}

#[tokio::test]
async fn a_batch_and_a_check_are_refused_only_where_the_hook_refuses() -> Result<()> {
    for (fs, inner) in layers(&TempDir::new().unwrap()).await {
        let paths = ["/a/first", "/a/fixed", "/a/last"].map(p);
        let changes = paths.clone().map(|path| Proposal { path, change: Proposed::Remove });
        let refusals = fs.check(&changes, CallContext::new()).await;
        assert!(refusals.iter().map(ToString::to_string).eq(["/a/fixed: fixed"]));

        let files = paths.map(|path| Upload::new(path, "new")).to_vec();
        let answers = fs.upload(files, UploadOptions::new()).await;
        assert!(answers.iter().map(Result::is_ok).eq([true, false, true]));
        assert_eq!(inner.read_text("/a/last").await?, "new");
    }
    Ok(())
}

#[tokio::test]
async fn what_a_layer_allows_behaves_as_it_did() {
    let fresh = || async { Layered::new(ByName(Arc::new(State::new()))) };
    assert_eq!(agentfs_conformance::Suite::new("layer", fresh).failures().await, [""; 0]);
}
