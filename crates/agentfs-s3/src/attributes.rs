//! What an object has besides its bytes. S3 replaces all of it on each write, so it is read first
//! and sent again (rule W5).

use aws_sdk_s3::{
    operation::{head_object::HeadObjectOutput, put_object::builders::PutObjectFluentBuilder},
    primitives::{DateTime, DateTimeFormat},
    types::{StorageClass, Tag},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// `is_derived` says that the new bytes were worked out from the old, as an edit's are.
pub(crate) fn carry_over(
    request: PutObjectFluentBuilder,
    old: &HeadObjectOutput,
    tags: &[Tag],
    is_derived: bool,
) -> PutObjectFluentBuilder {
    // An object in an archive cannot be read, so new bytes do not go there.
    let class = old.storage_class.clone();
    let class =
        class.filter(|class| !matches!(class, StorageClass::Glacier | StorageClass::DeepArchive));
    let expires =
        old.expires_string().and_then(|it| DateTime::from_str(it, DateTimeFormat::HttpDate).ok());
    // The encoding describes the old bytes. Plain text that was marked as gzip could not be read.
    let encoding = if is_derived { old.content_encoding.clone() } else { None };
    let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    let tags: Vec<_> =
        tags.iter().map(|tag| format!("{}={}", encode(tag.key()), encode(tag.value()))).collect();
    request
        .set_metadata(old.metadata.clone())
        .set_content_type(old.content_type.clone())
        .set_cache_control(old.cache_control.clone())
        .set_content_disposition(old.content_disposition.clone())
        .set_content_language(old.content_language.clone())
        .set_content_encoding(encoding)
        .set_expires(expires)
        .set_website_redirect_location(old.website_redirect_location.clone())
        .set_storage_class(class)
        .set_server_side_encryption(old.server_side_encryption.clone())
        .set_ssekms_key_id(old.ssekms_key_id.clone())
        .set_bucket_key_enabled(old.bucket_key_enabled)
        .set_tagging((!tags.is_empty()).then(|| tags.join("&")))
}
