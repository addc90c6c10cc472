//! What a thread keeps in a store: the files of each `state:`, and which sandboxes it has.

use std::path::PathBuf;

use agentfs_core::{Result, VirtualPath};
use agentfs_kit::Settings;
use agentfs_state::Checkpointer;

use crate::{
    context::{Context, Purpose},
    error::{invalid, within},
    host::{data_dir, database_files},
    location::{Kind, Location},
    source::Source,
};

/// The thread of an identity that names none, where the configuration names a store for threads.
pub(crate) const DEFAULT_THREAD: &str = "default";

/// The files that `thread` has for the mount at `prefix`.
pub(crate) async fn open(
    context: &Context,
    store: Option<&Location>,
    prefix: &VirtualPath,
    thread: &str,
    settings: Settings,
) -> Result<Source> {
    let store = open_store(context, store).await?;
    let files = checkpointer(context, &store)?.for_mount(prefix)?.write_through(thread)?;

    let mut own_files = store.own_files.clone();
    for mount in store.backend(None)?.capabilities().mounts() {
        own_files.extend(mount.host_dir.as_ref().map(|dir| dir.join("threads")));
    }
    Ok(Source { own_files, ..Source::whole(files.with_settings(settings)) })
}

/// Where the thread notes its sandboxes, if there is a thread that may keep any.
pub(crate) async fn open_sandbox_notes(
    context: &Context,
    store: Option<&Location>,
) -> Result<Option<Source>> {
    // A layout's default thread never ends, so it would outlive any sandbox.
    let is_named = |id: &&String| context.purpose == Purpose::Alone || *id != DEFAULT_THREAD;
    let Some(thread) = context.thread.as_ref().filter(is_named) else { return Ok(None) };
    // They are kept as the files of a `state:` that was mounted here would be.
    let prefix = VirtualPath::parse("/.agentfs-sandboxes")?;
    open(context, store, &prefix, thread, Settings::new()).await.map(Some)
}

pub(crate) fn checkpointer(context: &Context, store: &Source) -> Result<Checkpointer> {
    let backend = store.backend(None).map_err(within("checkpoints"))?;
    let checkpointer = Checkpointer::new(backend).owned_by(&context.vars);
    Ok(if context.purpose == Purpose::Alone { checkpointer } else { checkpointer.never_adopting() })
}

/// The store that is named for checkpoints, or else a database in the user's data directory.
fn or_default(named: Option<&Location>) -> Result<Location> {
    named.cloned().map_or_else(|| Ok(Location::sqlite(data_dir()?.join("threads.db"))), Ok)
}

pub(crate) async fn open_store(context: &Context, named: Option<&Location>) -> Result<Source> {
    let store = or_default(named)?.private();
    if store.kind == Kind::State {
        return Err(invalid("checkpoints must go to storage that lasts"));
    }
    context.open(&store, context.site()).await.map_err(within("checkpoints"))
}

/// Where on this host a store of checkpoints is, without opening it.
pub(crate) async fn own_files(named: Option<&Location>) -> Result<Vec<PathBuf>> {
    let store = or_default(named)?;
    match store.kind {
        Kind::Sqlite(file) => database_files(file).await,
        Kind::Disk(dir) if store.namespace.is_empty() => Ok(vec![dir.join("threads")]),
        _ => Ok(Vec::new()),
    }
}
