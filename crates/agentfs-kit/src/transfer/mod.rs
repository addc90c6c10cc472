//! Moving and copying, on any backend (rules V1 to V5).

mod checks;
mod prepared;

use agentfs_core::{Backend, Result, TransferOptions, Transferred, VirtualPath};

pub use checks::{check_apart, check_lasts, check_may_replace};
pub(crate) use prepared::Prepared;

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

/// Copies each entry, with its mode. A move reads each file back, and then deletes what was copied.
///
/// A [`Mover`](agentfs_core::Mover) can hand it what it cannot do itself, such as a move from one
/// mount to another.
pub async fn transfer_by_copying(
    backend: &dyn Backend,
    source: &VirtualPath,
    destination: &VirtualPath,
    options: TransferOptions,
) -> Result<Transferred> {
    let prepared = Prepared::new(backend, source, destination, &options).await?;
    prepared.check_not_the_same_files()?;
    let content = prepared.source.clone();
    prepared.carry_out(&content).await
}
