//! One function for each kind of URL.

#[cfg(feature = "azure")]
mod azure_env;
#[cfg(feature = "exec")]
mod commands;
#[cfg(feature = "disk")]
mod directories;
#[cfg(feature = "docker")]
mod docker;
#[cfg(feature = "exec")]
mod hosted;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
mod objects;
mod stores;

use agentfs_core::{Result, VirtualPath};

use crate::{Config, MissingFeature, Opener, Source, invalid, url::Url};

pub(crate) use stores::memory;

/// Each scheme, and the feature that it needs.
const SCHEMES: [(&str, &str); 21] = [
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
    ("transport", "exec"),
    ("docker", "docker"),
    ("e2b", "e2b"),
    ("daytona", "daytona"),
    ("agentcore", "agentcore"),
    ("hub", "langsmith"),
    ("langsmith", "langsmith"),
];

fn feature(url: &Url) -> Option<&'static str> {
    SCHEMES.iter().find(|(scheme, _)| *scheme == url.scheme).map(|(_, feature)| *feature)
}

pub(crate) fn takes_namespace(url: &Url) -> bool {
    is_store(url) || has_workspace_dir(url)
}

/// Whether it runs commands with a host directory as their `/workspace`.
pub(crate) fn has_workspace_dir(url: &Url) -> bool {
    url.scheme == "sandbox" || (url.scheme == "docker" && makes_sandbox(url) && url.has_target())
}

/// Whether it has a sandbox made elsewhere, which a thread can keep.
pub(crate) fn makes_sandbox(url: &Url) -> bool {
    matches!(&url.scheme[..], "docker" | "e2b" | "daytona" | "agentcore" | "langsmith")
        && !url.has_name()
}

/// Whether each identity gets one to itself, with no namespace.
pub(crate) fn is_each_identitys_own(url: &Url) -> bool {
    url.scheme == "state" || (makes_sandbox(url) && !has_workspace_dir(url))
}

/// Whether, as a default backend, it would copy the other mounts to a machine that exists already.
pub(crate) fn copies_mounts_to_named_machine(url: &Url, confines: bool) -> bool {
    let mounts = url.peek("mounts").next();
    let copies = match &url.scheme[..] {
        "docker" | "e2b" | "daytona" | "agentcore" | "transport" => true,
        "remote" | "langsmith" => confines || mounts.is_some(),
        _ => false,
    };
    let is_off = mounts.is_some_and(|way| way.eq_ignore_ascii_case("off"));
    copies && !is_off && !makes_sandbox(url)
}

/// Whether it holds files, in any number of namespaces, and nothing else.
pub(crate) fn is_store(url: &Url) -> bool {
    matches!(feature(url), Some("disk" | "sqlite" | "postgres" | "redis" | "s3" | "gcs" | "azure"))
}

pub(crate) fn is_bucket(url: &Url) -> bool {
    matches!(feature(url), Some("s3" | "gcs" | "azure"))
}

/// Whether many identities can use one opening of it. Scratch and commands are each one's own.
pub(crate) fn can_be_shared(url: &Url) -> bool {
    is_store(url) || url.scheme == "hub"
}

/// Where in a layout, and for whom, a URL is opened.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) opener: &'a Opener,
    #[cfg_attr(not(feature = "exec"), expect(dead_code, reason = "no sandbox can be made"))]
    pub(crate) config: &'a Config,
    #[cfg_attr(not(feature = "exec"), expect(dead_code, reason = "no sandbox can be made"))]
    pub(crate) prefix: &'a VirtualPath,
    #[cfg_attr(not(feature = "docker"), expect(dead_code, reason = "no container can be made"))]
    pub(crate) allowances: agentfs_safeguards::Allowances,
}

/// Opens any URL but a `state:`, with connections that others may have made already.
pub(crate) async fn open_at(site: Site<'_>, url: Url) -> Result<Source> {
    match &url.scheme[..] {
        #[cfg(feature = "exec")]
        "transport" => hosted::transport(site, url).await,
        #[cfg(feature = "docker")]
        "docker" => docker::open(site, url).await,
        #[cfg(feature = "e2b")]
        "e2b" => hosted::e2b(site, url).await,
        #[cfg(feature = "daytona")]
        "daytona" => hosted::daytona(site, url).await,
        #[cfg(feature = "agentcore")]
        "agentcore" => hosted::agentcore(site, url).await,
        #[cfg(feature = "langsmith")]
        "langsmith" if makes_sandbox(&url) => hosted::langsmith(site, url).await,
        _ => site.opener.connections.open(url).await,
    }
}

/// The type is erased, since the drivers' futures are nested so deep that a caller's would reach the
/// compiler's limit.
pub(crate) fn open(url: Url) -> std::pin::Pin<Box<dyn Future<Output = Result<Source>> + Send>> {
    Box::pin(open_by_scheme(url))
}

#[allow(unused_variables, unused_mut, reason = "with no feature on, nothing opens")]
async fn open_by_scheme(mut url: Url) -> Result<Source> {
    let scheme = url.scheme.clone();
    let settings = url.settings()?;
    match (feature(&url), &scheme[..]) {
        #[cfg(feature = "disk")]
        (_, "disk") => stores::disk(&mut url, settings).await,
        #[cfg(feature = "sqlite")]
        (_, "sqlite") => stores::sqlite(&mut url, settings).await,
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
        (Some(feature), _) => Err(MissingFeature(feature).needed_by(&format!("{scheme}:"))),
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
