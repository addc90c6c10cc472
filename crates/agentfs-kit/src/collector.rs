//! Caps on the results of a search (rule S3).
//!
//! Each collector takes one more than its cap, to tell a full result from a cut one.

use std::time::Instant;

use agentfs_core::{
    Entry, FileMatches, Gaps, GlobOptions, GlobResult, GrepMode, GrepOptions, GrepResult,
};

/// Builds the result of a `glob` from files that arrive in order.
#[derive(Debug)]
pub struct GlobCollector {
    result: GlobResult,
    limit: usize,
    deadline: Option<Instant>,
}

impl GlobCollector {
    /// An empty result.
    pub fn new(options: &GlobOptions) -> Self {
        let limit = options.limit.unwrap_or(usize::MAX);
        Self { result: GlobResult::new(), limit, deadline: options.deadline }
    }

    /// Whether the search should go on. Call it before each step, since it notes the deadline.
    pub fn wants_more(&mut self) -> bool {
        goes_on(&mut self.result.gaps, self.deadline)
    }

    /// Adds the next file.
    pub fn push(&mut self, file: Entry) {
        if self.result.files.len() < self.limit {
            self.result.files.push(file);
        } else {
            self.result.gaps.capped = true;
        }
    }

    /// Where to note what was skipped.
    pub fn gaps(&mut self) -> &mut Gaps {
        &mut self.result.gaps
    }

    /// The result.
    pub fn finish(mut self) -> GlobResult {
        tidy(&mut self.result.gaps);
        self.result
    }
}

/// Builds the result of a `grep` from files that arrive in order.
#[derive(Debug)]
pub struct GrepCollector {
    result: GrepResult,
    room: u64,
    counts_lines: bool,
    context_lines: u64,
    deadline: Option<Instant>,
}

impl GrepCollector {
    /// An empty result.
    pub fn new(options: &GrepOptions) -> Self {
        Self {
            result: GrepResult::new(),
            room: options.limit.map_or(u64::MAX, |limit| limit as u64),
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
        self.result.files.push(file);
    }

    /// Keeps the matches that fit, and the context after them up to the first that does not.
    fn keep_first_matches(&self, file: &mut FileMatches) {
        let (mut kept, mut last) = (0, 0);
        let lines = file.lines.iter().take_while(|line| {
            if kept == self.room {
                return !line.is_match() && line.number - last <= self.context_lines;
            }
            (kept, last) = (kept + u64::from(line.is_match()), line.number);
            true
        });
        let length = lines.count();
        file.lines.truncate(length);
        file.count = self.room;
    }

    /// Adds the result of searching the next files with the same options.
    pub fn merge(&mut self, part: GrepResult) {
        part.files.into_iter().for_each(|file| self.push(file));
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
        tidy(&mut self.result.gaps);
        self.result
    }
}

fn goes_on(gaps: &mut Gaps, deadline: Option<Instant>) -> bool {
    gaps.timed_out |= !gaps.capped && deadline.is_some_and(|deadline| Instant::now() >= deadline);
    !gaps.capped && !gaps.timed_out
}

fn tidy(gaps: &mut Gaps) {
    gaps.skipped.sort_by(|a, b| (&a.path, &a.reason).cmp(&(&b.path, &b.reason)));
    gaps.skipped.dedup();
}
