//! What `ls`, `glob` and `grep` say alike.

use std::time::Instant;

use agentfs_core::{Error, Gaps, Result, SkipCause, Skipped};

use crate::{Tools, arguments::invalid, budget::head};

pub(super) const DEFAULT_CAP: usize = 1000;
const SKIPPED_SHOWN: usize = 5;
/// What a search leaves out as a rule takes one line for each cause, with this many paths.
const NAMED: usize = 3;
const LEFT_OUT: [(SkipCause, &str, &str); 5] = [
    (
        SkipCause::Link,
        "Links were not followed",
        " Give one as the path to search it, unless it leads outside.",
    ),
    (
        SkipCause::MaybeText,
        "Taken for binary, for their NUL bytes",
        " Set encoding to utf-8 or utf-16le to search them.",
    ),
    (
        SkipCause::GuessedEncoding,
        "No match in files whose encoding was guessed",
        " Set encoding to try another.",
    ),
    (SkipCause::Document, "PDF and Office documents were not searched", ""),
    (
        SkipCause::MayHoldDocuments,
        "Any PDF and Office documents were left out of what is this large",
        " Narrow the path, or give a glob such as *.pdf.",
    ),
];

/// Checks the argument `offset`. It has a limit, since the results that it skips are still found
/// first, and held in memory.
pub(super) fn offset(offset: Option<usize>) -> Result<usize> {
    match offset.unwrap_or_default() {
        offset @ ..=100_000 => Ok(offset),
        _ => Err(invalid("offset is at most 100000. Narrow the search instead")),
    }
}

pub(super) fn past_end(offset: usize, total: usize) -> Error {
    invalid(format!("offset {offset} is past the end: there are {total} results"))
}

pub(crate) fn deadline(tools: &Tools) -> Option<Instant> {
    Instant::now().checked_add(tools.options.search_timeout)
}

pub(crate) fn skipped_notes(skipped: &[Skipped], verb: &str) -> Vec<String> {
    let failed = Vec::from_iter(skipped.iter().filter(|it| it.cause.is_failure()));
    let shown = failed.iter().take(SKIPPED_SHOWN);
    let mut notes: Vec<_> = shown
        .map(|it| format!("[Not {verb}: {}: {}.]", head(it.path.as_str(), 200), it.reason))
        .collect();
    if failed.len() > SKIPPED_SHOWN {
        notes.push(format!(
            "[{} more were not {verb}. A narrower path will name them.]",
            failed.len() - SKIPPED_SHOWN
        ));
    }
    for (cause, what, remedy) in LEFT_OUT {
        let paths = Vec::from_iter(skipped.iter().filter(|it| it.cause == cause));
        let mut names = Vec::from_iter(
            paths.iter().take(NAMED).map(|it| head(it.path.as_str(), 200).to_string()),
        );
        if paths.len() > NAMED {
            names.push(format!("and {} more", paths.len() - NAMED));
        }
        if !names.is_empty() {
            notes.push(format!("[{what}: {}.{remedy}]", names.join(", ")));
        }
    }
    notes
}

/// Why a reply that shows results up to `next` is not the whole answer.
pub(super) fn gap_notes(gaps: &Gaps, is_cut: bool, next: usize) -> Vec<String> {
    let mut notes = Vec::new();
    if is_cut || gaps.capped {
        notes.push(format!("[There are more. Narrow the search, or continue with offset={next}.]"));
    }
    if gaps.timed_out {
        notes.push("[Time ran out, so there may be more. Search a narrower path.]".to_owned());
    }
    notes.extend(skipped_notes(&gaps.skipped, "searched"));
    notes
}
