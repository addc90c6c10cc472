//! Memory, disks and databases.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use agentfs_core::Namespace;
use agentfs_kit::Settings;
use agentfs_state::State;

use crate::Source;
#[cfg(any(feature = "disk", feature = "sqlite", feature = "postgres", feature = "redis"))]
use {crate::url::Url, agentfs_core::Result};

pub(crate) fn memory(settings: Settings, max_bytes: u64) -> Source {
    let fresh = move || State::new().with_settings(settings).with_max_bytes(max_bytes);
    let states = Mutex::new(HashMap::<Namespace, State>::new());
    Source::whole(fresh()).scoped(move |namespace| {
        let mut states = states.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(states.entry(namespace.clone()).or_insert_with(fresh).clone())
    })
}

/// Takes the last options of a URL that names a directory, and opens it.
#[cfg(feature = "disk")]
pub(super) async fn open_dir(
    url: &mut Url,
    dir: std::path::PathBuf,
    settings: Settings,
) -> Result<agentfs_disk::Disk> {
    let (gitignore, sync) = (url.flag("gitignore", true)?, url.flag("sync", true)?);
    url.finish()?;
    let disk = agentfs_kit::unblock(move || agentfs_disk::Disk::open(dir)).await?;
    Ok(disk.gitignore(gitignore).sync(sync).with_settings(settings))
}

#[cfg(feature = "disk")]
pub(super) async fn disk(url: &mut Url, settings: Settings) -> Result<Source> {
    let dir = if url.flag("virtual_mode", true)? { url.path()? } else { "/".into() };
    let disk = open_dir(url, dir, settings).await?;
    let scope = disk.clone().exact_top_names(true);
    Ok(Source::whole(disk).scoped(move |namespace| {
        agentfs_composite::Subtree::new(
            scope.clone(),
            &format!("/{}", agentfs_kit::namespace_key(namespace)),
        )
    }))
}

#[cfg(feature = "sqlite")]
pub(super) async fn sqlite(url: &Url, settings: Settings) -> Result<Source> {
    url.finish()?;
    if url.target.ends_with(":memory:") {
        return Err(crate::invalid("sqlite: needs a file. For memory, use state:"));
    }
    let path = url.path()?;
    let store = agentfs_store::SqliteStore::open_lazy(&path)?.with_settings(settings);
    match store.check().await {
        // As with a server that is down, only its own paths fail, and only until there is room.
        Err(error) if error.kind() == agentfs_core::ErrorKind::NoSpace => {
            agentfs_kit::log_failure(&error)
        }
        checked => checked?,
    }
    Ok(Source {
        own_files: crate::shield::database_files(path).await?,
        ..Source::whole(store.clone()).scoped(move |namespace| store.scope(namespace))
    })
}

#[cfg(feature = "postgres")]
pub(super) async fn postgres(url: &mut Url, settings: Settings) -> Result<Source> {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

    // Consoles print these for other clients, whose pools and sockets they tune.
    url.ignore(&[
        "keepalives",
        "keepalives_count",
        "keepalives_idle",
        "keepalives_interval",
        "pool_mode",
        "pool_timeout",
        "prepared_statement_cache_size",
        "sslnegotiation",
        "statement_cache_size",
        "supa",
        "uselibpqcompat",
    ]);
    let mut passed = Vec::new();
    for name in [
        "application_name",
        "channel_binding",
        "connect_timeout",
        "connection_limit",
        "dbname",
        "host",
        "hostaddr",
        "idle_timeout",
        "options",
        "password",
        "pgbouncer",
        "pool_size",
        "port",
        "schema",
        "ssl",
        "sslaccept",
        "sslcert",
        "sslkey",
        "sslmode",
        "sslrootcert",
        "user",
    ] {
        passed.extend(
            url.text(name)?
                .map(|value| format!("{name}={}", utf8_percent_encode(&value, NON_ALPHANUMERIC))),
        );
    }
    url.finish()?;
    let address = format!("postgres:{}?{}", url.target, passed.join("&"));
    let store = agentfs_store::PostgresStore::connect_lazy(&address)?.with_settings(settings);
    super::tolerate_outage(store.check()).await?;
    Ok(Source::default().scoped(move |namespace| store.scope(namespace)))
}

#[cfg(feature = "redis")]
pub(super) async fn redis(url: &Url, settings: Settings) -> Result<Source> {
    url.finish()?;
    let store = agentfs_redis::RedisStore::connect_lazy(&format!("{}:{}", url.scheme, url.target))?
        .with_settings(settings);
    super::tolerate_outage(store.check()).await?;
    Ok(Source::default().scoped(move |namespace| store.scope(namespace)))
}
