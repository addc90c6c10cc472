use std::{fmt, sync::Arc};

use agentfs_bucket::driver::{self, Condition, Depth, Driver, Fetched, Keys, Object, STAMP};
use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{
    Attribute, Attributes, Error as StoreError, GetOptions, GetResult, ObjectMeta, ObjectStore,
    PutMode, PutOptions, UpdateVersion, path::Path,
};

const CONCURRENCY: usize = 16;

pub(crate) struct Objects(pub(crate) Arc<dyn ObjectStore>);

// A store's own `Debug` may show its credentials.
impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// `Path::from` would percent-encode the key.
fn location(key: &str) -> Result<Path> {
    Path::parse(key).map_err(|error| convert(error.into()))
}

fn object(meta: ObjectMeta) -> Object {
    Object {
        key: meta.location.into(),
        size: meta.size,
        etag: meta.e_tag.unwrap_or_default(),
        modified: meta.last_modified.into(),
        generation: meta.version,
        stamp: None,
    }
}

fn stamped(found: &GetResult) -> Object {
    let stamp = found.attributes.get(&Attribute::Metadata(STAMP.into()));
    Object { stamp: stamp.map(|stamp| stamp.to_string()), ..object(found.meta.clone()) }
}

impl Objects {
    /// `object_store` lists the directory marker `a/` as an empty object `a`. Only asking for that
    /// object tells the two apart.
    async fn listed(&self, meta: ObjectMeta) -> Result<Object> {
        let mut object = object(meta);
        if object.size == 0 && self.head(&object.key).await?.is_none() {
            object.key.push('/');
        }
        Ok(object)
    }
}

#[async_trait]
impl Driver for Objects {
    async fn head(&self, key: &str) -> Result<Option<Object>> {
        match self
            .0
            .get_opts(&location(key)?, GetOptions { head: true, ..GetOptions::default() })
            .await
        {
            Ok(found) => Ok(Some(stamped(&found))),
            Err(StoreError::NotFound { .. }) => Ok(None),
            Err(error) => Err(convert(error)),
        }
    }

    async fn get(&self, key: &str, max_bytes: u64, unless_etag: Option<&str>) -> Result<Fetched> {
        let options =
            GetOptions { if_none_match: unless_etag.map(str::to_owned), ..GetOptions::default() };
        let found = match self.0.get_opts(&location(key)?, options).await {
            Err(StoreError::NotFound { .. }) => return Ok(Fetched::Missing),
            Err(StoreError::NotModified { .. }) => return Ok(Fetched::Unchanged),
            found => found.map_err(convert)?,
        };
        let object = stamped(&found);
        let bytes = if object.size > max_bytes {
            Bytes::new()
        } else {
            found.bytes().await.map_err(convert)?
        };
        Ok(Fetched::Found(object, bytes))
    }

    async fn put(
        &self,
        key: &str,
        bytes: Bytes,
        condition: Condition<'_>,
        stamp: &str,
    ) -> Result<Option<String>> {
        let mode = match condition {
            Condition::None => PutMode::Overwrite,
            Condition::Absent => PutMode::Create,
            Condition::Is(old) => PutMode::Update(UpdateVersion {
                e_tag: Some(old.etag.clone()),
                version: old.generation.clone(),
            }),
        };
        let attributes =
            Attributes::from_iter([(Attribute::Metadata(STAMP.into()), stamp.to_owned())]);
        let options = PutOptions { mode, attributes, ..PutOptions::default() };
        match self.0.put_opts(&location(key)?, bytes.into(), options).await {
            Ok(stored) => Ok(Some(stored.e_tag.unwrap_or_default())),
            Err(StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) => Ok(None),
            Err(error) => Err(convert(error)),
        }
    }

    async fn delete(&self, mut keys: Vec<String>) -> Result<Vec<String>> {
        // `object_store` cannot name a marker.
        keys.retain(|key| !key.ends_with('/'));
        let locations: Vec<_> = keys.iter().map(|key| Ok(Path::parse(key)?)).collect();
        let mut answers = self.0.delete_stream(stream::iter(locations).boxed());
        let (mut deleted, mut failure) = (std::collections::HashSet::<String>::new(), None);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(location) => drop(deleted.insert(location.into())),
                Err(StoreError::NotFound { path, .. }) => drop(deleted.insert(path)),
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            None => keys.clear(),
            Some(error) if deleted.is_empty() => return Err(convert(error)),
            Some(_) => keys.retain(|key| !deleted.contains(key)),
        }
        Ok(keys)
    }

    /// `object_store` has no page tokens, so one answer holds everything.
    async fn list(&self, prefix: &str, depth: Depth, _: Option<String>) -> Result<Keys> {
        let (prefix, mut keys) = (location(prefix)?, Keys::default());
        let listed = match depth {
            Depth::First => self.0.list(Some(&prefix)).take(1).boxed(),
            Depth::All => self.0.list(Some(&prefix)),
            Depth::Children => {
                let found = self.0.list_with_delimiter(Some(&prefix)).await.map_err(convert)?;
                keys.prefixes = found.common_prefixes.iter().map(|dir| format!("{dir}/")).collect();
                stream::iter(found.objects).map(Ok).boxed()
            }
        };
        let objects = listed.map_err(convert).map_ok(|meta| self.listed(meta));
        keys.objects = objects.try_buffer_unordered(CONCURRENCY).try_collect().await?;
        Ok(keys)
    }
}

fn convert(error: StoreError) -> Error {
    // The statuses and transport errors inside a generic error have no public type.
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let details: String = causes.map(ToString::to_string).collect();
    let mentions = |texts: &[&str]| texts.iter().any(|text| details.contains(text));
    match &error {
        StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => {
            driver::refused()
        }
        StoreError::NotFound { .. } => driver::no_bucket(),
        StoreError::InvalidPath { .. } => {
            Error::new(ErrorKind::Unsupported, "holds a key that object_store cannot name")
        }
        StoreError::NotSupported { .. } | StoreError::NotImplemented { .. } => Error::new(
            ErrorKind::Unsupported,
            "the object store lacks conditional writes or metadata",
        ),
        _ if mentions(&["status code: 404"]) => driver::no_bucket(),
        _ if mentions(&["status code: 401", "status code: 403"]) => driver::refused(),
        _ if mentions(&["client error (Connect)", "status code: 429", "status code: 503"]) => {
            driver::unreachable()
        }
        _ if mentions(&["status code: 4"]) => {
            Error::new(ErrorKind::Other, "the object store refused the request")
        }
        _ => driver::lost(),
    }
    .with_source(error)
}
