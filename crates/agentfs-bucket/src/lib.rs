//! Files as objects in a bucket. Use it through `agentfs-s3` or `agentfs-object-store`, which both
//! give a [`BucketStore`], so what one writes the other reads.
//!
//! ```
//! # use agentfs_core::BackendExt;
//! async fn remember(store: &agentfs_bucket::BucketStore) -> agentfs_core::Result<()> {
//!     // The object `<prefix>/acme,ann,/notes.md`, with exactly these bytes.
//!     store.scope(["acme", "ann"])?.write_text("/notes.md", "Prefers tabs.\n").await?;
//!     Ok(())
//! }
//! ```
//!
//! One file is one object and there is no index, so a bucket works as it is and other tools can
//! share it. The price is that a `grep` must fetch each file that it has not cached.

mod cache;
#[doc(hidden)]
pub mod driver;
mod stamp;
mod storage;
mod store;

pub use store::BucketStore;
