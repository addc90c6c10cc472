//! The refusals that every way of moving and copying shares.

use agentfs_core::{Backend, Error, ErrorKind, Result, VirtualPath};

/// Fails if one path of a move or a copy is the other, or is inside it (rule V1).
pub fn check_apart(source: &VirtualPath, destination: &VirtualPath) -> Result<()> {
    let why = match (destination.starts_with(source), source.starts_with(destination)) {
        (false, false) => return Ok(()),
        (true, true) => "is both the source and the destination",
        (true, false) => "is inside the source. Nothing can be moved or copied into itself",
        (false, true) => "holds the source. Give the whole new path, with its name",
    };
    Err(Error::new(ErrorKind::InvalidInput, why).at(destination))
}

/// Fails for a move that would leave lasting files only in scratch space (rule V6).
///
/// It is for moves that a model or a person asks for, where that is most likely a mistake.
pub fn check_lasts(
    backend: &dyn Backend,
    source: &VirtualPath,
    destination: &VirtualPath,
) -> Result<()> {
    let capabilities = backend.capabilities();
    let is_scratch = |path| capabilities.mount_of(path).is_some_and(|mount| mount.is_scratch);
    let mut beneath = capabilities.mounts().iter().filter(|it| it.path.starts_with(destination));
    let may_be_lost = is_scratch(destination) || beneath.any(|mount| mount.is_scratch);
    if may_be_lost && !is_scratch(source) {
        let message = "is or holds scratch space, where what is moved would soon be lost. Give a path that \
                       lasts, or copy it and then delete it";
        return Err(Error::new(ErrorKind::InvalidInput, message).at(destination));
    }
    Ok(())
}

/// Fails unless a file or a directory may go to `path`, where something already is (rule V2).
pub fn check_may_replace(
    path: &VirtualPath,
    source_is_dir: bool,
    found_is_dir: bool,
    overwrite: bool,
) -> Result<()> {
    if !overwrite {
        return Err(Error::new(ErrorKind::AlreadyExists, "already exists").at(path));
    }
    match (source_is_dir, found_is_dir) {
        (false, true) => Err(Error::is_a_directory(path)),
        (true, false) => Err(Error::not_a_directory(path)),
        _ => Ok(()),
    }
}
