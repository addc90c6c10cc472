//! Finding where each hunk goes.
//!
//! The first place that matches is taken, as OpenAI's own applier does. Where that one would go on
//! although the hunk's `@@` points somewhere else, this refuses.

use std::ops::Range;

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::explain_miss;

use super::parse::{Hunk, Line};
use crate::budget::head;

/// Gives the part of a line that is compared.
type Loosen = fn(&str) -> &str;

const EXACTLY: Loosen = |line| line;
/// Lines are compared as they are, else without trailing space, else without any around them.
const LOOSENESS: [Loosen; 3] = [EXACTLY, str::trim_end, str::trim];
/// A hunk of many equal lines could otherwise be compared at every line of a file full of them.
const MAX_COMPARISONS: usize = 50_000_000;

pub(super) struct Search<'a> {
    text: &'a str,
    /// A text that ends in a line end has an empty last line here, which a hunk may name.
    lines: Vec<&'a str>,
    /// The first line that no hunk has reached.
    next: usize,
    /// The line of the furthest anchor so far. An anchor is a line that a hunk names after `@@`.
    last_anchor: usize,
    comparisons: usize,
}

pub(super) struct Found {
    /// The line at which the hunk starts.
    pub(super) start: usize,
    pub(super) differs_in_indentation: bool,
}

fn no_match(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::NoMatch, why.into())
}

fn out_of_order(at: usize) -> Error {
    no_match(format!(
        "Its lines are at line {}, above its @@ line or the change before. Changes go in the order \
         of the file",
        at + 1
    ))
}

impl<'a> Search<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, lines: text.split('\n').collect(), next: 0, last_anchor: 0, comparisons: 0 }
    }

    pub(super) fn find(&mut self, hunk: &Hunk) -> Result<Found> {
        let old = hunk.lines.iter().filter_map(|line| match line {
            Line::Kept(text) | Line::Removed(text) => Some(&text[..]),
            Line::Added(_) => None,
        });
        let old: Vec<_> = old.collect();
        let start = match self.at_its_number(hunk, &old)? {
            Some(start) => start,
            None => self.by_its_lines(hunk, &old)?,
        };
        self.next = start + old.len();
        let mut pairs = self.lines[start..].iter().zip(&old);
        Ok(Found {
            start,
            differs_in_indentation: pairs.any(|(a, b)| a.trim_end() != b.trim_end()),
        })
    }

    /// Where the hunk starts, if its `@@` gives a line number and its lines are exactly there.
    fn at_its_number(&mut self, hunk: &Hunk, old: &[&str]) -> Result<Option<usize>> {
        match hunk.line_number.map(|number| number.saturating_sub(1)) {
            Some(start) if !old.is_empty() && (self.next..self.lines.len()).contains(&start) => {
                self.first_as(EXACTLY, old, start..self.lines.len().min(start + old.len()))
            }
            _ => Ok(None),
        }
    }

    fn by_its_lines(&mut self, hunk: &Hunk, old: &[&str]) -> Result<usize> {
        let before_anchors = self.next;
        let is_anchored = self.pass_anchors(hunk, old)?;
        let mut end = self.lines.len();
        // Lines that are only added, with nothing to say where, go at the end, as they do in Codex.
        let is_unplaced = old.is_empty() && hunk.anchors.is_empty() && hunk.line_number.is_none();
        if hunk.is_at_end || is_unplaced {
            if self.lines.last() == Some(&"") {
                end -= 1;
            }
            if let Some(start) = self.first(old, end.saturating_sub(old.len())..end)? {
                return Ok(start);
            }
        }
        let mut found = self.first(old, self.next.min(end)..end)?;
        // A model may repeat its anchor as its first line.
        if found.is_none() && self.next > before_anchors {
            found = self.first(old, self.next - 1..end)?;
        }
        let Some(start) = found else { return Err(self.explain_miss(old, end)?) };
        let is_empty_file = self.text.is_empty();
        if !is_anchored && !is_empty_file && self.first(old, start + 1..end)?.is_some() {
            return Err(Error::new(
                ErrorKind::AmbiguousMatch,
                "Its @@ matches no line, and the rest of it fits more than one place. After @@, \
                 give a whole line of the file, or give more unchanged lines",
            ));
        }
        Ok(start)
    }

    fn explain_miss(&mut self, old: &[&str], end: usize) -> Result<Error> {
        if let Some(early) = self.first(old, 0..end)? {
            return Ok(out_of_order(early));
        }
        let why = explain_miss(self.text, &old.join("\n"));
        Ok(no_match(
            why.as_deref().unwrap_or("The lines that it keeps and removes are not in the file"),
        ))
    }

    /// Goes on to just after the hunk's anchors. Gives `false` if its `@@` names a line that is not
    /// in the file, or gives only a line number, which has not matched.
    fn pass_anchors(&mut self, hunk: &Hunk, old: &[&str]) -> Result<bool> {
        let mut is_anchored = hunk.line_number.is_none();
        for (depth, anchor) in hunk.anchors.iter().enumerate() {
            // The first may have been passed already, as it has for a second change in one function.
            let from = if depth == 0 { 0 } else { self.next };
            let Some(at) = self.anchor(anchor, from)? else {
                if hunk.is_nested {
                    return Err(no_match(format!(
                        "No line is {:?}, where its @@ says",
                        head(anchor, 100)
                    )));
                }
                return Ok(false);
            };
            if !hunk.is_nested
                && at < self.last_anchor
                && !old.is_empty()
                && let Some(meant) = self.first_as(EXACTLY, old, at..self.last_anchor)?
                && self.anchor(anchor, self.last_anchor)?.is_none()
            {
                return Err(out_of_order(meant));
            }
            self.next = self.next.max(at + 1);
            self.last_anchor = self.last_anchor.max(at);
            is_anchored = true;
        }
        Ok(is_anchored)
    }

    fn anchor(&mut self, anchor: &str, from: usize) -> Result<Option<usize>> {
        match self.first_as(EXACTLY, &[anchor], from..self.lines.len())? {
            None => self.first_as(str::trim, &[anchor], from..self.lines.len()),
            found => Ok(found),
        }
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
        loosen: Loosen,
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
