//! The host's side of a transfer.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use agentfs_core::VirtualPath;
use anyhow::{Result, anyhow};

use crate::{progress::Progress, terminal};

/// One file to copy, in either direction.
pub(super) struct Item {
    pub(super) local: PathBuf,
    pub(super) path: VirtualPath,
    pub(super) size: u64,
}

/// What is in a local tree, and where each would go.
#[derive(Default)]
pub(super) struct Found {
    /// They are sorted by path.
    pub(super) items: Vec<Item>,
    /// Links and special files.
    pub(super) skipped: Vec<VirtualPath>,
}

pub(super) fn about(local: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}: {error}", local.display())
}

pub(super) fn find(local: &Path, path: &VirtualPath, progress: &Progress) -> Result<Found> {
    let metadata = fs::metadata(local).map_err(|error| about(local, error))?;
    let top = Item { local: local.to_owned(), path: path.clone(), size: metadata.len() };
    let mut found = Found::default();
    let mut dirs = Vec::new();
    if metadata.is_dir() {
        dirs.push(top);
    } else {
        found.items.push(top);
    }
    while let Some(dir) = dirs.pop() {
        let children = match fs::read_dir(&dir.local) {
            Ok(children) => children,
            Err(error) => {
                progress.failed(about(&dir.local, error));
                continue;
            }
        };
        for child in children {
            match look_at(child, &dir.path) {
                Ok((item, kind)) if kind.is_dir() => dirs.push(item),
                Ok((item, kind)) if kind.is_file() => found.items.push(item),
                Ok((Item { local, path, .. }, _)) => {
                    let local = local.display();
                    progress.note(format_args!("skipped {local}: a link or a special file"));
                    found.skipped.push(path);
                }
                Err(error) => progress.failed(about(&dir.local, error)),
            }
        }
    }
    found.items.sort_by(|a, b| a.path.cmp(&b.path));
    progress.expect(found.items.iter().map(|item| item.size).sum());
    Ok(found)
}

fn look_at(child: io::Result<fs::DirEntry>, dir: &VirtualPath) -> Result<(Item, fs::FileType)> {
    let child = child?;
    let local = child.path();
    let metadata = child.metadata()?;
    let name = child.file_name().into_string().map_err(|_| anyhow!("{local:?} is not UTF-8"))?;
    Ok((Item { local, path: dir.join(&name)?, size: metadata.len() }, metadata.file_type()))
}

pub(super) fn read(item: &Item, max_bytes: u64) -> Result<Vec<u8>> {
    if item.size > max_bytes {
        return Err(agentfs_core::Error::too_large(&item.path, item.size, max_bytes).into());
    }
    // A pipe has no size, and a file may be growing.
    terminal::read_at_most(fs::File::open(&item.local)?, max_bytes)
}

/// Replaces a file whole or not at all, and keeps its mode.
pub(super) fn write(local: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = fs::metadata(local).ok();
    // Such as /dev/stdout, which must not be replaced.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(local, bytes);
    }
    let local = std::path::absolute(local)?;
    let dir = local.parent().unwrap_or(&local);
    fs::create_dir_all(dir)?;
    let mut file =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(dir)?;
    if let Some(old) = old {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(bytes)?;
    file.persist(&local)?;
    Ok(())
}
