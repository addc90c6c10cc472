//! Finding each hunk in a file's text. Only the lines that a hunk removes or adds are changed.

use std::ops::Range;

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::{Splice, explain_miss};

use super::parse::{Hunk, Line};
use crate::{arguments::invalid, budget::head};

/// Lines are compared as they are, else without trailing space, else without any around them.
const LOOSENESS: [fn(&str) -> &str; 3] = [|line| line, str::trim_end, str::trim];
/// A hunk of many equal lines could otherwise be compared at every line of a file full of them.
const MAX_COMPARISONS: usize = 50_000_000;

/// Some of the file's lines, by number from 0, and those that take their place.
type Change<'a> = (Range<usize>, Vec<&'a str>);

pub(super) fn splices(text: &str, hunks: &[Hunk]) -> Result<Vec<Splice>> {
    // A text that ends in a line end has an empty last line here, which a hunk may name.
    let lines: Vec<_> = text.split('\n').collect();
    let mut search = Search { lines: &lines, next: 0, comparisons: 0 };
    let mut changes: Vec<Change<'_>> = Vec::new();
    for (hunk, number) in hunks.iter().zip(1..) {
        let about = |why: &str| format!("change {number} of {} does not apply. {why}", hunks.len());
        let mut at =
            search.find(hunk, text).map_err(|e| Error::new(e.kind(), about(e.message())))?;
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
                (Line::Removed(_), Some((span, _))) => (at, span.end) = (at + 1, at + 1),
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

struct Search<'a> {
    lines: &'a [&'a str],
    /// The first line that no hunk has reached.
    next: usize,
    comparisons: usize,
}

impl Search<'_> {
    /// The line at which a hunk starts.
    fn find(&mut self, hunk: &Hunk, text: &str) -> Result<usize> {
        for (depth, anchor) in hunk.anchors.iter().enumerate() {
            // A lone anchor is only a hint, since the lines must match anyway.
            if !self.pass(anchor, depth == 0)? && hunk.is_nested {
                let message = format!("No line is {:?}, where its @@ says", head(anchor, 100));
                return Err(Error::new(ErrorKind::NoMatch, message));
            }
        }
        let old = hunk.lines.iter().filter_map(|line| match line {
            Line::Kept(text) | Line::Removed(text) => Some(&text[..]),
            Line::Added(_) => None,
        });
        let old: Vec<_> = old.collect();
        let mut end = self.lines.len();
        let mut found = None;
        if hunk.is_at_end {
            end -= usize::from(self.lines.last() == Some(&""));
            found = self.first(&old, end.saturating_sub(old.len())..end)?;
        }
        if found.is_none() {
            found = self.first(&old, self.next.min(end)..end)?;
        }
        let Some(start) = found else {
            let why = match self.first(&old, 0..end)? {
                Some(early) => format!(
                    "Its lines are at line {}, above its @@ line or the change before. Changes go \
                     in the order of the file",
                    early + 1
                ),
                None => explain_miss(text, &old.join("\n")).unwrap_or_else(|| {
                    "The lines that it keeps and removes are not in the file".into()
                }),
            };
            return Err(Error::new(ErrorKind::NoMatch, why));
        };
        self.next = start + old.len();
        Ok(start)
    }

    /// Goes on to just after the line `anchor`, and says whether there is one. With `may_be_behind`,
    /// one that has been passed already will do, as it does for a second change in one function.
    fn pass(&mut self, anchor: &str, may_be_behind: bool) -> Result<bool> {
        for loosen in [LOOSENESS[0], LOOSENESS[2]] {
            let from = if may_be_behind { 0 } else { self.next };
            if let Some(at) = self.first_as(loosen, &[anchor], from..self.lines.len())? {
                self.next = self.next.max(at + 1);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The first place in `range` where `wanted` is, as exactly as it is anywhere there.
    fn first(&mut self, wanted: &[&str], range: Range<usize>) -> Result<Option<usize>> {
        for loosen in LOOSENESS {
            if let Some(at) = self.first_as(loosen, wanted, range.clone())? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn first_as(
        &mut self,
        loosen: fn(&str) -> &str,
        wanted: &[&str],
        range: Range<usize>,
    ) -> Result<Option<usize>> {
        for start in range.start..(range.end + 1).saturating_sub(wanted.len()) {
            let pairs = self.lines[start..].iter().zip(wanted);
            let same = pairs.take_while(|(line, wanted)| loosen(line) == loosen(wanted)).count();
            if same == wanted.len() {
                return Ok(Some(start));
            }
            self.comparisons += same + 1;
            if self.comparisons > MAX_COMPARISONS {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    "It takes too long to look for. Split the patch",
                ));
            }
        }
        Ok(None)
    }
}
