//! An agentfs backend on Redis 7 or later, or Redis Cluster.
//!
//! ```no_run
//! use agentfs_core::BackendExt;
//! use agentfs_redis::RedisStore;
//!
//! # async fn example() -> agentfs_core::Result<()> {
//! let store = RedisStore::connect("rediss://cache.example:6380").await?;
//! store.scope(["acme", "ann"])?.write_text("/notes.md", "Prefers tabs.\n").await?;
//! # Ok(()) }
//! ```
//!
//! Each change is one Lua script, and each script handles a bounded number of files. A namespace
//! is five keys in one cluster slot, so it lives on one node.
//!
//! Files are as durable as the server is. An acknowledged write survives a crash only with
//! `appendonly yes` and `appendfsync always`, and a failover only if it had reached the replica.
//! `maxmemory-policy` must not be an `allkeys-*` policy, which would evict files.

mod connection;
mod errors;
mod purge;
mod storage;
mod store;

pub use store::RedisStore;
