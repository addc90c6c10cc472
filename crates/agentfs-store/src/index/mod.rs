//! The inverted index of a large namespace, the same way on SQLite and on Postgres (rule S4).
//!
//! A namespace's paths are cut into *segments*, and a segment's into *blocks* of a few neighbouring
//! files. For each trigram, a segment says which blocks may have it. So the index turns one range of
//! paths into a few small ones, and those are scanned by their signatures as the whole would be.
//!
//! A segment never changes. Triggers note each path that is written, by any release, in the
//! writer's own transaction, and a search takes those paths too. When a segment has many, another
//! replaces it. A delete needs no note, since the index only rules files out.
//!
//! | Module | Job |
//! |---|---|
//! | `layout` | a segment's bytes |
//! | `search` | one page of a search |
//! | `upkeep` | building, replacing and dropping segments |
//! | `schedule` | when a process does that |

mod layout;
mod schedule;
mod search;
mod upkeep;

use std::ops::Range;

use agentfs_core::Result;
use agentfs_kit::{Probe, Scan, Storage};

use crate::rows::EntryRow;

pub(crate) use layout::{Built, PARTS_PER_SEGMENT};
pub(crate) use schedule::Schedule;
pub(crate) use search::page;
pub(crate) use upkeep::{erase_after_delete, erase_for_purge, update_now};

/// When a store builds an index. The other sizes follow from that.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Thresholds {
    pub(crate) min_files: usize,
    pub(crate) in_background: bool,
}

impl Default for Thresholds {
    /// Up to here, testing every signature takes about 10 ms.
    fn default() -> Self {
        Self { min_files: 20_000, in_background: true }
    }
}

impl Thresholds {
    /// A segment with this many changed paths is built again. Each costs a search one lookup.
    fn stale_changes(self) -> usize {
        (self.min_files / 160).clamp(4, 128)
    }

    /// With this many, a search scans the whole segment instead.
    fn useless_changes(self) -> usize {
        8 * self.stale_changes()
    }

    fn segment_blocks(self) -> usize {
        (self.min_files / 4).clamp(2, 4096)
    }
}

/// The range that holds every path, since each starts with `/`, and `0` is the next character.
fn all_paths() -> Range<String> {
    "/".to_owned().."0".to_owned()
}

/// The first key after a path, which has no control character.
fn just_after(path: &str) -> String {
    format!("{path}\u{1}")
}

/// A namespace's segments follow each other with no gap, from `/` to `0`.
#[derive(Debug)]
pub(crate) struct Segment {
    /// No other segment ever has it.
    pub(crate) id: i64,
    pub(crate) paths: Range<String>,
    /// It has none until it is built.
    pub(crate) blocks: Option<usize>,
    pub(crate) files: usize,
    /// The first of the paths that have been written since, in order.
    pub(crate) changed: Vec<String>,
}

/// A segment's fields. Its changed paths have a line each.
pub(crate) type SegmentRow = (i64, String, String, Option<i64>, i64, Option<String>);

impl From<SegmentRow> for Segment {
    fn from((id, low, high, blocks, files, changed): SegmentRow) -> Self {
        let count = |number: i64| usize::try_from(number).unwrap_or_default();
        let changed = changed.unwrap_or_default().lines().map(str::to_owned).collect();
        Self { id, paths: low..high, blocks: blocks.map(count), files: count(files), changed }
    }
}

/// A path that has been written, and how many times. If that goes up, it has been written again.
pub(crate) type ChangedPath = (String, i64);

/// One database's side of the index, for one namespace.
pub(crate) trait Tables: Storage + Clone {
    fn namespace(&self) -> &str;

    fn limits(&self) -> Thresholds;

    fn schedule(&self) -> &Schedule;

    /// It does not, if the database could not be migrated.
    fn has_tables(&self) -> impl Future<Output = Result<bool>> + Send;

    /// The first `scan.limit` files in some ranges, which are in order and apart.
    fn scan(
        &self,
        ranges: &[Range<String>],
        scan: &Scan,
        probe: Option<&Probe>,
    ) -> impl Future<Output = Result<Vec<EntryRow>>> + Send;

    /// The first segments that meet `paths`, each with some of its changes, as of one moment.
    fn segments(
        &self,
        paths: &Range<String>,
        most: usize,
        most_changes: usize,
    ) -> impl Future<Output = Result<Vec<SegmentRow>>> + Send;

    /// The parts with these keys, in any order. Those of a segment that has gone are missing.
    fn parts(&self, keys: &[i64]) -> impl Future<Output = Result<Vec<(i64, Vec<u8>)>>> + Send;

    /// Counts files, but no further than `most`.
    fn count(&self, paths: &Range<String>, most: usize)
    -> impl Future<Output = Result<i64>> + Send;

    /// Gives the namespace one segment that is not built, unless it has any. Writes are then noted.
    fn begin_index(&self) -> impl Future<Output = Result<()>> + Send;

    /// Sets a segment's claim to `now` if it is older than `expired`, and says whether it was.
    fn claim(&self, id: i64, now: i64, expired: i64) -> impl Future<Output = Result<bool>> + Send;

    /// The first changes in a range. Any write that ends later than this call is noted.
    fn changes(
        &self,
        paths: &Range<String>,
        most: usize,
    ) -> impl Future<Output = Result<Vec<ChangedPath>>> + Send;

    /// In one transaction, and only if `old` is still there: puts `new` in its place, with a segment
    /// that is not built for the rest of its paths, and forgets the changes that are still as given.
    fn replace(
        &self,
        old: &Segment,
        new: Built,
        settled: &[ChangedPath],
    ) -> impl Future<Output = Result<()>> + Send;

    fn drop_index(&self) -> impl Future<Output = Result<()>> + Send;
}
