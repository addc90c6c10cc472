//! The list of an identity's threads (rule N9).
//!
//! A thread's files, history and drafts are each stored under a hash of its id and its owner. Without
//! the ids, whoever erases that owner could not find them.

use std::collections::BTreeMap;

use agentfs_core::{
    Backend, BackendExt, Download, Error, ErrorKind, GlobOptions, Result, VirtualPath,
};
use agentfs_kit::{Namespace, background, log_failure};
use serde::{Deserialize, Serialize};

use crate::{Config, Opener, Source, identity, opener::Purpose, side_stores::key, threads};

/// The last component of a namespace that has only such lists.
const MARK: &str = "=threads";
const TOP: &str = "/threads/=owners";

#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) thread: String,
}

pub(crate) fn is_list(namespace: &Namespace) -> bool {
    namespace.components().last().is_some_and(|last| last == MARK)
}

/// The store that has the opener's list, and the list's directory there.
///
/// Threads that are in no namespace are listed in one that starts with the owner's values. An erase of
/// all that is `--under` a user or a tenant then finds them.
pub(crate) async fn locate(opener: &Opener, config: &Config) -> Result<(Source, VirtualPath)> {
    let named = config.threads.store.clone().or(threads::named_stores(config)?.into_iter().next());
    let mut store = threads::open_store(opener, named).await?;
    let is_dir = store.whole.as_ref().is_some_and(|files| files.capabilities().has_real_files());
    let values =
        identity::values_in_order(config, &opener.vars)?.into_iter().chain([MARK.to_owned()]);
    if store.namespace.is_empty()
        && store.has_namespaces()
        && !is_dir
        && let Ok(own) = Namespace::new(values)
    {
        store.namespace = own.components().to_vec();
    }
    let owner = key(opener.vars.iter().flat_map(|(name, value)| [&name[..], &value[..]]));
    Ok((store, VirtualPath::parse(TOP)?.join(&owner)?))
}

/// Adds the opener's thread. The caller does not wait, since the store may be down.
pub(crate) fn add(opener: &Opener, config: &Config) {
    let is_owned = !opener.vars.is_empty() && !matches!(opener.purpose, Purpose::Trial(_));
    let Some(thread) = opener.thread.clone().filter(|_| is_owned) else { return };
    let (opener, config) = (opener.clone(), config.clone());
    let add = async move {
        let (store, dir) = locate(&opener, &config).await?;
        let (files, file) = (store.backend(None)?, dir.join(&key([&thread[..]]))?);
        if !store.read_only && !files.exists(file.as_str()).await? {
            let listed = serde_json::to_vec(&Listed { variables: opener.vars, thread });
            files.write_bytes(file.as_str(), listed.unwrap_or_default()).await?;
        }
        Ok::<_, Error>(())
    };
    background::spawn(async { drop(Box::pin(add).await.inspect_err(log_failure)) });
}

/// The threads in one list, or with no `dir`, in all the lists that `files` has.
pub(crate) async fn read(files: &dyn Backend, dir: Option<&VirtualPath>) -> Result<Vec<Listed>> {
    let top = VirtualPath::parse(TOP)?;
    let found = match files.glob(dir.unwrap_or(&top), GlobOptions::all()).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        found => found?.files,
    };
    let paths = Vec::from_iter(found.into_iter().map(|file| file.path));
    let parse = |file: Result<Download>| {
        let damaged = |cause| {
            Error::new(ErrorKind::Incompatible, "the list of threads is damaged").with_source(cause)
        };
        serde_json::from_slice(&file?.bytes).map_err(damaged)
    };
    files.download(&paths, Default::default()).await.into_iter().map(parse).collect()
}
