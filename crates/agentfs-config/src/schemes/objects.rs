//! Object stores. Each finds its credentials as its vendor's own tools do.

use agentfs_core::Result;
use agentfs_kit::Settings;

#[cfg(not(feature = "s3"))]
use agentfs_object_store::BucketStore;
#[cfg(any(feature = "gcs", feature = "azure"))]
use agentfs_object_store::object_store::{self, ObjectStore, RetryConfig};
#[cfg(feature = "s3")]
use agentfs_s3::BucketStore;

use crate::{Source, url::Url};

/// Takes the last options of the URL.
async fn source(url: &mut Url, store: BucketStore, settings: Settings) -> Result<Source> {
    let store = url
        .number("cache_bytes")?
        .into_iter()
        .fold(store, BucketStore::with_cache_bytes)
        .with_settings(settings);
    url.finish()?;
    super::tolerate_outage(store.check()).await?;
    Ok(Source::whole(store.clone()).scoped(move |namespace| store.scope(namespace)))
}

#[cfg(any(feature = "s3", feature = "azure"))]
fn endpoint(url: &mut Url) -> Result<Option<String>> {
    match url.text("endpoint")? {
        Some(it) if !it.starts_with("http://") && !it.starts_with("https://") => {
            Err(crate::invalid("the option endpoint must start with http:// or https://"))
        }
        endpoint => Ok(endpoint),
    }
}

#[cfg(feature = "s3")]
pub(super) async fn s3(url: &mut Url, settings: Settings) -> Result<Source> {
    let (bucket, prefix) = url.name_and_rest()?;
    let client =
        agentfs_s3::client_from_env(endpoint(url)?.as_deref(), url.text("region")?.as_deref())
            .await;
    source(url, agentfs_s3::open(client, &bucket, &prefix)?, settings).await
}

#[cfg(any(feature = "gcs", feature = "azure"))]
fn open(built: object_store::Result<impl ObjectStore>, prefix: &str) -> Result<BucketStore> {
    let store = built.map_err(|error| {
        crate::invalid("the account or its credentials are not set up").with_source(error)
    })?;
    agentfs_object_store::open(std::sync::Arc::new(store), prefix)
}

#[cfg(any(feature = "gcs", feature = "azure"))]
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

#[cfg(feature = "gcs")]
pub(super) async fn gcs(url: &mut Url, settings: Settings) -> Result<Source> {
    let (bucket, prefix) = url.name_and_rest()?;
    let builder = object_store::gcp::GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket);
    source(url, open(builder.with_retry(no_retries()).build(), &prefix)?, settings).await
}

#[cfg(feature = "azure")]
pub(super) async fn azure(url: &mut Url, settings: Settings) -> Result<Source> {
    let (container, prefix) = url.name_and_rest()?;
    let mut builder =
        object_store::azure::MicrosoftAzureBuilder::from_env().with_container_name(container);
    if let Some(endpoint) = endpoint(url)? {
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint);
    }
    source(url, open(builder.with_retry(no_retries()).build(), &prefix)?, settings).await
}
