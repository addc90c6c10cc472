//! An agentfs backend on S3, or on a compatible service that has conditional writes.
//!
//! ```no_run
//! use agentfs_core::BackendExt;
//!
//! # async fn example() -> agentfs_core::Result<()> {
//! let client = agentfs_s3::client_from_env(None, None).await;
//! let store = agentfs_s3::open(client, "my-bucket", "agents")?;
//! store.scope(["acme", "ann"])?.write_text("/notes.md", "Prefers tabs.\n").await?;
//! # Ok(()) }
//! ```
//!
//! One file is one object, with its bytes unchanged, so an existing bucket works as it is.

mod attributes;
mod driver;
mod errors;
mod versions;

use agentfs_core::Result;
use aws_config::{
    BehaviorVersion, Region, environment::EnvironmentVariableRegionProvider,
    meta::region::RegionProviderChain, profile::ProfileFileRegionProvider,
};
use aws_sdk_s3::{Client, config::retry::RetryConfig};

pub use agentfs_bucket::BucketStore;
pub use aws_sdk_s3;

/// The objects under `prefix`, which may be empty, in `bucket`. It makes no request.
///
/// The client's own retries are turned off for our requests: a write that the SDK repeats after a
/// lost reply looks like a lost race, and an edit would then be made twice.
pub fn open(client: Client, bucket: &str, prefix: &str) -> Result<BucketStore> {
    let config = client.config().to_builder().retry_config(RetryConfig::disabled()).build();
    let driver = driver::S3 { client: Client::from_conf(config), bucket: bucket.to_owned() };
    agentfs_bucket::driver::store(driver, prefix)
}

/// A client that finds its credentials as the AWS command line does.
///
/// `endpoint` is the URL of a compatible service such as MinIO. Without `region`, the environment
/// or the profile gives it, or else it is `us-east-1`.
pub async fn client_from_env(endpoint: Option<&str>, region: Option<&str>) -> Client {
    let region = RegionProviderChain::first_try(region.map(|name| Region::new(name.to_owned())))
        .or_else(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else("us-east-1");
    let shared = aws_config::defaults(BehaviorVersion::latest()).region(region).load().await;
    let mut config = aws_sdk_s3::config::Builder::from(&shared);
    if let Some(endpoint) = endpoint.or(shared.endpoint_url()) {
        config = config.endpoint_url(endpoint).force_path_style(true);
    }
    Client::from_conf(config.build())
}
