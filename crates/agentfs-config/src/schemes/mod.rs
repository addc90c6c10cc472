//! One function for each kind of URL.

#[cfg(feature = "azure")]
mod azure_env;
#[cfg(feature = "exec")]
mod commands;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
mod objects;
mod stores;

use agentfs_core::Result;
use agentfs_kit::Settings;

use crate::{Source, invalid, url::Url};

pub(crate) use stores::memory;

/// Each scheme, and the feature that it needs.
const SCHEMES: [(&str, &str); 16] = [
    ("disk", "disk"),
    ("sqlite", "sqlite"),
    ("postgres", "postgres"),
    ("postgresql", "postgres"),
    ("redis", "redis"),
    ("rediss", "redis"),
    ("redis+cluster", "redis"),
    ("rediss+cluster", "redis"),
    ("s3", "s3"),
    ("gs", "gcs"),
    ("az", "azure"),
    ("shell", "exec"),
    ("sandbox", "exec"),
    ("remote", "exec"),
    ("hub", "langsmith"),
    ("langsmith", "langsmith"),
];

fn feature(url: &Url) -> Option<&'static str> {
    SCHEMES.iter().find(|(scheme, _)| *scheme == url.scheme).map(|(_, feature)| *feature)
}

pub(crate) fn takes_namespace(url: &Url) -> bool {
    matches!(feature(url), Some("sqlite" | "postgres" | "redis" | "s3" | "gcs" | "azure"))
}

#[allow(unused_variables, unused_mut, reason = "with no feature on, nothing opens")]
pub(crate) async fn open(mut url: Url, settings: Settings) -> Result<Source> {
    let scheme = url.scheme.clone();
    match (feature(&url), &scheme[..]) {
        #[cfg(feature = "disk")]
        (_, "disk") => stores::disk(&mut url, settings).await,
        #[cfg(feature = "sqlite")]
        (_, "sqlite") => stores::sqlite(&url, settings).await,
        #[cfg(feature = "postgres")]
        (Some("postgres"), _) => stores::postgres(&mut url, settings).await,
        #[cfg(feature = "redis")]
        (Some("redis"), _) => stores::redis(&url, settings).await,
        #[cfg(feature = "s3")]
        (_, "s3") => objects::s3(&mut url, settings).await,
        #[cfg(feature = "gcs")]
        (_, "gs") => objects::gcs(&mut url, settings).await,
        #[cfg(feature = "azure")]
        (_, "az") => objects::azure(&mut url, settings).await,
        #[cfg(feature = "exec")]
        (_, "shell") => commands::shell(&mut url, settings).await,
        #[cfg(feature = "exec")]
        (_, "sandbox") => commands::sandbox(&mut url, settings).await,
        #[cfg(feature = "exec")]
        (_, "remote") => commands::remote(&mut url, settings),
        #[cfg(feature = "langsmith")]
        (_, "hub") => commands::hub(&url, settings),
        #[cfg(feature = "langsmith")]
        (_, "langsmith") => commands::langsmith(&mut url, settings),
        (Some(feature), _) => {
            Err(invalid(format!("{scheme}: needs the feature {feature:?}, which this build lacks")))
        }
        (None, _) => {
            let all = SCHEMES.map(|(scheme, _)| scheme).join(", ");
            Err(invalid(format!("there is no scheme {scheme:?}. There are state, {all}")))
        }
    }
}

/// Finds a wrong password or a missing bucket at start-up. A server that is merely down fails only
/// its own paths, until it is back (rule C3).
#[cfg(any(
    feature = "postgres",
    feature = "redis",
    feature = "s3",
    feature = "gcs",
    feature = "azure"
))]
async fn tolerate_outage(check: impl Future<Output = Result<()>>) -> Result<()> {
    match tokio::time::timeout(std::time::Duration::from_secs(5), check).await {
        Ok(Err(error)) if error.is_retryable() => agentfs_kit::log_failure(&error),
        Ok(checked) => checked?,
        Err(_) => tracing::warn!("the storage is slow to answer. Calls will wait for it"),
    }
    Ok(())
}
