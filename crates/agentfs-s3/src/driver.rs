use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use agentfs_bucket::driver::{
    self, Condition, Copied, Driver, Fetched, Keys, List, Object, STAMP, Versioning,
};
use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use aws_sdk_s3::{
    Client,
    error::ProvideErrorMetadata,
    operation::head_object::HeadObjectOutput,
    primitives::DateTime,
    types::{Delete, EncodingType, ObjectIdentifier, Tag, builders::ObjectIdentifierBuilder},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{
    attributes::carry_over,
    errors::{convert, status},
};

/// The most that one `DeleteObjects` takes.
const DELETE_BATCH: usize = 1000;

/// What is escaped in the name of a copy's source.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

/// The stamp of the empty object that claims a copy's destination. It is in format 1, with a
/// history that matches no write.
const CLAIM_STAMP: &str = "1:claim";

/// Cloudflare's R2 takes one write a second to a key.
const KEY_PAUSE: Duration = Duration::from_secs(1);
const KEY_ATTEMPTS: u32 = 4;

pub(crate) struct S3 {
    pub(crate) client: Client,
    pub(crate) bucket: String,
}

agentfs_kit::debug_only!(S3 { bucket });

fn object(
    key: &str,
    size: Option<i64>,
    etag: Option<&str>,
    modified: Option<&DateTime>,
    metadata: Option<&HashMap<String, String>>,
) -> Object {
    let others = metadata.into_iter().flatten().filter(|(name, _)| *name != STAMP);
    Object {
        attributes: None,
        metadata_bytes: others.map(|(name, value)| name.len() + value.len() + 16).sum(),
        key: key.to_owned(),
        size: size.unwrap_or_default().unsigned_abs(),
        etag: etag.unwrap_or_default().to_owned(),
        modified: modified.and_then(|time| SystemTime::try_from(*time).ok()).unwrap_or(UNIX_EPOCH),
        generation: None,
        stamp: metadata.and_then(|metadata| metadata.get(STAMP)).cloned(),
    }
}

/// A key as a listing with this encoding has given it.
pub(crate) fn decode(key: &str, encoding: Option<&EncodingType>) -> String {
    match encoding {
        Some(EncodingType::Url) => {
            percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
        }
        _ => key.to_owned(),
    }
}

/// Sends a request about a key that we have just claimed, and waits if it is throttled. The adapter
/// would start again from the claim, and find the key taken or throttled once more.
async fn after_claim<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let pause_after = |error: &Error, attempts: u32| {
        (error.retry_after().is_some() && attempts < KEY_ATTEMPTS).then_some(KEY_PAUSE)
    };
    agentfs_kit::retrying(request, pause_after).await
}

impl S3 {
    /// The directory buckets of S3 Express do not list in order, and have no versions.
    pub(crate) fn is_directory_bucket(&self) -> bool {
        self.bucket.ends_with("--x-s3")
    }

    /// Deletes up to [`DELETE_BATCH`] objects or versions, and gives the key of each that is left.
    pub(crate) async fn delete_objects(
        &self,
        objects: Vec<ObjectIdentifierBuilder>,
    ) -> Result<Vec<String>> {
        let delete = objects
            .into_iter()
            .map(ObjectIdentifierBuilder::build)
            .collect::<Result<_, _>>()
            .and_then(|objects| Delete::builder().set_objects(Some(objects)).quiet(true).build())
            .map_err(|error| {
                Error::new(ErrorKind::Other, "the delete could not be sent").with_source(error)
            })?;
        let request = self.client.delete_objects().bucket(&self.bucket).delete(delete);
        let errors = request.send().await.map_err(convert)?.errors.unwrap_or_default();
        if errors.iter().any(|error| error.code() == Some("SlowDown")) {
            return Err(driver::throttled(Duration::ZERO));
        }
        Ok(errors.into_iter().map(|error| error.key.unwrap_or_default()).collect())
    }

    /// `replaced` is the ETag that the object at `to` should have.
    async fn copy_over(&self, from: &Object, to: &str, replaced: Option<&str>) -> Result<Copied> {
        let source = format!("{}/{}", self.bucket, utf8_percent_encode(&from.key, ESCAPED));
        let mut request = self.client.copy_object().bucket(&self.bucket).key(to);
        request = request
            .copy_source(source)
            .copy_source_if_match(&from.etag)
            .set_if_match(replaced.map(str::to_owned));
        // A copy keeps every other attribute by itself.
        if let Some(head) =
            from.attributes.as_ref().and_then(|it| it.downcast_ref::<HeadObjectOutput>())
        {
            request = request
                .set_storage_class(head.storage_class.clone())
                .set_website_redirect_location(head.website_redirect_location.clone())
                .set_server_side_encryption(head.server_side_encryption.clone())
                .set_ssekms_key_id(head.ssekms_key_id.clone())
                .set_bucket_key_enabled(head.bucket_key_enabled);
        }
        match request.send().await {
            Ok(_) => Ok(Copied::Done),
            Err(error) if status(&error) == Some(412) || error.code() == Some("NoSuchKey") => {
                Ok(Copied::Refused)
            }
            Err(error) if status(&error) == Some(501) => Ok(Copied::Unsupported),
            Err(error) => Err(convert(error)),
        }
    }

    /// If tags exist and cannot be read, the write fails rather than strip them.
    async fn tags(&self, key: &str, head: &HeadObjectOutput) -> Result<Vec<Tag>> {
        if head.tag_count.unwrap_or_default() == 0 {
            return Ok(Vec::new());
        }
        match self.client.get_object_tagging().bucket(&self.bucket).key(key).send().await {
            Ok(found) => Ok(found.tag_set),
            // It has just been deleted, and a conditional write will find that out.
            Err(error) if status(&error) == Some(404) => Ok(Vec::new()),
            Err(error) => Err(driver::nothing_sent(convert(error))),
        }
    }
}

#[async_trait]
impl Driver for S3 {
    fn delete_batch(&self) -> usize {
        DELETE_BATCH
    }

    fn is_sorted(&self) -> bool {
        !self.is_directory_bucket()
    }

    fn versioning(&self) -> Option<&dyn Versioning> {
        Some(self)
    }

    async fn head(&self, key: &str) -> Result<Option<Object>> {
        match self.client.head_object().bucket(&self.bucket).key(key).send().await {
            Ok(it) => {
                let object =
                    object(key, it.content_length(), it.e_tag(), it.last_modified(), it.metadata());
                Ok(Some(Object { attributes: Some(Arc::new(it)), ..object }))
            }
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(convert(error)),
        }
    }

    async fn get(&self, key: &str, max_bytes: u64, unless_etag: Option<&str>) -> Result<Fetched> {
        let request = self.client.get_object().bucket(&self.bucket).key(key);
        let it = match request.set_if_none_match(unless_etag.map(str::to_owned)).send().await {
            Err(error) if status(&error) == Some(304) => return Ok(Fetched::Unchanged),
            Err(error) if error.code() == Some("NoSuchKey") => return Ok(Fetched::Missing),
            answer => answer.map_err(convert)?,
        };
        let object =
            object(key, it.content_length(), it.e_tag(), it.last_modified(), it.metadata());
        if object.size > max_bytes {
            return Ok(Fetched::Found(object, Bytes::new()));
        }
        let body = it.body.collect().await.map_err(|error| driver::lost().with_source(error))?;
        Ok(Fetched::Found(object, body.into_bytes()))
    }

    async fn put(
        &self,
        key: &str,
        bytes: Bytes,
        condition: Condition<'_>,
        old: Option<&Object>,
        stamp: &str,
    ) -> Result<Option<String>> {
        let mut request = self.client.put_object().bucket(&self.bucket).key(key);
        if let Some(head) = old.and_then(|old| old.attributes.as_ref()?.downcast_ref()) {
            let is_derived = matches!(condition, Condition::Is(_));
            request = carry_over(request, head, &self.tags(key, head).await?, is_derived);
        }
        let request = request.metadata(STAMP, stamp);
        let request = match condition {
            Condition::None => request,
            Condition::Absent => request.if_none_match("*"),
            Condition::Is(old) => request.if_match(&old.etag),
        };
        match request.body(bytes.into()).send().await {
            Ok(stored) => Ok(Some(stored.e_tag.unwrap_or_default())),
            Err(error) if status(&error) == Some(412) || error.code() == Some("NoSuchKey") => {
                Ok(None)
            }
            Err(error) => Err(convert(error)),
        }
    }

    async fn copy(&self, from: &Object, to: &str, overwrite: bool) -> Result<Copied> {
        if overwrite {
            return self.copy_over(from, to, None).await;
        }
        // MinIO takes no notice of a condition on a copy's destination, and two moves to one key
        // would then both delete their sources. So an empty object claims the key first.
        let claim = self.put(to, Bytes::new(), Condition::Absent, None, CLAIM_STAMP).await?;
        let Some(claim) = claim else { return Ok(Copied::Refused) };
        let copied = after_claim(|| self.copy_over(from, to, Some(&claim))).await;
        let is_surely_not_made = match &copied {
            Ok(copied) => !matches!(copied, Copied::Done),
            Err(error) => error.kind() != ErrorKind::OutcomeUnknown,
        };
        if is_surely_not_made && self.head(to).await?.is_some_and(|now| now.etag == claim) {
            after_claim(|| self.delete(vec![to.to_owned()])).await?;
        }
        copied
    }

    async fn delete(&self, keys: Vec<String>) -> Result<Vec<String>> {
        if let [key] = &keys[..] {
            self.client
                .delete_object()
                .bucket(&self.bucket)
                .key(key)
                .send()
                .await
                .map_err(convert)?;
            return Ok(Vec::new());
        }
        let mut failed = Vec::new();
        for batch in keys.chunks(DELETE_BATCH) {
            let objects = batch.iter().map(|key| ObjectIdentifier::builder().key(key));
            failed.extend(self.delete_objects(objects.collect()).await?);
        }
        Ok(failed)
    }

    async fn list(&self, list: &List) -> Result<Keys> {
        let request = self.client.list_objects_v2().bucket(&self.bucket).prefix(&list.prefix);
        let request = request
            // XML cannot carry every character that a key may have.
            .encoding_type(EncodingType::Url)
            .set_delimiter(list.only_children.then(|| "/".to_owned()))
            .set_max_keys(list.max_keys.and_then(|count| count.try_into().ok()))
            .set_start_after(list.after.clone())
            .set_continuation_token(list.token.clone());
        let page = request.send().await.map_err(convert)?;
        let decode = |key: &str| decode(key, page.encoding_type());
        let objects = page.contents().iter().filter_map(|it| {
            Some(object(&decode(it.key()?), it.size(), it.e_tag(), it.last_modified(), None))
        });
        Ok(Keys {
            objects: objects.collect(),
            prefixes: page
                .common_prefixes()
                .iter()
                .filter_map(|it| it.prefix())
                .map(decode)
                .collect(),
            next: page
                .next_continuation_token()
                .filter(|token| !token.is_empty())
                .map(str::to_owned),
        })
    }
}
