//! Object stores. Each finds its credentials as its vendor's own tools do.

use agentfs_core::Result;

#[cfg(not(feature = "s3"))]
use agentfs_object_store::BucketStore;
#[cfg(any(feature = "gcs", feature = "azure"))]
use agentfs_object_store::object_store::{
    self, ClientConfigKey, ObjectStore, RetryConfig, list::PaginatedListStore,
};
#[cfg(feature = "s3")]
use agentfs_s3::BucketStore;

use super::outage::tolerate_outage;
use crate::{apply::Apply, error::invalid, location::Location, source::Source};

/// Takes the last options of the URL.
async fn source(at: &mut Location, store: BucketStore) -> Result<Source> {
    let url = &mut at.url;
    let store = store.apply(url.number("cache_bytes")?, BucketStore::with_cache_bytes);
    let cache_dir = url.text("cache_dir")?.map(|dir| url.host_path(dir)).transpose()?;
    let name = blake3::hash(at.place.as_bytes()).to_hex();
    let own_dir = cache_dir.as_ref().map(|dir| dir.join(&name[..32]));
    let store = store.with_settings(at.settings).apply(own_dir, BucketStore::with_cache_dir);
    url.finish()?;
    tolerate_outage(store.check()).await?;
    let source = Source::from_store(store, |it, namespace| it.scope(namespace));
    Ok(Source { own_files: Vec::from_iter(cache_dir), ..source })
}

#[cfg(any(feature = "s3", feature = "azure"))]
fn endpoint(at: &mut Location) -> Result<Option<String>> {
    match at.url.text("endpoint")? {
        Some(it) if !it.starts_with("http://") && !it.starts_with("https://") => {
            Err(invalid("the option endpoint must start with http:// or https://"))
        }
        endpoint => Ok(endpoint),
    }
}

#[cfg(feature = "s3")]
pub(super) async fn s3(at: &mut Location) -> Result<Source> {
    let (bucket, prefix) = at.url.name_and_rest()?;
    let (endpoint, region) = (endpoint(at)?, at.url.text("region")?);
    let client = agentfs_s3::client_from_env(endpoint.as_deref(), region.as_deref()).await;
    source(at, agentfs_s3::open(client, &bucket, &prefix)?).await
}

#[cfg(any(feature = "gcs", feature = "azure"))]
fn open(
    built: object_store::Result<impl ObjectStore + PaginatedListStore>,
    prefix: &str,
) -> Result<BucketStore> {
    let store = built.map_err(|error| {
        let message = if error.to_string().contains("external_account") {
            "credentials of the type external_account (workload identity federation) are not \
             supported. Use a service account's key, or the machine's own account"
        } else {
            "the account or its credentials are not set up"
        };
        invalid(message).with_source(error)
    })?;
    agentfs_object_store::open_paged(store, prefix)
}

/// The client's own limit is 30 s, whatever ours is. It is set a little past ours, which then rules.
#[cfg(any(feature = "gcs", feature = "azure"))]
fn client_timeout(at: &Location) -> String {
    format!("{}s", at.settings.timeout.as_secs().min(u32::MAX.into()) + 2)
}

#[cfg(any(feature = "gcs", feature = "azure"))]
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

#[cfg(feature = "gcs")]
pub(super) async fn gcs(at: &mut Location) -> Result<Source> {
    let (bucket, prefix) = at.url.name_and_rest()?;
    let timeout = object_store::gcp::GoogleConfigKey::Client(ClientConfigKey::Timeout);
    let builder = object_store::gcp::GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_http_connector(agentfs_object_store::GcsConnector)
        .with_config(timeout, client_timeout(at));
    source(at, open(builder.with_retry(no_retries()).build(), &prefix)?).await
}

#[cfg(feature = "azure")]
pub(super) async fn azure(at: &mut Location) -> Result<Source> {
    let (container, prefix) = at.url.name_and_rest()?;
    let timeout = object_store::azure::AzureConfigKey::Client(ClientConfigKey::Timeout);
    let mut builder = super::azure_env::builder()?
        .with_container_name(container)
        .with_config(timeout, client_timeout(at));
    if let Some(endpoint) = endpoint(at)? {
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint);
    }
    source(at, open(builder.with_retry(no_retries()).build(), &prefix)?).await
}
