//! What a sandbox is told to hide is hidden from its commands and its tools.

#![cfg(target_os = "linux")]

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use agentfs_core::{BackendExt, ErrorKind, ExecuteOptions, Executor, Result, VirtualPath};
use agentfs_disk::Disk;
use agentfs_exec::Sandbox;
use tempfile::TempDir;

#[tokio::test]
async fn a_file_whose_name_is_not_utf8_is_hidden_too() -> Result<()> {
    let (workspace, shown) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let token = shown.path().join(OsStr::from_bytes(b"caf\xe9"));
    fs::write(&token, "token\n").unwrap();
    fs::write(shown.path().join("plain"), "plain\n").unwrap();
    let builder = Sandbox::builder(Disk::open(&workspace)?).read_only(shown.path(), "/opt/data");
    let sandbox = builder.hide(token).start().await?;

    assert_eq!(sandbox.execute("cat /opt/data/*", ExecuteOptions::new()).await?.output, "plain\n");
    let read = sandbox.read_text(&VirtualPath::escape(b"/opt/data/caf\xe9")).await;
    assert_eq!(read.unwrap_err().kind(), ErrorKind::PermissionDenied);
    Ok(())
}
