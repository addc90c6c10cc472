//! Building, replacing and dropping segments. Each step is one transaction, so a kill loses only work.

use std::time::{Duration, SystemTime};

use agentfs_core::{Download, Result, VirtualPath};
use agentfs_kit::{Get, Scan, micros, unblock};

use super::{
    Segment, Tables, Thresholds, all_paths, just_after,
    layout::{self, Block, Built},
};
use crate::rows::{self, EntryRow};

/// Other processes leave a segment to the one that has claimed it for this long. That only saves
/// work: of two that build it, the first to finish wins.
pub(super) const CLAIM_TIME: Duration = Duration::from_secs(30);

/// A larger file would fill any sketch, and is left to its signature.
const MAX_FILE_BYTES: u64 = 256 << 10;
const LISTED_FILES: usize = 2048;
const BATCH_BYTES: u64 = 4 << 20;
/// More than a segment has files.
const MAX_SETTLED: usize = 300_000;

impl Segment {
    pub(super) fn is_stale(&self, limits: Thresholds) -> bool {
        self.blocks.is_none() || self.changed.len() >= limits.stale_changes()
    }
}

/// Goes over the namespace once, whoever else is at work on it. Says whether it has an index.
pub(crate) async fn update_now(tables: &impl Tables) -> Result<bool> {
    Ok(tables.has_tables().await? && update(tables, Duration::ZERO).await?)
}

/// An index has some of the paths, so it goes when a whole namespace is deleted.
pub(crate) async fn erase_after_delete(tables: &impl Tables, dir: &VirtualPath) {
    let erase = async {
        if dir.is_root() && tables.has_tables().await? {
            tables.drop_index().await?;
        }
        Ok(())
    };
    // The files have gone, and that is what the caller must hear.
    if let Err(error) = erase.await {
        agentfs_kit::log_failure(&error);
    }
}

/// Drops the index of each key that is both `indexed` and `erased`. Even for one directory the whole
/// index goes, since a segment never changes. A later search builds another.
pub(crate) async fn erase_for_purge<T: Tables>(
    mut indexed: Vec<String>,
    erased: &[(String, VirtualPath)],
    tables_of: impl Fn(&str) -> T,
) -> Result<()> {
    indexed.retain(|key| erased.iter().any(|(erased, _)| erased == key));
    for key in indexed {
        tables_of(&key).drop_index().await?;
    }
    Ok(())
}

pub(super) async fn update(tables: &impl Tables, claim_time: Duration) -> Result<bool> {
    let limits = tables.limits();
    let mut rest = all_paths();
    let is_below = async |files: usize| -> Result<bool> {
        Ok(tables.count(&all_paths(), files.max(1)).await? < rows::count(files.max(1)))
    };
    match tables.segments(&rest, 1, 0).await?.pop().map(Segment::from) {
        None if is_below(limits.min_files).await? => return Ok(false),
        None => tables.begin_index().await?,
        // An index must not come and go by turns: near the limit, or where processes have two limits.
        Some(first)
            if is_below(limits.min_files / 2).await? && has_shrunk(tables, &first).await? =>
        {
            return tables.drop_index().await.map(|()| false);
        }
        Some(_) => {}
    }
    while let Some(row) = tables.segments(&rest, 1, limits.stale_changes()).await?.pop() {
        let segment = Segment::from(row);
        rest.start.clone_from(&segment.paths.end);
        if !segment.is_stale(limits) && !has_shrunk(tables, &segment).await? {
            continue;
        }
        let now = SystemTime::now();
        let expired = micros::from_time(now.checked_sub(claim_time).unwrap_or(now));
        if tables.claim(segment.id, micros::from_time(now), expired).await? {
            rest.start = rebuild(tables, &segment).await?;
        }
    }
    Ok(true)
}

/// Whether fewer than half as many files are in the segment's range as when it was built.
async fn has_shrunk(tables: &impl Tables, segment: &Segment) -> Result<bool> {
    let half = segment.files.div_ceil(2);
    Ok(tables.count(&segment.paths, half).await? < rows::count(half))
}

/// Gives the path up to which the segment is now built.
async fn rebuild(tables: &impl Tables, old: &Segment) -> Result<String> {
    // These come first, so the files that are read next are at least as new.
    let mut settled = tables.changes(&old.paths, MAX_SETTLED).await?;
    let new = build(tables, old).await?;
    let high = new.high.clone();
    settled.retain(|(path, _)| *path < high);
    tables.replace(old, new, &settled).await?;
    Ok(high)
}

async fn build(tables: &impl Tables, old: &Segment) -> Result<Built> {
    let usual = tables.limits().segment_blocks();
    // One that has grown a little stays whole. Otherwise each change would split off a sliver.
    let most = if old.blocks.is_some() { usual + usual / 2 } else { usual };
    let mut blocks = Vec::new();
    let mut rest = old.paths.clone();
    while blocks.len() <= most {
        let scan = Scan::new(VirtualPath::root(), LISTED_FILES);
        let listed = tables.scan(std::slice::from_ref(&rest), &scan, None).await?;
        let Some((last, ..)) = listed.last() else { break };
        rest.start = just_after(last);
        for batch in batches(&listed)? {
            let files = tables.get_many(&batch).await?.into_iter().collect::<Result<Vec<_>>>()?;
            blocks = unblock(move || Ok(with_files(blocks, files))).await?;
            if blocks.len() > most {
                break;
            }
        }
    }
    let mut high = old.paths.end.clone();
    if blocks.len() > most {
        blocks.truncate(usual);
        high = just_after(&blocks[usual - 1].last_path);
    }
    unblock(move || Ok(layout::encode(&blocks, high))).await
}

fn batches(listed: &[EntryRow]) -> Result<Vec<Vec<Get>>> {
    let bytes = |(_, size, ..): &EntryRow| size.unsigned_abs().min(MAX_FILE_BYTES);
    let get = |(path, ..): &EntryRow| Ok(Get::new(VirtualPath::parse_exact(path)?, MAX_FILE_BYTES));
    let batches = agentfs_kit::batches(listed, usize::MAX, BATCH_BYTES, bytes);
    batches.map(|batch| batch.iter().map(get).collect()).collect()
}

/// A file that has gone since it was listed is `None`.
fn with_files(mut blocks: Vec<Block>, files: Vec<Option<Download>>) -> Vec<Block> {
    for Download { entry, bytes, .. } in files.into_iter().flatten() {
        let mut block = blocks.pop_if(|last| !last.is_complete()).unwrap_or_else(Block::new);
        let content = (entry.size <= MAX_FILE_BYTES).then_some(&bytes[..]);
        block.add(entry.path.as_str(), entry.size, content);
        blocks.push(block);
    }
    blocks
}
