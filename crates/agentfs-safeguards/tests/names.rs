//! The safeguards know a place on the host whatever bytes its name has.

#![cfg(target_os = "linux")]

use std::fs;

use agentfs_core::{BackendExt, ErrorKind, Result, VirtualPath};
use agentfs_disk::Disk;
use agentfs_safeguards::Safeguards;
use tempfile::TempDir;

#[tokio::test]
async fn a9_a_directory_of_hooks_whose_name_is_not_utf8_is_kept() -> Result<()> {
    let project = TempDir::new().unwrap();
    fs::create_dir(project.path().join(".git")).unwrap();
    fs::write(project.path().join(".git/config"), b"[core]\n\thooksPath = caf\xe9\n").unwrap();
    let files = Safeguards::builder(Disk::open(&project)?).build();

    let hook = VirtualPath::escape(b"/caf\xe9/pre-commit");
    assert_eq!(files.write_text(&hook, "x").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    files.write_text(&VirtualPath::escape(b"/caf\xe8/pre-commit"), "x").await?;
    Ok(())
}
