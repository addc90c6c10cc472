use std::{fmt, sync::Arc, time::Duration};

use agentfs_bucket::driver::{
    self, Condition, Copied, Driver, Fetched, Keys, List, Object, STAMP, Versioning,
};
use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{
    Attribute, Attributes, CopyMode, CopyOptions, Error as StoreError, GetOptions, GetResult,
    ObjectMeta, ObjectStore, PutMode, PutOptions, UpdateVersion,
    list::{PaginatedListOptions, PaginatedListStore},
    path::Path,
};

const CONCURRENCY: usize = 16;

pub(crate) struct Objects {
    pub(crate) store: Arc<dyn ObjectStore>,
    /// The same store, if it has page tokens.
    pub(crate) pages: Option<Arc<dyn PaginatedListStore>>,
}

// A store's own `Debug` may show its credentials.
impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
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
        attributes: None,
        metadata_bytes: 0,
    }
}

fn stamped(found: &GetResult) -> Object {
    let stamp = found.attributes.get(&Attribute::Metadata(STAMP.into()));
    Object { stamp: stamp.map(|stamp| stamp.to_string()), ..object(found.meta.clone()) }
}

/// An object with all its attributes, for a write to carry over.
fn described(found: GetResult) -> Object {
    let metadata = found.attributes.iter().map(|attribute| match attribute {
        (Attribute::Metadata(name), value) if name != STAMP => name.len() + value.len() + 16,
        _ => 0,
    });
    let metadata_bytes = metadata.sum();
    let object = stamped(&found);
    Object { attributes: Some(Arc::new(found.attributes)), metadata_bytes, ..object }
}

impl Objects {
    /// The objects and the directories of one page, and the next page's token.
    async fn page(
        &self,
        list: &List,
    ) -> object_store::Result<(Vec<ObjectMeta>, Vec<Path>, Option<String>)> {
        if let Some(pages) = &self.pages {
            let options = PaginatedListOptions {
                delimiter: list.only_children.then_some("/".into()),
                max_keys: list.max_keys,
                page_token: list.token.clone(),
                ..PaginatedListOptions::default()
            };
            let prefix = Some(&list.prefix[..]).filter(|prefix| !prefix.is_empty());
            let page = pages.list_paginated(prefix, options).await?;
            let next = page.page_token.filter(|token| !token.is_empty());
            return Ok((page.result.objects, page.result.common_prefixes, next));
        }
        let prefix = Path::parse(&list.prefix)?;
        if list.only_children {
            let found = self.store.list_with_delimiter(Some(&prefix)).await?;
            return Ok((found.objects, found.common_prefixes, None));
        }
        // With no tokens, the only way on from a short first page is to list everything.
        let most = match list.max_keys {
            Some(count) if list.token.is_none() => count,
            _ => usize::MAX,
        };
        let objects: Vec<_> = self.store.list(Some(&prefix)).take(most).try_collect().await?;
        let next = (objects.len() == most).then(|| "everything".to_owned());
        Ok((objects, Vec::new(), next))
    }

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
    /// Azure's limit, which is the lowest.
    fn delete_batch(&self) -> usize {
        256
    }

    /// `object_store` promises no order, and Azure's hierarchical namespaces have their own.
    fn is_sorted(&self) -> bool {
        false
    }

    /// `object_store` can neither list versions nor delete one.
    fn versioning(&self) -> Option<&dyn Versioning> {
        None
    }

    async fn head(&self, key: &str) -> Result<Option<Object>> {
        let options = GetOptions { head: true, ..GetOptions::default() };
        match self.store.get_opts(&location(key)?, options).await {
            Ok(found) => Ok(Some(described(found))),
            Err(StoreError::NotFound { .. }) => Ok(None),
            Err(error) => Err(convert(error)),
        }
    }

    async fn get(&self, key: &str, max_bytes: u64, unless_etag: Option<&str>) -> Result<Fetched> {
        let options =
            GetOptions { if_none_match: unless_etag.map(str::to_owned), ..GetOptions::default() };
        let found = match self.store.get_opts(&location(key)?, options).await {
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
        old: Option<&Object>,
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
        let kept = old.and_then(|old| old.attributes.as_ref()?.downcast_ref::<Attributes>());
        let mut attributes = kept.cloned().unwrap_or_default();
        if !matches!(condition, Condition::Is(_)) {
            // It describes the old bytes, from which these were not worked out.
            attributes.remove(&Attribute::ContentEncoding);
        }
        attributes.insert(Attribute::Metadata(STAMP.into()), stamp.to_owned().into());
        let options = PutOptions { mode, attributes, ..PutOptions::default() };
        match self.store.put_opts(&location(key)?, bytes.into(), options).await {
            Ok(stored) => Ok(Some(stored.e_tag.unwrap_or_default())),
            Err(error) if is_locked(&error) => Err(convert(error)),
            Err(StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) => Ok(None),
            Err(error) => Err(convert(error)),
        }
    }

    async fn copy(&self, from: &Object, to: &str, overwrite: bool) -> Result<Copied> {
        let mode = if overwrite { CopyMode::Overwrite } else { CopyMode::Create };
        let options = CopyOptions::new().with_mode(mode);
        match self.store.copy_opts(&location(&from.key)?, &location(to)?, options).await {
            Ok(()) => Ok(Copied::Done),
            Err(error) if is_locked(&error) => Err(convert(error)),
            Err(
                StoreError::AlreadyExists { .. }
                | StoreError::Precondition { .. }
                | StoreError::NotFound { .. },
            ) => Ok(Copied::Refused),
            // S3 is such a store, unless its client is told how to copy without overwriting.
            Err(StoreError::NotSupported { .. } | StoreError::NotImplemented { .. }) => {
                Ok(Copied::Unsupported)
            }
            Err(error) => Err(convert(error)),
        }
    }

    async fn delete(&self, mut keys: Vec<String>) -> Result<Vec<String>> {
        // `object_store` cannot name a directory marker, which is a key that ends in `/`.
        keys.retain(|key| !key.ends_with('/'));
        let locations: Vec<_> = keys.iter().map(|key| Ok(Path::parse(key)?)).collect();
        let mut answers = self.store.delete_stream(stream::iter(locations).boxed());
        let mut deleted = std::collections::HashSet::<String>::new();
        let mut failure = None;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(location) => {
                    deleted.insert(location.into());
                }
                Err(StoreError::NotFound { path, .. }) => {
                    deleted.insert(path);
                }
                Err(error) => failure = Some(convert(error)),
            }
        }
        match failure {
            None => keys.clear(),
            // An outage half way is not a refusal.
            Some(error) if deleted.is_empty() || error.kind() != ErrorKind::PermissionDenied => {
                return Err(error);
            }
            Some(_) => keys.retain(|key| !deleted.contains(key)),
        }
        Ok(keys)
    }

    async fn list(&self, list: &List) -> Result<Keys> {
        let (objects, dirs, next) = self.page(list).await.map_err(convert)?;
        let objects = stream::iter(objects).map(|meta| self.listed(meta));
        Ok(Keys {
            objects: objects.buffer_unordered(CONCURRENCY).try_collect().await?,
            prefixes: dirs.iter().map(|dir| format!("{dir}/")).collect(),
            next,
        })
    }
}

/// The statuses and transport errors inside an error have no public type, so only its text tells.
fn mentions(error: &StoreError, texts: &[&str]) -> bool {
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.map(ToString::to_string).any(|cause| texts.iter().any(|text| cause.contains(text)))
}

/// Azure refuses a change to a leased or immutable blob with the statuses of a failed condition.
fn is_locked(error: &StoreError) -> bool {
    mentions(error, &["<Code>Lease", "<Code>BlobImmutable", "x-ms-error-code: Lease"])
}

fn convert(error: StoreError) -> Error {
    let mentions = |texts: &[&str]| mentions(&error, texts);
    match &error {
        _ if is_locked(&error) => Error::new(
            ErrorKind::PermissionDenied,
            "is leased or locked in the object store, so it cannot be changed",
        ),
        StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. } => {
            driver::refused()
        }
        StoreError::NotFound { .. } => driver::no_bucket(),
        StoreError::InvalidPath { .. } => {
            Error::new(ErrorKind::Unsupported, "holds a key that object_store cannot name")
        }
        StoreError::NotSupported { .. } | StoreError::NotImplemented { .. } => {
            driver::lacks_feature()
        }
        _ if mentions(&["Content-Length Header missing", "ETag Header missing"]) => Error::new(
            ErrorKind::Unsupported,
            "was sent without its size or its ETag, as is an object that the store unpacks on the \
             way. Store it without a Content-Encoding",
        ),
        _ if mentions(&["status code: 501"]) => driver::lacks_feature(),
        _ if mentions(&["status code: 404"]) => driver::no_bucket(),
        _ if mentions(&["status code: 401", "status code: 403"]) => driver::refused(),
        _ if mentions(&["status code: 429", "status code: 503"]) => {
            driver::throttled(Duration::ZERO)
        }
        _ if mentions(&["client error (Connect)"]) => driver::unreachable(),
        _ if mentions(&["status code: 4"]) => {
            Error::new(ErrorKind::Other, "the object store refused the request")
        }
        _ => driver::lost(),
    }
    .with_source(error)
}
