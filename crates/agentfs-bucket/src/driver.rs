//! What a client library must provide. This is not a stable interface: the two crates that
//! implement it depend on this one at an exact version.

use std::{fmt::Debug, sync::Arc, time::SystemTime};

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};

use crate::BucketStore;

/// The name of the one piece of metadata that we add to an object.
pub const STAMP: &str = "agentfs";

#[derive(Debug, Clone)]
pub struct Object {
    pub key: String,
    pub size: u64,
    pub etag: String,
    pub modified: SystemTime,
    /// What Google's conditional writes go by.
    pub generation: Option<String>,
    /// The value of [`STAMP`]. Listings do not give it.
    pub stamp: Option<String>,
}

#[derive(Debug)]
pub enum Fetched {
    Missing,
    Unchanged,
    Found(Object, Bytes),
}

#[derive(Debug, Clone, Copy)]
pub enum Condition<'a> {
    None,
    Absent,
    Is(&'a Object),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Any one object.
    First,
    /// The objects directly under the prefix, and the prefixes of the rest.
    Children,
    All,
}

#[derive(Debug, Default)]
pub struct Keys {
    pub objects: Vec<Object>,
    /// Each ends in `/`.
    pub prefixes: Vec<String>,
    pub next: Option<String>,
}

#[async_trait]
pub trait Driver: Debug + Send + Sync {
    async fn head(&self, key: &str) -> Result<Option<Object>>;

    /// Leaves out the bytes of an object of more than `max_bytes`.
    async fn get(&self, key: &str, max_bytes: u64, unless_etag: Option<&str>) -> Result<Fetched>;

    /// Gives the new ETag, or `None` if the condition did not hold.
    async fn put(
        &self,
        key: &str,
        bytes: Bytes,
        condition: Condition<'_>,
        stamp: &str,
    ) -> Result<Option<String>>;

    /// Gives the keys that could not be deleted.
    async fn delete(&self, keys: Vec<String>) -> Result<Vec<String>>;

    /// `prefix` is empty or ends in `/`.
    async fn list(&self, prefix: &str, depth: Depth, token: Option<String>) -> Result<Keys>;
}

pub fn store(driver: impl Driver + 'static, prefix: &str) -> Result<BucketStore> {
    BucketStore::new(Arc::new(driver), prefix)
}

pub fn unreachable() -> Error {
    Error::new(ErrorKind::Unavailable, "the object store cannot be reached. Try again")
}

pub fn lost() -> Error {
    let message = "the object store did not answer, so the change may or may not have been made";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

pub fn refused() -> Error {
    Error::new(
        ErrorKind::PermissionDenied,
        "the object store refused access: check the credentials",
    )
}

pub fn no_bucket() -> Error {
    Error::new(ErrorKind::InvalidConfig, "the bucket does not exist")
}
