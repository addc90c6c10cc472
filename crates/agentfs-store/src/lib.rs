//! agentfs backends on SQL databases: `SqliteStore` (feature `sqlite`, the default) and
//! `PostgresStore` (feature `postgres`).
//!
//! One store holds any number of namespaces. A handle on one is cheap, and cannot name another.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # #[tokio::main] async fn main() -> agentfs_core::Result<()> {
//! use agentfs_core::BackendExt;
//! use agentfs_store::SqliteStore;
//!
//! # let dir = tempfile::tempdir().unwrap();
//! let store = SqliteStore::open(dir.path().join("agent.db")).await?;
//! store.scope(["acme", "ann"])?.write_text("/notes.md", "Prefers tabs.\n").await?;
//! assert!(!store.scope(["acme", "bob"])?.exists("/notes.md").await?);
//! # Ok(()) }
//! # #[cfg(not(feature = "sqlite"))] fn main() {}
//! ```
//!
//! Content has a table to itself, so `ls`, `stat` and `glob` never touch it, and `grep` fetches
//! only the files whose signatures the database has passed. A large namespace gains an index in the
//! background, after which a search no longer looks at every file.

#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod index;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod migration;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod rows;
#[cfg(feature = "sqlite")]
mod sqlite;

#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;
