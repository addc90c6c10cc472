//! What a client library must provide. This is not a stable interface: the two crates that
//! implement it depend on this one at an exact version.

use std::{
    any::Any,
    fmt::Debug,
    sync::Arc,
    time::{Duration, SystemTime},
};

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};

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
    /// What else `head` learned, in the driver's own form, for `put` to carry over.
    pub attributes: Option<Arc<dyn Any + Send + Sync>>,
    /// The size of the metadata other than [`STAMP`].
    pub metadata_bytes: usize,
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

#[derive(Debug, Clone, Copy)]
pub enum Copied {
    Done,
    /// The key is taken, or the source has changed or gone.
    Refused,
    /// The store cannot make such a copy.
    Unsupported,
}

/// A request for one page of keys.
#[derive(Debug, Clone, Default)]
pub struct List {
    /// Empty, or ends in `/`.
    pub prefix: String,
    /// Only the objects directly under the prefix, and the prefixes of the rest.
    pub only_children: bool,
    /// About how many keys are wanted, if fewer than a full page.
    pub max_keys: Option<usize>,
    /// Keys up to this one may be left out. It is set only for a [sorted](Driver::is_sorted) store.
    pub after: Option<String>,
    pub token: Option<String>,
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

    /// Gives the new ETag, or `None` if the condition did not hold. The new object keeps the
    /// attributes of `old`, which came from `head`.
    async fn put(
        &self,
        key: &str,
        bytes: Bytes,
        condition: Condition<'_>,
        old: Option<&Object>,
        stamp: &str,
    ) -> Result<Option<String>>;

    /// Copies `from`, which came from `head`, with its attributes. Unless `overwrite` is set, it
    /// refuses a key that is taken.
    async fn copy(&self, from: &Object, to: &str, overwrite: bool) -> Result<Copied>;

    /// Gives the keys that could not be deleted.
    async fn delete(&self, keys: Vec<String>) -> Result<Vec<String>>;

    /// A page may be empty and still have a `next`.
    async fn list(&self, list: &List) -> Result<Keys>;

    /// The most keys that the store deletes in one request.
    fn delete_batch(&self) -> usize;

    /// Whether pages come in the byte order of their keys.
    fn is_sorted(&self) -> bool;

    /// The way to objects' old versions, if the client library has one.
    fn versioning(&self) -> Option<&dyn Versioning>;
}

/// One version of an object, or the marker that a delete has put in its place.
#[derive(Debug, Clone)]
pub struct ObjectVersion {
    pub key: String,
    pub id: String,
    pub is_marker: bool,
    pub is_latest: bool,
}

/// Where the next page of versions starts: after this key, or after this version of it.
pub type VersionCursor = (String, Option<String>);

#[derive(Debug, Default)]
pub struct Versions {
    pub versions: Vec<ObjectVersion>,
    /// Each ends in `/`.
    pub prefixes: Vec<String>,
    pub next: Option<VersionCursor>,
}

#[async_trait]
pub trait Versioning: Send + Sync {
    /// One page of the versions whose keys start with `prefix`. A store that has no such thing as
    /// versions gives none.
    async fn list_versions(
        &self,
        prefix: &str,
        only_children: bool,
        after: Option<&VersionCursor>,
    ) -> Result<Versions>;

    /// Deletes up to [`Driver::delete_batch`] versions for good. Gives the key of each that is left.
    async fn delete_versions(&self, versions: &[ObjectVersion]) -> Result<Vec<String>>;
}

pub fn unreachable() -> Error {
    Error::new(ErrorKind::Unavailable, "the object store cannot be reached. Try again")
}

pub fn throttled(retry_after: Duration) -> Error {
    Error::busy("the object store is throttling requests. Try again", retry_after)
}

pub fn lacks_feature() -> Error {
    let message = "the object store lacks conditional writes or metadata, so nothing was changed";
    Error::new(ErrorKind::Unsupported, message)
}

pub fn lost() -> Error {
    let message = "the object store did not answer, so the change may or may not have been made";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// For the failure of a read that comes before a change. Even if its reply was lost, the change
/// itself has not been sent, so the outcome is not in doubt.
pub fn nothing_sent(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => unreachable().with_source(error),
        _ => error,
    }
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
