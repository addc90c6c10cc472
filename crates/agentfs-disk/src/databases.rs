//! Keeping a database's files from being replaced or removed under a program that has them open
//! (rule F7).

use std::{ffi::OsStr, os::fd::AsFd};

use agentfs_core::{Result, VirtualPath};
use agentfs_kit::{database, has_writers};

use crate::dir;

/// Fails if `name` is a database, or a sidecar of one, and is open for writing.
pub(crate) fn check_not_in_use(dir: impl AsFd, name: &OsStr, path: &VirtualPath) -> Result<()> {
    let open = |name: &OsStr| {
        let stat = dir::stat(&dir, name).ok()??;
        // Opening a device may itself do something.
        dir::kind(&stat).is_file().then(|| dir::open_file(&dir, name).ok())?
    };
    let Some(file) = open(name) else { return Ok(()) };
    let is_sidecar = || {
        let main = name.to_str().and_then(database::beside).and_then(|it| open(it.as_ref()));
        main.is_some_and(|main| database::is_database(&main))
    };
    if (database::is_database(&file) || is_sidecar()) && has_writers(&file) == Some(true) {
        return Err(database::in_use(path));
    }
    Ok(())
}
