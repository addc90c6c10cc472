//! Keeping the tools away from agentfs's own files, where a mounted directory holds them.
//!
//! An agent that deleted the database would go on being told that its writes were stored. One that
//! could change the config or the audit would not be bound by them.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{Backend, Capabilities, Result, VirtualPath};
use agentfs_kit::unblock;
use agentfs_policy::{Mode, Operation, Permissions, Rule};

use crate::{glob::escape, host::data_dir};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Denies all access to the host paths `own`, to whatever is beneath them, and to the copies
/// that rotation makes of `log`.
pub(super) async fn put_under(
    backend: Arc<dyn Backend>,
    own: Vec<PathBuf>,
    log: Option<PathBuf>,
) -> Result<Arc<dyn Backend>> {
    let capabilities = backend.capabilities();
    let exposed = unblock(move || {
        let globs = |path: &PathBuf, end: &str| {
            let shown =
                spellings(path).into_iter().flat_map(|path| where_shown(&capabilities, &path));
            Vec::from_iter(shown.map(|path| escape(path.as_str()) + end))
        };
        let rotated = log.iter().flat_map(|file| globs(file, "{.,-}[0-9]*"));
        Ok(Vec::from_iter(own.iter().flat_map(|path| globs(path, "/**")).chain(rotated)))
    });
    let globs = exposed.await?;
    if globs.is_empty() {
        return Ok(backend);
    }
    let rule = Rule::new([Operation::Read, Operation::Write], globs, Mode::Deny)?;
    // The user has set no rule, so this one does not cost them their commands. It confines them.
    Ok(Arc::new(Permissions::new(backend, [rule]).keep_execute(true)))
}

/// Our part of the user's data directory, if there is one yet.
pub(super) async fn own_data(makes_private: bool) -> Result<Option<PathBuf>> {
    unblock(move || {
        let dir = data_dir().ok().filter(|dir| dir.exists());
        // It may have been made under the umask alone.
        if makes_private && let Some(dir) = &dir {
            let _ = std::fs::set_permissions(dir, PermissionsExt::from_mode(0o700));
        }
        Ok(dir)
    })
    .await
}

/// The path with no links in it, and each link on the way there, since replacing one of those would
/// replace the file. The file need not exist yet.
fn spellings(path: &Path) -> Vec<PathBuf> {
    let mut spellings = Vec::new();
    if let Ok(path) = std::path::absolute(path) {
        let end = follow(PathBuf::new(), &path, &mut spellings);
        spellings.push(end);
    }
    spellings
}

/// Walks `path` from the directory `at` as the kernel would, and notes the links that it meets.
fn follow(mut at: PathBuf, path: &Path, links: &mut Vec<PathBuf>) -> PathBuf {
    for step in path.components() {
        if step == Component::ParentDir {
            at.pop();
            continue;
        }
        at.push(step);
        if links.len() < MAX_LINKS
            && let Ok(target) = at.read_link()
        {
            links.push(at.clone());
            at.pop();
            at = follow(at, &target, links);
        }
    }
    at
}

/// The paths at which the tools would find a host path.
fn where_shown(capabilities: &Capabilities, host_path: &Path) -> Vec<VirtualPath> {
    let shown = capabilities.mounts().iter().filter_map(|mount| {
        let mut path = mount.path.clone();
        for name in host_path.strip_prefix(mount.host_dir.as_ref()?).ok()? {
            let child = path.join(&VirtualPath::escape_os(name)).ok();
            // No tool can name it, but deleting a directory above it would still delete it.
            let Some(child) = child else {
                tracing::warn!("{path} is closed to the tools, since it holds {host_path:?}");
                break;
            };
            path = child;
        }
        // Another mount may cover it up.
        (capabilities.mount_of(&path) == Some(mount)).then_some(path)
    });
    shown.collect()
}
