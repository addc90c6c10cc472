//! From hunks to spans of a file's text. Only the lines that a hunk removes or adds are changed.

use std::ops::Range;

use agentfs_core::{Error, Result};
use agentfs_kit::Splice;

use super::{
    parse::{Hunk, Line},
    search::Search,
};
use crate::arguments::invalid;

/// Some of the file's lines, by number from 0, and those that take their place.
type Change<'a> = (Range<usize>, Vec<&'a str>);

/// What the model should know of how they matched is added to `notes`.
pub(super) fn splices(text: &str, hunks: &[Hunk], notes: &mut String) -> Result<Vec<Splice>> {
    let mut search = Search::new(text);
    let mut changes: Vec<Change<'_>> = Vec::new();
    for (hunk, number) in hunks.iter().zip(1..) {
        let about = |why: &str| format!("change {number} of {} does not apply. {why}", hunks.len());
        let found = search.find(hunk).map_err(|e| Error::new(e.kind(), about(e.message())))?;
        let mut at = found.start;
        if found.differs_in_indentation && notes.is_empty() {
            *notes = format!(
                " Change {number} matched at line {}, but with other indentation. Check that of the new lines.",
                at + 1
            );
        }
        for line in &hunk.lines {
            if !matches!(line, Line::Kept(_))
                && changes.last().is_none_or(|(span, _)| span.end != at)
            {
                if changes.last().is_some_and(|(span, _)| span.end > at) {
                    return Err(invalid(about("It overlaps the one before")));
                }
                changes.push((at..at, Vec::new()));
            }
            match (line, changes.last_mut()) {
                (Line::Added(text), Some((_, added))) => added.push(text),
                (Line::Removed(_), Some((span, _))) => {
                    at += 1;
                    span.end = at;
                }
                _ => at += 1,
            }
        }
    }
    let mut starts = vec![0];
    starts.extend(text.match_indices('\n').map(|(at, _)| at + 1));
    Ok(changes.into_iter().map(|change| splice(change, &starts, text.len())).collect())
}

/// `starts` has the position of each line.
fn splice((span, added): Change<'_>, starts: &[usize], length: usize) -> Splice {
    let start = starts.get(span.start).copied();
    match (start, starts.get(span.end)) {
        (Some(start), Some(end)) => {
            (start..*end, added.iter().flat_map(|line| [line, "\n"]).collect())
        }
        // The last line has no line end of its own, so it goes with the one before it.
        (Some(start), None) if added.is_empty() => (start.saturating_sub(1)..length, String::new()),
        (Some(start), None) => (start..length, added.join("\n")),
        (None, _) => (length..length, format!("\n{}", added.join("\n"))),
    }
}
