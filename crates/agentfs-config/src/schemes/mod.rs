//! One function for each kind of URL.

#[cfg(feature = "azure")]
mod azure_env;
#[cfg(feature = "exec")]
mod commands;
#[cfg(feature = "docker")]
mod docker;
#[cfg(feature = "exec")]
mod hosted;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
mod objects;
mod outage;
mod site;
mod stores;

use std::pin::Pin;

use agentfs_core::Result;

use crate::{
    error::invalid,
    location::{Kind, Location},
    plugins::Plugins,
    source::Source,
};
pub(crate) use site::Site;

const BUILT_IN: &str = "state, disk, sqlite, postgres, redis, rediss, redis+cluster, \
    rediss+cluster, s3, gs, az, shell, sandbox, remote, transport, docker, e2b, daytona, \
    agentcore, hub, langsmith";

/// The type is erased, since the drivers' futures are large, and nested so deep that a caller's
/// would reach the compiler's limit.
pub(crate) fn open(
    location: Location,
    site: Site,
    plugins: &Plugins,
) -> Pin<Box<dyn Future<Output = Result<Source>> + Send + '_>> {
    Box::pin(open_by_kind(location, site, plugins))
}

#[allow(unused_variables, reason = "some schemes may be left out")]
async fn open_by_kind(mut at: Location, site: Site, plugins: &Plugins) -> Result<Source> {
    let (scheme, settings) = (at.url.scheme.clone(), at.settings);
    let url = &mut at.url;
    /// The scheme's function, in a build that has the feature.
    macro_rules! with {
        ($feature:literal, $open:expr) => {{
            #[cfg(feature = $feature)]
            return $open;
            #[cfg(not(feature = $feature))]
            return Err(crate::error::MissingFeature($feature).needed_by(&format!("{scheme}:")));
        }};
    }
    match (at.kind.clone(), &scheme[..]) {
        (Kind::State, _) => stores::memory(url, settings),
        (Kind::Disk(dir), _) => with!("disk", stores::disk(&mut at, dir, &site).await),
        (Kind::Sqlite(file), _) => {
            with!("sqlite", stores::sqlite(url, file, settings, &site).await)
        }
        (Kind::Postgres, _) => with!("postgres", stores::postgres(url, settings, &site).await),
        (Kind::Redis, _) => with!("redis", stores::redis(url, settings).await),
        (Kind::Hub, _) => with!("langsmith", stores::hub(url, settings)),
        (Kind::Shell(dir), _) => with!("exec", commands::shell(&mut at, dir, &site).await),
        (Kind::Sandbox(dir), _) => with!("exec", commands::sandbox(&mut at, dir, &site).await),
        (Kind::Container(dir), _) => with!("docker", docker::with_workspace(at, dir, site).await),
        (_, "s3") => with!("s3", objects::s3(&mut at).await),
        (_, "gs") => with!("gcs", objects::gcs(&mut at).await),
        (_, "az") => with!("azure", objects::azure(&mut at).await),
        (_, "remote") => with!("exec", commands::remote(&mut at)),
        (_, "transport") => with!("exec", hosted::transport(at, site, plugins)),
        (_, "docker") => with!("docker", docker::open(at, site).await),
        (_, "e2b") => with!("e2b", hosted::e2b(at, site)),
        (_, "daytona") => with!("daytona", hosted::daytona(at, site)),
        (_, "agentcore") => with!("agentcore", hosted::agentcore(at, site).await),
        (Kind::Machine, "langsmith") => with!("langsmith", commands::langsmith(&mut at)),
        (_, "langsmith") => with!("langsmith", hosted::langsmith(at, site)),
        _ => {
            let Some(plugin) = plugins.schemes.get(&scheme) else {
                let added = String::from_iter(plugins.schemes.keys().map(|it| format!("{it}, ")));
                return Err(invalid(format!(
                    "there is no scheme {scheme:?}. There are {added}{BUILT_IN}"
                )));
            };
            let source = plugin.open(url, settings).await?;
            url.finish().map(|()| source)
        }
    }
}
