//! Finding the files that were both moved and edited.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use agentfs_changes::{Change, State};
use agentfs_core::{Result, VirtualPath};

use super::is_binary;
use crate::sources::Sources;

/// Each new file is compared with each deleted one. Past these, they show as deleted and added.
const MAX_PAIRS: usize = 10_000;
const MAX_FILE_BYTES: usize = 1 << 20;

/// Pairs each new text file with the deleted one that shares the most lines, if that is half.
pub(super) async fn add_renames(
    changes: &[Change],
    sources: &Sources,
    renames: &mut HashMap<usize, usize>,
) -> Result<()> {
    let paired: HashSet<_> = renames.iter().flat_map(|(new, old)| [*new, *old]).collect();
    let unpaired = || changes.iter().enumerate().filter(|(index, _)| !paired.contains(index));
    let added: Vec<_> = unpaired().filter(|(_, change)| change.before.is_absent()).collect();
    let deleted: Vec<_> = unpaired().filter(|(_, change)| change.after.is_absent()).collect();
    if !(1..=MAX_PAIRS).contains(&added.len().saturating_mul(deleted.len())) {
        return Ok(());
    }
    let mut candidates = Vec::new();
    for (index, change) in deleted {
        candidates.push((index, lines_of(sources, &change.path, &change.before).await?));
    }
    for (index, change) in added {
        let lines = lines_of(sources, &change.path, &change.after).await?;
        let likeness = |old: &HashSet<u64>| {
            100 * old.intersection(&lines).count() / old.len().max(lines.len()).max(1)
        };
        let scores = candidates.iter().enumerate().map(|(at, (_, old))| (likeness(old), at));
        if let Some((_, at)) = scores.max().filter(|(percent, _)| *percent >= 50) {
            renames.insert(index, candidates.remove(at).0);
        }
    }
    Ok(())
}

/// The hashes of a file's lines. What cannot be compared has none.
async fn lines_of(sources: &Sources, path: &VirtualPath, state: &State) -> Result<HashSet<u64>> {
    let Some(id) = state.content() else { return Ok(HashSet::new()) };
    let bytes = sources.bytes(path, id).await?;
    let text = bytes.filter(|it| it.len() <= MAX_FILE_BYTES && !is_binary(it)).unwrap_or_default();
    let hash = |line: &[u8]| {
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        hasher.finish()
    };
    Ok(text.split_inclusive(|byte| *byte == b'\n').map(hash).collect())
}
