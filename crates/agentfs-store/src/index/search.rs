//! One page of a search. Whenever the index cannot answer, the whole range is scanned.

use std::{collections::HashMap, ops::Range};

use agentfs_core::Result;
use agentfs_kit::{Page, Probe, Scan, Sketch};

use super::{
    PARTS_PER_SEGMENT, Segment, Tables, just_after,
    layout::{Layout, UNREAD_SLICE, slice_of},
    schedule,
};
use crate::rows;

/// These bound the work and the memory of one page.
const MAX_SEGMENTS: usize = 64;
const MAX_SLICES: usize = 4096;
const MAX_RUNS: usize = 2048;
/// Each slice is a row to fetch, so many alternatives get fewer each.
const MAX_SLICES_IN_A_SEGMENT: usize = 128;

pub(crate) async fn page(tables: &impl Tables, scan: &Scan, probe: Option<&Probe>) -> Result<Page> {
    let whole = scan.range();
    let Narrowed { ranges, end } = match narrow(tables, &whole, &Wanted::new(scan, probe)).await? {
        Some(narrowed) => narrowed,
        None => Narrowed { ranges: vec![whole.clone()], end: whole.end.clone() },
    };
    let found = if ranges.is_empty() { vec![] } else { tables.scan(&ranges, scan, probe).await? };
    let mut page = rows::page(found, scan)?;
    if page.next.is_none() && end < whole.end {
        page.next = Some(end.trim_end_matches('\u{1}').to_owned());
    }
    Ok(page)
}

/// The slices in which a block must be.
struct Wanted {
    /// All of at least one of these, unless the block has an unread file.
    text: Vec<Vec<usize>>,
    /// All of these.
    path: Vec<usize>,
}

impl Wanted {
    fn new(scan: &Scan, probe: Option<&Probe>) -> Self {
        let text = probe.map_or_else(|| vec![Vec::new()], Sketch::bits_for_text);
        let each = (MAX_SLICES_IN_A_SEGMENT / text.len()).clamp(8, 24);
        let slices = |bits: Vec<u32>| bits.into_iter().take(each).map(slice_of).collect();
        let path = scan.containing.as_deref().map(Sketch::bits_for_path).unwrap_or_default();
        Self { text: text.into_iter().map(slices).collect(), path: slices(path) }
    }

    fn slices(&self) -> impl Iterator<Item = usize> {
        self.text.iter().flatten().chain(&self.path).copied()
    }

    /// A bit for each block that may have what is wanted. It is `None` if a part is missing.
    fn blocks(&self, segment: &Segment, layout: Layout, parts: &Parts) -> Option<Vec<u8>> {
        let in_all = |slices: &[usize]| {
            let mut blocks = vec![u8::MAX; layout.slice_bytes()];
            for slice in slices {
                let part = parts.get(&key(segment, layout.part_of_slice(*slice)))?;
                blocks.iter_mut().zip(layout.slice_in(part, *slice)?).for_each(|(a, b)| *a &= b);
            }
            Some(blocks)
        };
        let mut blocks = in_all(&[UNREAD_SLICE])?;
        for slices in &self.text {
            blocks.iter_mut().zip(in_all(slices)?).for_each(|(a, b)| *a |= b);
        }
        blocks.iter_mut().zip(in_all(&self.path)?).for_each(|(a, b)| *a &= b);
        Some(blocks)
    }
}

/// Every file before `end` that may match is in one of the ranges.
struct Narrowed {
    ranges: Vec<Range<String>>,
    end: String,
}

/// A segment that is worth asking, and the runs of its blocks that may match.
struct Hits<'a> {
    segment: &'a Segment,
    layout: Layout,
    runs: Vec<Range<usize>>,
}

type Parts = HashMap<i64, Vec<u8>>;

fn key(segment: &Segment, part: usize) -> i64 {
    segment.id.wrapping_mul(PARTS_PER_SEGMENT).wrapping_add(rows::count(part))
}

async fn fetch(tables: &impl Tables, mut keys: Vec<i64>) -> Result<Parts> {
    keys.sort_unstable();
    keys.dedup();
    if keys.is_empty() {
        return Ok(Parts::new());
    }
    Ok(tables.parts(&keys).await?.into_iter().collect())
}

/// Asks the index which parts of `whole` to scan. Gives `None` if it cannot say.
async fn narrow(
    tables: &impl Tables,
    whole: &Range<String>,
    wanted: &Wanted,
) -> Result<Option<Narrowed>> {
    let slices = wanted.slices().count();
    if slices == 0 || schedule::is_known_small(tables) || !tables.has_tables().await? {
        return Ok(None);
    }
    let most = (MAX_SLICES / slices).min(MAX_SEGMENTS);
    let useless = tables.limits().useless_changes();
    let segments = tables.segments(whole, most, useless).await?;
    let segments: Vec<_> = segments.into_iter().map(Segment::from).collect();
    schedule::after_search(tables, &segments);
    let Some(last) = segments.last() else { return Ok(None) };
    let mut end = last.paths.end.clone();

    let mut ranges = Vec::new();
    let mut all_hits = Vec::new();
    for segment in &segments {
        match segment.blocks {
            Some(blocks) if segment.changed.len() < useless => {
                ranges.extend(segment.changed.iter().map(|path| path.clone()..just_after(path)));
                if blocks > 0 {
                    all_hits.push(Hits { segment, layout: Layout { blocks }, runs: Vec::new() });
                }
            }
            // It is not built yet, or too much of it has changed, so all of it is scanned.
            _ => ranges.push(segment.paths.clone()),
        }
    }
    let is_current = find_runs(tables, wanted, &mut all_hits).await?;
    if !is_current {
        return Ok(None);
    }
    // A page takes whole segments, so that the next starts at one.
    if let Some(last) = first_past_max_runs(&all_hits) {
        all_hits.truncate(last + 1);
        end.clone_from(&all_hits[last].segment.paths.end);
    }
    let Some(mut found) = paths_of_runs(tables, &all_hits).await? else { return Ok(None) };
    ranges.append(&mut found);
    let end = end.min(whole.end.clone());
    Ok(Some(Narrowed { ranges: tidy(ranges, &whole.start, &end), end }))
}

/// The index of the segment with which the runs come to more than `MAX_RUNS`, if they do.
fn first_past_max_runs(all_hits: &[Hits<'_>]) -> Option<usize> {
    let mut runs = 0;
    for (index, hits) in all_hits.iter().enumerate() {
        runs += hits.runs.len();
        if runs > MAX_RUNS {
            return Some(index);
        }
    }
    None
}

/// Fills in each segment's runs. Gives `false` if a segment has been replaced meanwhile.
async fn find_runs(
    tables: &impl Tables,
    wanted: &Wanted,
    all_hits: &mut [Hits<'_>],
) -> Result<bool> {
    let mut keys = Vec::new();
    for Hits { segment, layout, .. } in all_hits.iter() {
        let slices = wanted.slices().chain([UNREAD_SLICE]);
        keys.extend(slices.map(|slice| key(segment, layout.part_of_slice(slice))));
    }
    let parts = fetch(tables, keys).await?;
    for Hits { segment, layout, runs } in all_hits {
        let Some(bits) = wanted.blocks(segment, *layout, &parts) else { return Ok(false) };
        for block in (0..layout.blocks).filter(|block| bits[block / 8] >> (block % 8) & 1 == 1) {
            match runs.last_mut() {
                Some(run) if run.end == block => run.end += 1,
                _ => runs.push(block..block + 1),
            }
        }
    }
    Ok(true)
}

/// Gives `None` if a segment has been replaced meanwhile.
async fn paths_of_runs(
    tables: &impl Tables,
    all_hits: &[Hits<'_>],
) -> Result<Option<Vec<Range<String>>>> {
    let mut keys = Vec::new();
    for Hits { segment, layout, runs } in all_hits {
        let before =
            runs.iter().flat_map(|run| [run.start, run.end]).filter_map(|it| it.checked_sub(1));
        keys.extend(before.map(|block| key(segment, layout.part_of_last_path(block))));
    }
    let parts = fetch(tables, keys).await?;
    let start_of = |Hits { segment, layout, .. }: &Hits<'_>, block: usize| match block {
        0 => Some(segment.paths.start.clone()),
        _ if block == layout.blocks => Some(segment.paths.end.clone()),
        _ => {
            let part = parts.get(&key(segment, layout.part_of_last_path(block - 1)))?;
            Layout::last_path_in(part, block - 1).map(just_after)
        }
    };
    let runs = all_hits.iter().flat_map(|hits| hits.runs.iter().map(move |run| (hits, run)));
    Ok(runs.map(|(hits, run)| Some(start_of(hits, run.start)?..start_of(hits, run.end)?)).collect())
}

/// Cuts ranges to what is between `low` and `high`, and puts them in order and apart.
fn tidy(mut ranges: Vec<Range<String>>, low: &str, high: &str) -> Vec<Range<String>> {
    ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
    let mut tidy = Vec::<Range<String>>::new();
    for range in &ranges {
        let start = range.start.as_str().max(low);
        let end = range.end.as_str().min(high);
        if start >= end {
            continue;
        }
        match tidy.last_mut() {
            Some(last) if start <= &last.end[..] => last.end = end.max(&last.end[..]).to_owned(),
            _ => tidy.push(start.to_owned()..end.to_owned()),
        }
    }
    tidy
}
