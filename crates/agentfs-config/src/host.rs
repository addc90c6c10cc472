//! Paths on this host.

use std::path::{Path, PathBuf};

use agentfs_core::Result;
use agentfs_kit::unblock;

use crate::error::invalid;

/// Our part of the user's data directory.
pub(crate) fn data_dir() -> Result<PathBuf> {
    let dir = dirs::data_dir()
        .ok_or_else(|| invalid("there is no data directory. Set HOME or XDG_DATA_HOME"))?;
    Ok(dir.join("agentfs"))
}

/// A path from a config file in `base`, or with none, from the command line or a program.
pub(crate) fn host_path(written: &Path, base: Option<&Path>) -> Result<PathBuf> {
    let path = expand_home(written)?;
    Ok(base.map_or_else(|| path.clone(), |dir| dir.join(&path).components().collect()))
}

/// Reads a leading `~` as the home directory. No shell does so after a scheme or in a config file,
/// and nobody wants a folder of that name.
pub(crate) fn expand_home(path: &Path) -> Result<PathBuf> {
    let Ok(rest) = path.strip_prefix("~") else { return Ok(path.to_owned()) };
    let home =
        dirs::home_dir().ok_or_else(|| invalid("~ cannot be expanded, since HOME is not set"))?;
    Ok(home.join(rest))
}

/// Whether `dir` is the home directory or above it. It blocks.
pub fn is_too_wide(dir: &Path) -> bool {
    let Ok(dir) = dir.canonicalize() else { return false };
    let home = dirs::home_dir().and_then(|home| home.canonicalize().ok());
    dir.parent().is_none() || home.is_some_and(|home| home.starts_with(dir))
}

/// Makes a directory that only this user may read, since it may come to hold copies of any of the
/// layout's files, secrets included.
pub(crate) async fn make_private_dir(dir: PathBuf) -> Result<()> {
    unblock(move || {
        agentfs_kit::private::create_dir(&dir).map_err(|error| {
            invalid(format!("{} cannot be made: {}", dir.display(), error.kind()))
                .with_source(error)
        })
    })
    .await
}

/// A SQLite database, and the files that it keeps beside the one that a link leads to.
pub(crate) async fn database_files(path: PathBuf) -> Result<Vec<PathBuf>> {
    unblock(move || {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let beside = |suffix: &str| [real.as_os_str(), suffix.as_ref()].join("".as_ref()).into();
        Ok(vec![path, beside("-wal"), beside("-shm"), beside("-journal")])
    })
    .await
}
