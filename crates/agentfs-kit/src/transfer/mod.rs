//! Moving and copying, on any backend (rules V1 to V5).

pub(crate) mod carry;
pub(crate) mod plan;

use agentfs_core::{Backend, Error, ErrorKind, Result, TransferOptions, Transferred, VirtualPath};

use carry::ThroughClient;
pub use carry::delete_empty_dirs;
use plan::Plan;

/// Moves or copies a file or a tree: by the backend's own [`Mover`](agentfs_core::Mover) if it has
/// one, and otherwise [by copying](transfer_by_copying).
///
/// ```
/// use agentfs_core::{Backend, Result, TransferOptions};
///
/// async fn rename(fs: &dyn Backend) -> Result<u64> {
///     let (old, new) = ("/src/util".parse()?, "/src/helpers".parse()?);
///     Ok(agentfs_kit::transfer(fs, &old, &new, TransferOptions::moving()).await?.files)
/// }
/// ```
pub async fn transfer(
    backend: &dyn Backend,
    source: &VirtualPath,
    destination: &VirtualPath,
    options: TransferOptions,
) -> Result<Transferred> {
    match backend.mover() {
        Some(mover) => mover.transfer(source, destination, options).await,
        None => Box::pin(transfer_by_copying(backend, source, destination, options)).await,
    }
}

/// Downloads each file, uploads it and reads it back. A move then deletes what was copied.
///
/// A [`Mover`](agentfs_core::Mover) can hand it what it cannot do itself, such as a move from one
/// mount to another.
pub async fn transfer_by_copying(
    backend: &dyn Backend,
    source: &VirtualPath,
    destination: &VirtualPath,
    options: TransferOptions,
) -> Result<Transferred> {
    let plan = Plan::new(backend, source, destination, &options).await?;
    plan.check_not_the_same_files()?;
    plan.carry_out(&ThroughClient).await
}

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
/// It is for a caller that acts on a model's word or a person's, where that is a slip.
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
    match (source_is_dir, found_is_dir) {
        _ if !overwrite => Err(Error::new(ErrorKind::AlreadyExists, "already exists").at(path)),
        (false, true) => Err(Error::is_a_directory(path)),
        (true, false) => Err(Error::not_a_directory(path)),
        _ => Ok(()),
    }
}
