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
//! share it. The price is that a `grep` must list the files, and fetch each that it has not seen.

mod cache;
#[doc(hidden)]
mod interface;
mod landmarks;
mod purge;
mod saved;
mod signatures;
mod stamp;
mod storage;
mod store;

pub use store::BucketStore;

/// What `agentfs-s3` and `agentfs-object-store` build on. It may change in any release.
#[doc(hidden)]
pub mod driver {
    pub use crate::{interface::*, store::store};
}
