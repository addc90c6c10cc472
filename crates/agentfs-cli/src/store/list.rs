//! `store list`.

use agentfs_core::{GlobOptions, Tally};
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{
    spaces::Space,
    tasks::{AT_ONCE, in_background},
};
use crate::{progress::Progress, terminal::Terminal};

pub(super) type Measured = Vec<(Space, Tally)>;

/// Each of the namespaces that has files, with their totals.
pub(super) async fn measure(spaces: Vec<Space>, progress: &Progress) -> Result<Measured> {
    let measure_one = |space: Space| {
        let progress = progress.clone();
        in_background(async move {
            let found = space.list(GlobOptions::all().only_totals(true), &progress).await?;
            Ok((space, found.totals()))
        })
    };
    let mut all: Measured =
        stream::iter(spaces).map(measure_one).buffered(AT_ONCE).try_collect().await?;
    all.retain(|(_, totals)| totals.files > 0);
    Ok(all)
}

pub(super) fn show(all: &Measured, terminal: Terminal) -> Result<()> {
    terminal.show(|| json!({"namespaces": as_json(all)}), as_table(all))
}

pub(super) fn as_json(all: &Measured) -> Value {
    let describe = |(Space { name, .. }, totals): &(Space, Tally)| {
        json!({
            "namespace": name.components(),
            "key": name.key,
            "files": totals.files,
            "bytes": totals.bytes,
        })
    };
    all.iter().map(describe).collect()
}

pub(super) fn as_table(all: &Measured) -> impl Iterator<Item = String> {
    let heading = format!("{:>9} {:>14}  NAMESPACE", "FILES", "BYTES");
    let row = |(space, totals): &(Space, Tally)| {
        format!("{:>9} {:>14}  {}", totals.files, totals.bytes, space.name)
    };
    std::iter::once(heading).chain(all.iter().map(row))
}
