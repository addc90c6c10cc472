//! Memory, disks, databases, and LangSmith's hub.

#![cfg_attr(not(feature = "full"), allow(unused_imports, reason = "some schemes are left out"))]

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use agentfs_core::Result;
use agentfs_kit::{Namespace, Settings, unblock};
use agentfs_state::State;
use parking_lot::Mutex;

use super::{outage::tolerate_outage, site::Site};
use crate::{
    apply::Apply, directories::Directories, error::invalid, host::database_files,
    location::Location, source::Source, url::Url,
};

/// What a `state:` may hold, unless its URL says otherwise. Offloaded results go there by default.
const STATE_BYTES: u64 = 512 << 20;

pub(super) fn memory(url: &mut Url, settings: Settings) -> Result<Source> {
    let max_bytes = url.number("max_bytes")?.unwrap_or(STATE_BYTES.max(settings.max_file_bytes));
    url.finish()?;
    let fresh = move || State::new().with_settings(settings).with_max_bytes(max_bytes);
    let states = Mutex::new(HashMap::<Namespace, State>::new());
    let whole = fresh();
    Ok(Source { scratch: Some(whole.clone()), ..Source::whole(whole) }.scoped(move |namespace| {
        Ok(states.lock().entry(namespace.clone()).or_insert_with(fresh).clone())
    }))
}

/// Takes the last options of a URL that names a directory, and opens it.
#[cfg(feature = "disk")]
pub(super) async fn open_dir(
    at: &mut Location,
    dir: PathBuf,
    site: &Site,
) -> Result<agentfs_disk::Disk> {
    use agentfs_disk::{Disk, IndexLimits};

    let url = &mut at.url;
    let gitignore = url.flag("gitignore", true)?;
    let sync = url.flag("sync", true)?;
    let is_private = url.flag("private", false)?;
    let limits = IndexLimits::new().apply(url.number("index_from")?, IndexLimits::min_files);
    let max_bytes = url.number("index_bytes")?;
    url.finish()?;
    let mut disk = unblock(move || Disk::open(dir)).await?;
    if site.live_index && max_bytes != Some(0) {
        disk = disk.live_index(limits.apply(max_bytes, IndexLimits::max_bytes));
    }
    Ok(disk.gitignore(gitignore).sync(sync).private(is_private).with_settings(at.settings))
}

#[cfg(feature = "disk")]
pub(super) async fn disk(at: &mut Location, dir: PathBuf, site: &Site) -> Result<Source> {
    let disk = open_dir(at, dir, site).await?;
    // A disk keeps nothing beside its files, and its index is only in memory.
    let dirs = Directories { top: Arc::new(disk.clone().holds_namespaces(true)), remains: None };
    Ok(Source { whole: Some(Arc::new(disk)), ..Source::from_catalog(dirs) })
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
fn no_database() -> agentfs_core::Error {
    invalid("there is no agentfs database there, and none was made. Check the URL")
}

#[cfg(feature = "sqlite")]
pub(super) async fn sqlite(
    url: &mut Url,
    path: PathBuf,
    settings: Settings,
    site: &Site,
) -> Result<Source> {
    use agentfs_store::SqliteStore;

    let index_from = url.number("index_from")?;
    url.finish()?;
    if site.must_exist {
        let path = path.clone();
        // SQLite takes an empty file for a new database.
        if !unblock(move || Ok(path.metadata().is_ok_and(|file| file.len() > 0))).await? {
            return Err(no_database());
        }
    }
    let store = SqliteStore::open_lazy(&path)?.with_settings(settings);
    let store = store.apply(index_from, SqliteStore::index_from);
    match store.check().await {
        // As with a server that is down, only its own paths fail, and only until there is room.
        Err(error) if error.kind() == agentfs_core::ErrorKind::NoSpace => {
            agentfs_kit::log_failure(&error)
        }
        checked => checked?,
    }
    let own_files = database_files(path).await?;
    let source = |store| Source {
        own_files: own_files.clone(),
        ..Source::from_store(store, |it: &SqliteStore, namespace| it.scope(namespace))
    };
    let for_readers = Some(source(store.clone().index_in_background(false)).into());
    Ok(Source { for_readers, ..source(store) })
}

#[cfg(feature = "postgres")]
pub(super) async fn postgres(url: &mut Url, settings: Settings, site: &Site) -> Result<Source> {
    use agentfs_store::PostgresStore;
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

    /// Consoles print these for other clients, whose pools and sockets they tune.
    const IGNORED: &str = "keepalives keepalives_count keepalives_idle keepalives_interval \
        pool_mode pool_timeout prepared_statement_cache_size sslnegotiation statement_cache_size \
        supa uselibpqcompat";
    const PASSED_ON: &str = "application_name channel_binding connect_timeout connection_limit \
        dbname host hostaddr idle_timeout options password pgbouncer pool_size port schema ssl \
        sslaccept sslcert sslkey sslmode sslrootcert user";

    url.options.retain(|(name, _)| !IGNORED.split(' ').any(|it| it == name));
    let mut passed = Vec::new();
    for name in PASSED_ON.split(' ') {
        let Some(mut value) = url.text(name)? else { continue };
        let is_file = value != "system" && !value.starts_with("-----");
        if is_file && ["sslcert", "sslkey", "sslrootcert"].contains(&name) {
            value = url.host_path(&value)?.to_string_lossy().into_owned();
        }
        passed.push(format!("{name}={}", utf8_percent_encode(&value, NON_ALPHANUMERIC)));
    }
    let index_from = url.number("index_from")?;
    url.finish()?;
    let address = format!("postgres:{}?{}", url.target, passed.join("&"));
    let store = PostgresStore::connect_lazy(&address)?.with_settings(settings);
    let store = store.apply(index_from, PostgresStore::index_from);
    if site.must_exist && !store.has_tables().await? {
        return Err(no_database());
    }
    tolerate_outage(store.check()).await?;
    let source = |store| Source::from_store(store, |it: &PostgresStore, name| it.scope(name));
    let for_readers = Some(source(store.clone().index_in_background(false)).into());
    Ok(Source { for_readers, ..source(store) })
}

#[cfg(feature = "redis")]
pub(super) async fn redis(url: &Url, settings: Settings) -> Result<Source> {
    url.finish()?;
    let store = agentfs_redis::RedisStore::connect_lazy(&format!("{}:{}", url.scheme, url.target))?
        .with_settings(settings);
    tolerate_outage(store.check()).await?;
    Ok(Source::from_store(store, |it, namespace| it.scope(namespace)))
}

#[cfg(feature = "langsmith")]
pub(super) fn hub(url: &Url, settings: Settings) -> Result<Source> {
    url.finish()?;
    let (first, rest) = url.name_and_rest()?;
    let hub = agentfs_langsmith::Client::from_env()?
        .hub([first, rest].join("/").trim_end_matches('/'))?;
    Ok(Source::whole(hub.with_settings(settings)))
}
