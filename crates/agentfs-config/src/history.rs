//! Putting a history and a draft directly above a layout's mounts (rules H1, H7 and Y1).

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use agentfs_composite::Subtree;
use agentfs_core::{Backend, Error, Filter, Result, VirtualPath};
use agentfs_history::{Access, Draft, History};
use agentfs_kit::{Namespace, namespace_key};
use agentfs_policy::{Mode, Operation, Rule, readable, writable};
use agentfs_state::State;
use serde::Deserialize;

use crate::{
    Config, Opener, Source, invalid,
    lenient::Plain,
    side_stores::{Stores, key},
    within,
};

/// The `[history]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HistoryEntry {
    enabled: Option<Plain<bool>>,
    pub(crate) store: Option<String>,
    max_bytes: Option<Plain<u64>>,
    build_output: Option<Vec<String>>,
}

/// The `[drafts]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DraftsEntry {
    pub(crate) store: Option<String>,
}

/// A layout under its history and its draft, where it has them.
pub(crate) struct Recorded {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) history: Option<History>,
    pub(crate) draft: Option<Draft>,
    pub(crate) own_files: Vec<PathBuf>,
}

fn access(config: &Config) -> Result<Access> {
    // A project's own rules keep an agent from its git's settings. They do not bind its owner.
    let mut rules = config.rules[config.project_rules..].to_vec();
    if config.read_only {
        rules.insert(0, Rule::new([Operation::Write], ["/**"], Mode::Deny)?);
    }
    let readable =
        if config.rules.is_empty() { Filter::default() } else { readable(&config.rules) };
    Ok(Access::new(readable, writable(&rules)))
}

pub(crate) fn is_on(config: &Config) -> bool {
    match &config.history {
        Some(entry) => entry.enabled.as_ref().is_none_or(|it| it.0),
        None => config.history_home().is_some(),
    }
}

/// Erases the opener's history, and says whether there was anything in it.
pub(crate) async fn erase(
    opener: &Opener,
    config: &Config,
    mounts: &BTreeMap<String, String>,
) -> Result<bool> {
    let stores = Stores { opener, config, mounts, project: config.history_home() };
    let url = config.history.as_ref().and_then(|entry| entry.store.as_ref());
    let journal = stores.part(&stores.open("history", url).await?, "history")?;
    let history = History::builder(State::new(), journal).build();
    // One that cannot be read must still be erased.
    let was_empty = history.log(1).await.is_ok_and(|steps| steps.is_empty());
    history.erase().await?;
    Ok(!was_empty)
}

/// Each directory that has the opener's history or drafts: what it has, and the store that it is in.
pub(crate) async fn parts(
    opener: &Opener,
    config: &Config,
    mounts: &BTreeMap<String, String>,
) -> Result<Vec<(&'static str, Source, VirtualPath)>> {
    let stores = Stores { opener, config, mounts, project: config.project_data.as_deref() };
    let journals = config.history.as_ref().and_then(|entry| entry.store.as_ref());
    let mut parts = vec![(
        "drafts",
        stores.open_source("drafts", store_of_drafts(config)).await?,
        stores.top()?,
    )];
    // It may have been on at some time.
    for project in BTreeSet::from([stores.project, config.history_home()]) {
        let stores = Stores { project, ..stores };
        parts.push(("history", stores.open_source("history", journals).await?, stores.top()?));
    }
    // Drafts may be in the history's store.
    if journals.is_some() && store_of_drafts(config) == journals {
        parts.remove(0);
    }
    Ok(parts)
}

fn store_of_drafts(config: &Config) -> Option<&String> {
    // Only a disk can hold a project's modes and links.
    let beside_history = config.history.as_ref().filter(|_| config.project_data.is_none());
    config.drafts.store.as_ref().or_else(|| beside_history?.store.as_ref())
}

pub(crate) async fn record(
    opener: &Opener,
    config: &Config,
    mut backend: Arc<dyn Backend>,
    mounts: &BTreeMap<String, String>,
) -> Result<Recorded> {
    let stores = Stores { opener, config, mounts, project: config.project_data.as_deref() };
    let of_history = Stores { project: config.history_home(), ..stores };
    let entry = config.history.clone().unwrap_or_default();
    let access = access(config)?;
    let journals = if is_on(config) {
        Some(of_history.open("history", entry.store.as_ref()).await?)
    } else {
        None
    };
    let history_of = |files: &Arc<dyn Backend>, journal: Subtree| {
        let mut builder = History::builder(files.clone(), journal).access(access.clone());
        if let Some(Plain(bytes)) = entry.max_bytes {
            builder = builder.max_bytes(bytes);
        }
        if let Some(names) = &entry.build_output {
            builder = builder.build_output(names);
        }
        // `--project` has the same history, and memories of its own at the same path.
        let others = mounts
            .iter()
            .filter(|(prefix, _)| config.workspace_data.is_some() && *prefix != "/workspace");
        for (prefix, place) in others {
            builder = builder.label(prefix.parse()?, key([&place[..]]));
        }
        Ok::<_, Error>(builder.build())
    };
    let mut history = None;
    let mut draft = None;
    if let Some(journals) = &journals {
        let of_files = history_of(&backend, of_history.part(journals, "history")?)?;
        backend = Arc::new(of_files.clone());
        history = Some(of_files);
    }

    // The history beneath a draft records only its apply. The one above it has its steps.
    if let Some(name) = &opener.draft {
        let name = namespace_key(&Namespace::new([name]).map_err(|_| {
            invalid("a draft's name must have from 1 to 4,096 bytes, and no '*' or '?'")
        })?);
        let store = stores.open("drafts", store_of_drafts(config)).await?;
        // A draft is this layout's own, even where the history is the project's.
        let journals = match journals {
            Some(_) if config.workspace_data.is_some() => {
                Some(stores.open("history", entry.store.as_ref()).await?)
            }
            journals => journals,
        };
        let journal =
            journals.map(|it| stores.part(&it, &format!("draft-history/{name}"))).transpose()?;
        let mut builder = Draft::builder(backend, stores.part(&store, &format!("drafts/{name}"))?);
        if let Some(journal) = &journal {
            builder = builder.journal(journal.clone());
        }
        let opened = builder.access(access.clone()).open().await?;
        backend = Arc::new(opened.clone());
        draft = Some(opened);
        if let Some(journal) = journal {
            let of_draft = history_of(&backend, journal)?;
            backend = Arc::new(of_draft.clone());
            history = Some(of_draft);
        }
    }
    let own_files =
        stores.own_files(entry.store.as_ref()).await.map_err(|e| within("history", e))?;
    Ok(Recorded { backend, history, draft, own_files })
}
