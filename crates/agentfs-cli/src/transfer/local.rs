//! The host's side of a transfer.

use std::{fs, io, path::Path, sync::Arc};

use agentfs_changes::Tree;
use agentfs_core::{Backend, CallContext, VirtualPath};
use agentfs_disk::Disk;
use anyhow::{Result, anyhow};

pub(super) fn about(local: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}: {error}", local.display())
}

/// Whether it is a pipe or a device, such as /dev/stdout, which is read or written where it is.
pub(super) fn is_stream(local: &Path) -> bool {
    fs::metadata(local).is_ok_and(|it| !it.is_file() && !it.is_dir())
}

/// The directory that holds `local` as a tree, and the path in it. A link is followed only if it is
/// `local` itself, or on the way there.
pub(super) fn open(local: &Path, must_exist: bool) -> Result<(Tree<'static>, VirtualPath)> {
    let locate = || -> io::Result<_> {
        match local.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !must_exist => {
                let absolute = std::path::absolute(local)?;
                absolute.parent().map(fs::create_dir_all).transpose()?;
                Ok(absolute)
            }
            found => found,
        }
    };
    let real = locate().map_err(|error| about(local, error))?;
    let (dir, name) = match (real.parent(), real.file_name()) {
        (Some(dir), Some(name)) if !real.is_dir() => (dir, name),
        _ => (real.as_path(), Default::default()),
    };
    let disk: Arc<dyn Backend> = Arc::new(Disk::open(dir)?.sync(false));
    let path = VirtualPath::root().join(&VirtualPath::escape_os(name))?;
    Ok((Tree::unfiltered(&disk, &CallContext::new()), path))
}

/// Whether the host's `dir` is strictly inside `path`, where a mirror would delete it.
pub(super) fn is_inside(dir: &Path, fs: &dyn Backend, path: &VirtualPath) -> bool {
    let capabilities = fs.capabilities();
    let on_host = capabilities.mount_of(path).and_then(|mount| {
        let relative = VirtualPath::unescape_os(path.relative_to(&mount.path)?);
        mount.host_dir.as_ref()?.join(relative).canonicalize().ok()
    });
    on_host
        .zip(dir.canonicalize().ok())
        .is_some_and(|(top, dir)| dir.starts_with(&top) && dir != top)
}
