//! Caps on the results of a search (rule S3).
//!
//! Each collector takes one more than its cap, to tell a full result from a cut one.

use std::time::Instant;

use agentfs_core::{
    Entry, FileMatches, Gaps, GlobOptions, GlobResult, GrepMode, GrepOptions, GrepResult, Line,
    Tally, VirtualPath,
};

/// A result is capped once its lines take more memory than this (rule U1).
pub(crate) const MAX_RESULT_BYTES: usize = 256 << 20;

/// About how much memory a line takes.
pub(crate) fn weight(line: &Line) -> usize {
    size_of::<Line>() + line.text.len()
}

/// Builds the result of a `glob` from files that arrive in order.
#[derive(Debug)]
pub struct GlobCollector {
    result: GlobResult,
    limit: usize,
    only_totals: bool,
    deadline: Option<Instant>,
}

impl GlobCollector {
    /// An empty result.
    pub fn new(options: &GlobOptions) -> Self {
        let limit = options.limit.unwrap_or(usize::MAX);
        let only_totals = options.only_totals && options.limit.is_none();
        Self { result: GlobResult::new(), limit, only_totals, deadline: options.deadline }
    }

    /// Whether the search should go on. Call it before each step, since it notes the deadline.
    pub fn wants_more(&mut self) -> bool {
        goes_on(&mut self.result.gaps, self.deadline)
    }

    /// Adds the next file.
    pub fn push(&mut self, file: Entry) {
        if self.only_totals {
            self.count(Tally::new(1, file.size));
        } else if self.result.files.len() < self.limit {
            self.result.files.push(file);
        } else {
            self.result.gaps.capped = true;
        }
    }

    /// Adds files that were counted and not listed.
    pub fn count(&mut self, files: Tally) {
        self.result.unlisted = self.result.unlisted + files;
    }

    /// Adds files that may belong anywhere among those so far.
    pub(crate) fn interleave(&mut self, mut files: Vec<Entry>) {
        let last = self.result.files.last().map(|file| &file.path);
        if files.first().is_some_and(|first| Some(&first.path) <= last) {
            files.append(&mut self.result.files);
            files.sort_by(|a, b| a.path.cmp(&b.path));
            files.dedup_by(|a, b| a.path == b.path);
        }
        for file in files {
            self.push(file);
        }
    }

    /// Where to note what was skipped.
    pub fn gaps(&mut self) -> &mut Gaps {
        &mut self.result.gaps
    }

    /// The result.
    pub fn finish(mut self) -> GlobResult {
        sort_skipped(&mut self.result.gaps);
        self.result
    }
}

/// Builds the result of a `grep` from files that arrive in order.
#[derive(Debug)]
pub struct GrepCollector {
    result: GrepResult,
    limit: u64,
    /// How much of `limit` is left: matching lines if `counts_lines`, and otherwise files.
    room: u64,
    /// The memory that the lines take.
    bytes: usize,
    counts_lines: bool,
    context_lines: u64,
    deadline: Option<Instant>,
}

impl GrepCollector {
    /// An empty result.
    pub fn new(options: &GrepOptions) -> Self {
        let limit = options.limit.map_or(u64::MAX, |limit| limit as u64);
        Self {
            result: GrepResult::new(),
            limit,
            room: limit,
            bytes: 0,
            counts_lines: options.mode == GrepMode::Lines,
            context_lines: options.context_lines as u64,
            deadline: options.deadline,
        }
    }

    /// Whether the search should go on. Call it before each step, since it notes the deadline.
    pub fn wants_more(&mut self) -> bool {
        goes_on(&mut self.result.gaps, self.deadline)
    }

    /// Adds the matches of the next file, or as many as fit.
    pub fn push(&mut self, mut file: FileMatches) {
        let cost = if self.counts_lines { file.count } else { 1 };
        if cost > self.room {
            self.result.gaps.capped = true;
            if self.room == 0 {
                return;
            }
            self.keep_first_matches(&mut file);
        }
        self.room = self.room.saturating_sub(cost);
        self.bytes += file.lines.iter().map(weight).sum::<usize>();
        if self.bytes > MAX_RESULT_BYTES {
            self.result.gaps.capped = true;
            self.room = 0;
        }
        self.result.files.push(file);
    }

    /// About how much memory the lines so far take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a match in the file at `path` could still change the result.
    pub(crate) fn could_take(&self, path: &VirtualPath) -> bool {
        !self.result.gaps.capped || self.result.files.last().is_some_and(|last| *path < last.path)
    }

    /// An empty collector for the files from `first` on, with the room that is left for them.
    pub(crate) fn part_from(&self, first: &VirtualPath) -> Self {
        let room = if self.ends_before(first) { self.room } else { self.limit };
        Self { result: GrepResult::new(), limit: room, room, bytes: 0, ..*self }
    }

    /// As [`merge`](Self::merge), for files that may belong anywhere among those so far.
    pub(crate) fn interleave(&mut self, mut part: GrepResult) {
        if part.files.first().is_some_and(|first| !self.ends_before(&first.path)) {
            part.files.append(&mut self.result.files);
            part.files.sort_by(|a, b| a.path.cmp(&b.path));
            part.files.dedup_by(|a, b| a.path == b.path);
            self.room = self.limit;
            self.bytes = 0;
        }
        self.merge(part);
    }

    fn ends_before(&self, path: &VirtualPath) -> bool {
        self.result.files.last().is_none_or(|last| last.path < *path)
    }

    /// Keeps the matches that fit, and the context after them up to the first that does not.
    fn keep_first_matches(&self, file: &mut FileMatches) {
        let mut kept = 0;
        let mut last_number = 0;
        let mut length = 0;
        for line in &file.lines {
            if kept < self.room {
                kept += u64::from(line.is_match());
                last_number = line.number;
            } else if line.is_match() || line.number - last_number > self.context_lines {
                break;
            }
            length += 1;
        }
        file.lines.truncate(length);
        file.count = self.room;
    }

    /// Adds the result of searching the next files with the same options.
    pub fn merge(&mut self, part: GrepResult) {
        for file in part.files {
            self.push(file);
        }
        let gaps = &mut self.result.gaps;
        gaps.capped |= part.gaps.capped;
        gaps.timed_out |= part.gaps.timed_out;
        gaps.skipped.extend(part.gaps.skipped);
    }

    /// Where to note what was skipped.
    pub fn gaps(&mut self) -> &mut Gaps {
        &mut self.result.gaps
    }

    /// The result.
    pub fn finish(mut self) -> GrepResult {
        sort_skipped(&mut self.result.gaps);
        self.result
    }
}

fn goes_on(gaps: &mut Gaps, deadline: Option<Instant>) -> bool {
    if !gaps.capped && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
        gaps.timed_out = true;
    }
    !gaps.capped && !gaps.timed_out
}

fn sort_skipped(gaps: &mut Gaps) {
    gaps.skipped.sort_by(|a, b| (&a.path, &a.reason).cmp(&(&b.path, &b.reason)));
    gaps.skipped.dedup();
}
