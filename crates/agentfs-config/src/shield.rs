//! Keeping the tools away from agentfs's own files, where a mounted directory holds them.
//!
//! An agent that deleted the database would go on being told that its writes were stored. One that
//! could change the config or the audit would not be bound by them.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use agentfs_core::{Backend, Capabilities, Result, VirtualPath};
use agentfs_kit::unblock;
use agentfs_policy::{Mode, Operation, Permissions, Rule};

/// Denies all access to the host paths `own`, and to whatever is beneath them.
pub(crate) async fn shield(
    backend: Arc<dyn Backend>,
    own: Vec<PathBuf>,
) -> Result<Arc<dyn Backend>> {
    let capabilities = backend.capabilities();
    let exposed = unblock(move || {
        let spellings = own.iter().flat_map(|path| spellings(path));
        Ok(Vec::from_iter(spellings.flat_map(|path| where_shown(&capabilities, &path))))
    });
    let globs: Vec<_> = exposed.await?.iter().map(|path| format!("{}/**", escape(path))).collect();
    if globs.is_empty() {
        return Ok(backend);
    }
    let rule = Rule::new([Operation::Read, Operation::Write], globs, Mode::Deny)?;
    // The user has set no rule, so this one does not cost them their commands.
    Ok(Arc::new(Permissions::new(backend, [rule]).keep_execute(true)))
}

/// The path with no links in it, and each link on the way there, since replacing one of those would
/// replace the file. The file need not exist yet.
fn spellings(path: &Path) -> Vec<PathBuf> {
    let Ok(path) = std::path::absolute(path) else { return Vec::new() };
    let unfollowed =
        |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let links = path.ancestors().filter(|step| step.is_symlink()).filter_map(unfollowed);
    links.chain(path.canonicalize().ok().or_else(|| unfollowed(&path))).collect()
}

/// The paths at which the tools would find a host path.
fn where_shown(capabilities: &Capabilities, host_path: &Path) -> Vec<VirtualPath> {
    let shown = capabilities.mounts().iter().filter_map(|mount| {
        let relative = host_path.strip_prefix(mount.host_dir.as_ref()?).ok()?;
        let path = mount.path.join(relative.to_str()?).ok()?;
        // Another mount may cover it up.
        (capabilities.mount_of(&path) == Some(mount)).then_some(path)
    });
    shown.collect()
}

/// The glob that matches just this path.
fn escape(path: &VirtualPath) -> String {
    let mut glob = String::new();
    for c in path.as_str().chars() {
        if "*?[]{},".contains(c) {
            glob.push('\\');
        }
        glob.push(c);
    }
    glob
}
