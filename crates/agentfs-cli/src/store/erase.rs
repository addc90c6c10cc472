//! `store erase`.

use std::collections::BTreeSet;

use agentfs_config::Store;
use agentfs_core::{Backend, BackendExt, ErrorKind, VirtualPath};
use agentfs_kit::{
    catalog::{self, NAMES, NO_NAMESPACE},
    with_note,
};
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{
    AT_ONCE, list,
    spaces::{Space, Under, report_unnamed},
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
                Ok(())
            }
            Ok(()) => Ok(()),
        };
        stream::iter(&spaces).map(Ok).try_for_each_concurrent(AT_ONCE, erase_one).await?;
        match purge(store, &spaces).await {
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

/// The name goes last, so that a run which is cut short can be made again.
async fn erase(store: &Store, space: &Space) -> agentfs_core::Result<()> {
    let key = &space.name.key;
    remove(&*space.files, "/").await?;
    // Where a namespace is a directory, that too has its name.
    if !store.catalog.own_paths().is_open() {
        remove(&*store.catalog.files(NO_NAMESPACE)?, key).await?;
    }
    if catalog::is_hash(key) {
        remove(&*store.catalog.files(NAMES)?, key).await?;
    }
    Ok(())
}

/// It runs even if no namespace was found, since an earlier run may have got no further than this.
async fn purge(store: &Store, spaces: &[Space]) -> agentfs_core::Result<Vec<String>> {
    let mut erased = Vec::new();
    for key in spaces.iter().map(|space| &space.name.key) {
        erased.push((key.clone(), VirtualPath::root()));
        if catalog::is_hash(key) {
            erased.push((NAMES.to_owned(), VirtualPath::parse(key)?));
        }
    }
    store.catalog.purge(&erased).await
}

async fn remove(files: &dyn Backend, path: &str) -> agentfs_core::Result<()> {
    match files.remove(path).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}
