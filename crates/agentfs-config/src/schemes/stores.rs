//! Memory, disks and databases.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use agentfs_kit::{Namespace, Settings};
use agentfs_state::State;

use crate::Source;
#[cfg(any(feature = "disk", feature = "sqlite", feature = "postgres", feature = "redis"))]
use {crate::url::Url, agentfs_core::Result};

pub(crate) fn memory(settings: Settings, max_bytes: u64) -> Source {
    let fresh = move || State::new().with_settings(settings).with_max_bytes(max_bytes);
    let states = Mutex::new(HashMap::<Namespace, State>::new());
    let whole = fresh();
    Source { scratch: Some(whole.clone()), ..Source::whole(whole) }.scoped(move |namespace| {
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
    let gitignore = url.flag("gitignore", true)?;
    let sync = url.flag("sync", true)?;
    let is_private = url.flag("private", false)?;
    let mut limits = agentfs_disk::IndexLimits::new();
    if let Some(files) = url.number("index_from")? {
        limits = limits.min_files(files);
    }
    let max_bytes = url.number("index_bytes")?;
    if let Some(bytes) = max_bytes {
        limits = limits.max_bytes(bytes);
    }
    url.finish()?;
    let mut disk = agentfs_kit::unblock(move || agentfs_disk::Disk::open(dir)).await?;
    if url.is_lasting && max_bytes != Some(0) {
        disk = disk.live_index(limits);
    }
    Ok(disk.gitignore(gitignore).sync(sync).private(is_private).with_settings(settings))
}

#[cfg(feature = "disk")]
pub(super) async fn disk(url: &mut Url, settings: Settings) -> Result<Source> {
    let dir = if url.flag("virtual_mode", true)? { url.path()? } else { "/".into() };
    let disk = open_dir(url, dir, settings).await?;
    let dirs = super::directories::Directories::new(disk.clone());
    let source = Source::whole(disk).listed_by(dirs.clone());
    Ok(source.scoped(move |namespace| dirs.by_key(&agentfs_kit::namespace_key(namespace))))
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
fn no_database() -> agentfs_core::Error {
    crate::invalid("there is no agentfs database there, and none was made. Check the URL")
}

#[cfg(feature = "sqlite")]
pub(super) async fn sqlite(url: &mut Url, settings: Settings) -> Result<Source> {
    let index_from = url.number("index_from")?;
    url.finish()?;
    if url.target.ends_with(":memory:") {
        return Err(crate::invalid("sqlite: needs a file. For memory, use state:"));
    }
    let path = url.path()?;
    if url.must_exist {
        let path = path.clone();
        let size = agentfs_kit::unblock(move || Ok(path.metadata().map(|file| file.len())));
        // SQLite takes an empty file for a new database.
        if !size.await?.is_ok_and(|bytes| bytes > 0) {
            return Err(no_database());
        }
    }
    let mut store = agentfs_store::SqliteStore::open_lazy(&path)?.with_settings(settings);
    if let Some(threshold) = index_from {
        store = store.index_from(threshold);
    }
    match store.check().await {
        // As with a server that is down, only its own paths fail, and only until there is room.
        Err(error) if error.kind() == agentfs_core::ErrorKind::NoSpace => {
            agentfs_kit::log_failure(&error)
        }
        checked => checked?,
    }
    let own_files = crate::shield::database_files(path).await?;
    let source = |store: agentfs_store::SqliteStore| {
        let source = Source { own_files: own_files.clone(), ..Source::whole(store.clone()) };
        source.listed_by(store.clone()).scoped(move |namespace| store.scope(namespace))
    };
    let for_readers = Some(source(store.clone().index_in_background(false)).into());
    Ok(Source { for_readers, ..source(store) })
}

#[cfg(feature = "postgres")]
pub(super) async fn postgres(url: &mut Url, settings: Settings) -> Result<Source> {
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
        if let Some(mut value) = url.text(name)? {
            if ["sslcert", "sslkey", "sslrootcert"].contains(&name)
                && value != "system"
                && !value.starts_with("-----")
            {
                value = url.host_path(&value)?.to_string_lossy().into_owned();
            }
            passed.push(format!("{name}={}", crate::url::encode(&value)));
        }
    }
    let index_from = url.number("index_from")?;
    url.finish()?;
    let address = format!("postgres:{}?{}", url.target, passed.join("&"));
    let mut store = agentfs_store::PostgresStore::connect_lazy(&address)?.with_settings(settings);
    if let Some(threshold) = index_from {
        store = store.index_from(threshold);
    }
    if url.must_exist && !store.has_tables().await? {
        return Err(no_database());
    }
    super::tolerate_outage(store.check()).await?;
    let source = |store: agentfs_store::PostgresStore| {
        Source::default().listed_by(store.clone()).scoped(move |namespace| store.scope(namespace))
    };
    let for_readers = Some(source(store.clone().index_in_background(false)).into());
    Ok(Source { for_readers, ..source(store) })
}

#[cfg(feature = "redis")]
pub(super) async fn redis(url: &Url, settings: Settings) -> Result<Source> {
    url.finish()?;
    let store = agentfs_redis::RedisStore::connect_lazy(&format!("{}:{}", url.scheme, url.target))?
        .with_settings(settings);
    super::tolerate_outage(store.check()).await?;
    Ok(Source::default().listed_by(store.clone()).scoped(move |namespace| store.scope(namespace)))
}
