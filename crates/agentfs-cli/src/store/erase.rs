//! `store erase`.

use std::collections::BTreeSet;

use agentfs_config::Store;
use agentfs_core::VirtualPath;
use agentfs_kit::{
    catalog::{self, NO_NAMESPACE},
    with_note,
};
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{
    list,
    spaces::{Space, Under, report_unnamed},
    tasks::AT_ONCE,
};
use crate::{
    progress::Progress,
    terminal::{Terminal, count_of},
};

pub(super) async fn run(
    store: &Store,
    under: &Under,
    is_confirmed: bool,
    progress: &Progress,
    terminal: Terminal,
) -> Result<u8> {
    let mut keys = BTreeSet::from_iter(store.catalog.keys().await?);
    keys.extend(store.catalog.past_keys().await?);
    let mut spaces = under.find_among(Vec::from_iter(keys), store, progress).await?;
    // In a bucket or on a disk, the files in no namespace may be anybody's.
    spaces.retain(|space| space.name.key != NO_NAMESPACE);
    // So may a directory whose name only looks like one of our hashes.
    if under.is_everything() && !store.catalog.own_paths().is_open() {
        let unnamed = spaces.extract_if(.., |space| space.name.namespace.is_none());
        report_unnamed(unnamed.count() as u64, progress);
    }
    let measured = list::measure(spaces.clone(), progress).await?;
    let mut remains = Vec::new();
    if is_confirmed {
        let erase_one = async |space: &Space| match erase(store, space).await {
            Err(error) if error.is_retryable() => Err(error),
            Err(error) => {
                progress.failed(space.name.blame(error));
                Ok(Vec::new())
            }
            erased => erased,
        };
        let erased =
            stream::iter(&spaces).map(erase_one).buffer_unordered(AT_ONCE).try_concat().await?;
        // It runs even if no namespace was found, since an earlier run may have got no further.
        match store.catalog.purge(&erased).await {
            Ok(notes) => remains = notes,
            Err(error) => {
                let note = "The deleted files' bytes are still in the store, so erase them again";
                progress.failed(with_note(error, note));
            }
        }
    }

    let totals = progress.finish();
    let files = count_of(measured.iter().map(|(_, tally)| tally.files).sum(), "file");
    let what = format!("{files} in {}", count_of(measured.len() as u64, "namespace"));
    let summary = match (is_confirmed, totals.failures.len()) {
        (false, _) => format!("would erase {what}. Nothing was deleted: add --yes"),
        (true, 0) => format!("erased {what}"),
        (true, failures) => format!("tried to erase {what}; {failures} FAILED"),
    };
    let json = || {
        json!({
            "dry_run": !is_confirmed,
            "namespaces": list::as_json(&measured),
            "failures": totals.failures,
            "remains": remains,
        })
    };
    let notes = remains.iter().map(|note| format!("remains: {note}"));
    terminal.show(json, list::as_table(&measured).chain([summary]).chain(notes))?;
    Ok(totals.exit_status())
}

/// Gives what to purge.
async fn erase(store: &Store, space: &Space) -> agentfs_core::Result<Vec<(String, VirtualPath)>> {
    let mut erased = match &space.name.namespace {
        Some(namespace) => store.erase_threads_listed_in(namespace).await?,
        None => Vec::new(),
    };
    erased.extend(catalog::erase(&*store.catalog, &space.name.key, &VirtualPath::root()).await?);
    Ok(erased)
}
