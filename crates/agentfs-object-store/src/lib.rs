//! An agentfs backend on any [`ObjectStore`]: Google Cloud Storage (feature `gcp`), Azure
//! (`azure`), S3 (`aws`) and others.
//!
//! ```
//! use std::sync::Arc;
//!
//! use agentfs_core::BackendExt;
//! use agentfs_object_store::object_store::memory::InMemory;
//!
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! let store = agentfs_object_store::open(Arc::new(InMemory::new()), "agents")?;
//! store.scope(["acme", "ann"])?.write_text("/notes.md", "Prefers tabs.\n").await?;
//! assert!(store.exists("/acme,ann,/notes.md").await?);
//! # Ok(()) }
//! ```
//!
//! The store must have conditional writes and object metadata. `LocalFileSystem` has neither: use
//! `agentfs-disk`.

mod driver;
#[cfg(feature = "gcp")]
mod gcs;

use std::sync::Arc;

use agentfs_core::Result;
use object_store::{ObjectStore, list::PaginatedListStore};

pub use agentfs_bucket::BucketStore;
#[cfg(feature = "gcp")]
pub use gcs::GcsConnector;
pub use object_store;

/// The objects under `prefix`, which may be empty. It makes no request.
///
/// Build `store` with `max_retries: 0`, since agentfs retries where that is safe. A write that the
/// client repeats by itself is recognised only while it is among the object's last 32. After that
/// it looks like a lost race, and an edit would be made twice.
pub fn open(store: Arc<dyn ObjectStore>, prefix: &str) -> Result<BucketStore> {
    agentfs_bucket::driver::store(driver::Objects { store, pages: None }, prefix)
}

/// As [`open`], for a store that lists in pages, as those of S3, Azure and Google do.
///
/// Prefer it: each page then has a timeout of its own, and a search that runs out of time gives
/// what it has. Through [`open`], a whole listing must fit in one timeout.
pub fn open_paged(
    store: impl ObjectStore + PaginatedListStore,
    prefix: &str,
) -> Result<BucketStore> {
    let store = Arc::new(store);
    agentfs_bucket::driver::store(
        driver::Objects { store: store.clone(), pages: Some(store) },
        prefix,
    )
}
