//! Object stores. Each finds its credentials as its vendor's own tools do.

use agentfs_core::Result;
use agentfs_kit::Settings;

#[cfg(not(feature = "s3"))]
use agentfs_object_store::BucketStore;
#[cfg(any(feature = "gcs", feature = "azure"))]
use agentfs_object_store::object_store::{
    self, ClientConfigKey, ObjectStore, RetryConfig, list::PaginatedListStore,
};
#[cfg(feature = "s3")]
use agentfs_s3::BucketStore;

use crate::{Source, url::Url};

/// Takes the last options of the URL.
async fn source(url: &mut Url, mut store: BucketStore, settings: Settings) -> Result<Source> {
    if let Some(bytes) = url.number("cache_bytes")? {
        store = store.with_cache_bytes(bytes);
    }
    store = store.with_settings(settings);
    let cache_dir = url.text("cache_dir")?.map(|dir| url.host_path(&dir)).transpose()?;
    if let Some(dir) = &cache_dir {
        store =
            store.with_cache_dir(dir.join(&blake3::hash(url.place().as_bytes()).to_hex()[..32]));
    }
    url.finish()?;
    super::tolerate_outage(store.check()).await?;
    let source = Source::whole(store.clone()).listed_by(store.clone());
    let source = source.scoped(move |namespace| store.scope(namespace));
    Ok(Source { own_files: Vec::from_iter(cache_dir), ..source })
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
        crate::invalid(message).with_source(error)
    })?;
    agentfs_object_store::open_paged(store, prefix)
}

/// The client's own limit is 30 s, whatever ours is. It is set a little past ours, which then rules.
#[cfg(any(feature = "gcs", feature = "azure"))]
fn client_timeout(settings: Settings) -> String {
    format!("{}s", settings.timeout.as_secs().min(u32::MAX.into()) + 2)
}

#[cfg(any(feature = "gcs", feature = "azure"))]
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

#[cfg(feature = "gcs")]
pub(super) async fn gcs(url: &mut Url, settings: Settings) -> Result<Source> {
    let (bucket, prefix) = url.name_and_rest()?;
    let timeout = object_store::gcp::GoogleConfigKey::Client(ClientConfigKey::Timeout);
    let builder = object_store::gcp::GoogleCloudStorageBuilder::from_env()
        .with_bucket_name(bucket)
        .with_http_connector(agentfs_object_store::GcsConnector)
        .with_config(timeout, client_timeout(settings));
    source(url, open(builder.with_retry(no_retries()).build(), &prefix)?, settings).await
}

#[cfg(feature = "azure")]
pub(super) async fn azure(url: &mut Url, settings: Settings) -> Result<Source> {
    let (container, prefix) = url.name_and_rest()?;
    let timeout = object_store::azure::AzureConfigKey::Client(ClientConfigKey::Timeout);
    let mut builder = super::azure_env::builder()?
        .with_container_name(container)
        .with_config(timeout, client_timeout(settings));
    if let Some(endpoint) = endpoint(url)? {
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint);
    }
    source(url, open(builder.with_retry(no_retries()).build(), &prefix)?, settings).await
}
