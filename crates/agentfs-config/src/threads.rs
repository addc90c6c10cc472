//! What a thread keeps in a store: the files of each `state:`, and which sandboxes it has.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use agentfs_core::{Result, VirtualPath};
use agentfs_kit::Settings;
use agentfs_state::Checkpointer;
use serde::Deserialize;

use crate::{
    Config, Opener, Source, config::data_file, history, invalid, mounts, opener::Purpose, schemes,
    shield::database_files, side_stores, url::Url, within,
};

/// The thread of an identity that names none, where the configuration names a store for threads.
pub(crate) const DEFAULT_THREAD: &str = "default";
/// What a `state:` may hold, unless its URL says otherwise. Offloaded results go there by default.
const STATE_BYTES: u64 = 512 << 20;

/// The `[threads]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ThreadsEntry {
    pub(crate) store: Option<String>,
}

/// The URL of each `state:` in a configuration.
fn states(config: &Config) -> Result<Vec<Url>> {
    let urls = mounts::entries(config)?.into_iter().filter_map(|(_, url)| Url::parse(url).ok());
    Ok(urls.filter(|url| url.scheme == "state").collect())
}

/// The entries of a configuration that have a sandbox made elsewhere.
fn sandboxes(config: &Config) -> Result<Vec<(VirtualPath, &str)>> {
    let mut entries = mounts::entries(config)?;
    entries.retain(|(_, url)| Url::parse(url).is_ok_and(|url| schemes::makes_sandbox(&url)));
    Ok(entries)
}

/// Whether a configuration has anything for a thread to keep.
pub(crate) fn has_any_use(config: &Config) -> Result<bool> {
    Ok(!states(config)?.is_empty() || !sandboxes(config)?.is_empty())
}

/// Takes the store that is named for this state's checkpoints, if one is.
fn take_store(config: &Config, state: &mut Url) -> Result<Option<String>> {
    Ok(state.url("checkpoints")?.or_else(|| config.threads.store.clone()))
}

/// The URLs of all the stores that are named for checkpoints.
pub(crate) fn named_stores(config: &Config) -> Result<Vec<String>> {
    let mut stores = Vec::new();
    for mut state in states(config)? {
        stores.extend(take_store(config, &mut state)?);
    }
    if !sandboxes(config)?.is_empty() {
        stores.extend(config.threads.store.clone());
    }
    Ok(stores)
}

pub(crate) async fn open_state(
    opener: &Opener,
    config: &Config,
    prefix: &VirtualPath,
    mut url: Url,
) -> Result<Source> {
    let settings = url.settings()?;
    let store = take_store(config, &mut url)?;
    let max_bytes = url.number("max_bytes")?.unwrap_or(STATE_BYTES.max(settings.max_file_bytes));
    url.finish()?;
    if url.has_target() {
        return Err(invalid("state: takes no path"));
    }
    let Some(thread) = &opener.thread else {
        // Other runs of this layout keep their threads there.
        let own_files = checkpoint_files(store).await.unwrap_or_default();
        return Ok(Source { own_files, ..schemes::memory(settings, max_bytes) });
    };
    open_thread(opener, store, prefix, thread, settings).await
}

/// Where the thread notes its sandboxes, if there is a thread that may keep any.
#[cfg(feature = "exec")]
pub(crate) async fn open_sandbox_notes(opener: &Opener, config: &Config) -> Result<Option<Source>> {
    /// They are kept as the files of a `state:` that was mounted here would be.
    const PREFIX: &str = "/.agentfs-sandboxes";
    // A layout's default thread never ends, so it would outlive any sandbox.
    let is_named = |thread: &&String| opener.purpose == Purpose::Alone || *thread != DEFAULT_THREAD;
    let Some(thread) = opener.thread.as_ref().filter(is_named) else { return Ok(None) };
    let store = config.threads.store.clone();
    let prefix = VirtualPath::parse(PREFIX)?;
    open_thread(opener, store, &prefix, thread, Settings::new()).await.map(Some)
}

/// The files that a thread has for one mount.
async fn open_thread(
    opener: &Opener,
    store: Option<String>,
    prefix: &VirtualPath,
    thread: &str,
    settings: Settings,
) -> Result<Source> {
    let store = open_store(opener, store).await?;
    let files = checkpointer(opener, &store)?.for_mount(prefix)?.write_through(thread)?;

    let mut own_files = store.own_files.clone();
    for mount in store.backend(None)?.capabilities().mounts() {
        own_files.extend(mount.host_dir.as_ref().map(|dir| dir.join("threads")));
    }
    Ok(Source { own_files, ..Source::whole(files.with_settings(settings)) })
}

/// Deletes the opener's thread and its history. Says whether there was one.
pub(crate) async fn remove(opener: &Opener, config: &Config) -> Result<bool> {
    let thread = opener.thread.as_deref().ok_or_else(|| invalid("no thread is named"))?;
    remove_sandboxes(opener, config).await?;
    let mut existed = false;
    for store in all_stores(opener, config).await? {
        existed |= checkpointer(opener, &store)?.remove(thread).await?;
    }
    // A thread that wrote only to other mounts has a history and no files.
    if history::is_on(config) {
        // A project's history is found without its layout, which would begin the thread again.
        let places = match config.history_home() {
            Some(_) => BTreeMap::new(),
            None => Box::pin(mounts::open(opener, config)).await?.places,
        };
        existed |= Box::pin(history::erase(opener, config, &places)).await?;
    }
    Ok(existed)
}

/// Removes the sandboxes that the opener's thread has had made.
#[cfg_attr(not(feature = "exec"), expect(unused_variables, reason = "no sandbox can be made"))]
pub(crate) async fn remove_sandboxes(opener: &Opener, config: &Config) -> Result<()> {
    #[cfg(feature = "exec")]
    for (prefix, url) in sandboxes(config)? {
        let source = Box::pin(mounts::open_at(opener, config, &prefix, url)).await?;
        if let Some(sandbox) = source.hosted {
            sandbox.forget().await?;
        }
    }
    Ok(())
}

/// Every store in which a configuration keeps something of a thread's.
pub(crate) async fn all_stores(opener: &Opener, config: &Config) -> Result<Vec<Source>> {
    let mut urls = BTreeSet::new();
    if !sandboxes(config)?.is_empty() {
        urls.insert(config.threads.store.clone());
    }
    for mut state in states(config)? {
        urls.insert(take_store(config, &mut state)?);
    }
    let mut stores = Vec::new();
    for url in urls {
        stores.push(open_store(opener, url).await?);
    }
    Ok(stores)
}

pub(crate) fn checkpointer(opener: &Opener, store: &Source) -> Result<Checkpointer> {
    let backend = store.backend(None).map_err(|error| within("checkpoints", error))?;
    let checkpointer = Checkpointer::new(backend).owned_by(&opener.vars);
    Ok(if opener.purpose == Purpose::Alone { checkpointer } else { checkpointer.never_adopting() })
}

/// The store that is named for checkpoints, or else a database in the user's data directory.
fn store_url(named: Option<String>) -> Result<String> {
    match named {
        Some(url) => Ok(url),
        None => data_file("threads.db"),
    }
}

pub(crate) async fn open_store(opener: &Opener, url: Option<String>) -> Result<Source> {
    let url = store_url(url)?;
    if Url::parse(&url)?.scheme == "state" {
        return Err(invalid("checkpoints must go to storage that lasts"));
    }
    side_stores::open_private(opener, &url).await.map_err(|error| within("checkpoints", error))
}

/// Where on this host a store of checkpoints is, without opening it.
async fn checkpoint_files(url: Option<String>) -> Result<Vec<PathBuf>> {
    let url = Url::parse(&store_url(url)?)?;
    match &url.scheme[..] {
        "sqlite" => database_files(url.path()?).await,
        "disk" if url.has("namespace") => Ok(Vec::new()),
        "disk" => Ok(vec![url.path()?.join("threads")]),
        _ => Ok(Vec::new()),
    }
}
