//! The old versions of objects, in a bucket that keeps them.

use agentfs_bucket::driver::{ObjectVersion, VersionCursor, Versioning, Versions};
use agentfs_core::{Result, async_trait};
use aws_sdk_s3::types::{EncodingType, ObjectIdentifier};

use crate::{
    driver::{S3, decode},
    errors::{convert, status},
};

#[async_trait]
impl Versioning for S3 {
    async fn list_versions(
        &self,
        prefix: &str,
        only_children: bool,
        after: Option<&VersionCursor>,
    ) -> Result<Versions> {
        if self.is_directory_bucket() {
            return Ok(Versions::default());
        }
        let request = self.client.list_object_versions().bucket(&self.bucket).prefix(prefix);
        let request = request
            .encoding_type(EncodingType::Url)
            .set_delimiter(only_children.then(|| "/".to_owned()))
            .set_key_marker(after.map(|(key, _)| key.clone()))
            .set_version_id_marker(after.and_then(|(_, id)| id.clone()));
        let page = match request.send().await {
            // The service has no versioning at all, as Cloudflare's R2 has not.
            Err(error) if status(&error) == Some(501) => return Ok(Versions::default()),
            page => page.map_err(convert)?,
        };
        let decode = |key: &str| decode(key, page.encoding_type());
        let version = |key: Option<&str>, id: Option<&str>, is_latest: Option<bool>, is_marker| {
            // What is not known to be old may be a file's present content.
            let is_latest = is_latest.unwrap_or(true);
            Some(ObjectVersion { key: decode(key?), id: id?.to_owned(), is_marker, is_latest })
        };
        let contents = page.versions().iter();
        let contents = contents.map(|it| version(it.key(), it.version_id(), it.is_latest(), false));
        let markers = page.delete_markers().iter();
        let markers = markers.map(|it| version(it.key(), it.version_id(), it.is_latest(), true));
        let next_key = page.next_key_marker().filter(|_| page.is_truncated() == Some(true));
        let next_id = page.next_version_id_marker().filter(|id| !id.is_empty());
        Ok(Versions {
            versions: contents.chain(markers).flatten().collect(),
            prefixes: page
                .common_prefixes()
                .iter()
                .filter_map(|it| it.prefix())
                .map(decode)
                .collect(),
            next: next_key.map(|key| (decode(key), next_id.map(str::to_owned))),
        })
    }

    async fn delete_versions(&self, versions: &[ObjectVersion]) -> Result<Vec<String>> {
        let name = |it: &ObjectVersion| ObjectIdentifier::builder().key(&it.key).version_id(&it.id);
        self.delete_objects(versions.iter().map(name).collect()).await
    }
}
