use std::time::Instant;

use derive_setters::Setters;

use crate::{CallContext, Entry, Skipped, VirtualPath};

/// Options of [`Backend::glob`](crate::Backend::glob).
#[derive(Debug, Clone, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct GlobOptions {
    /// The pattern (rules G1 and G2). `None` matches every file, dot files included.
    #[setters(into)]
    pub pattern: Option<String>,
    /// The most files to return.
    pub limit: Option<usize>,
    /// When to stop and return what has been found.
    pub deadline: Option<Instant>,
    /// Look in `.git` and ignored files too, where the backend would skip them (rule K4).
    pub include_ignored: bool,
    /// No wildcard matches a name that starts with a dot, as in a shell (rule G2).
    pub skip_dot_names: bool,
    /// Name every link that is passed, wherever it leads, for a layer that resolves links itself.
    pub every_link: bool,
    /// Only the totals are wanted, so the backend may count files in [`GlobResult::unlisted`] and
    /// leave them out of the list.
    pub only_totals: bool,
    /// Only the files with one of these extensions, in any case, are wanted, so the backend may
    /// leave the others out. Empty means all.
    pub extensions: &'static [&'static str],
    /// What travels with the call.
    pub context: CallContext,
}

impl GlobOptions {
    /// Finds the files that match `pattern`.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self::default().pattern(pattern)
    }

    /// Finds every file, dot files and ignored files included.
    pub fn all() -> Self {
        Self { include_ignored: true, ..Self::default() }
    }
}

/// What [`Backend::glob`](crate::Backend::glob) found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GlobResult {
    /// The files, in the byte order of their paths.
    pub files: Vec<Entry>,
    /// The files that were counted instead, under [`only_totals`](field@GlobOptions::only_totals).
    pub unlisted: Tally,
    /// Why there may be more.
    pub gaps: Gaps,
}

impl GlobResult {
    /// The totals of all that was found, listed or not.
    pub fn totals(&self) -> Tally {
        let bytes = self.files.iter().map(|file| file.size).fold(0, u64::saturating_add);
        self.unlisted + Tally::new(self.files.len() as u64, bytes)
    }
}

/// A number of files, and their size together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// How many files.
    pub files: u64,
    /// How many bytes.
    pub bytes: u64,
}

constructor!(Tally(files: u64, bytes: u64));

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.files.saturating_add(other.files), self.bytes.saturating_add(other.bytes))
    }
}

/// How much [`Backend::grep`](crate::Backend::grep) says about each file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum GrepMode {
    /// The matching lines. The limit counts them.
    #[default]
    Lines,
    /// Only that the file matches. The limit counts files.
    Files,
    /// How many lines match. The limit counts files.
    Count,
}

/// Options of [`Backend::grep`](crate::Backend::grep).
#[derive(Debug, Clone, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct GrepOptions {
    /// What to look for within a line.
    pub pattern: String,
    /// Read the pattern as a regular expression, in the syntax of the `regex` crate.
    pub regex: bool,
    /// Match letters of either case.
    pub ignore_case: bool,
    /// How many lines to return before and after each match.
    pub context_lines: usize,
    /// Search only the files that match this glob.
    #[setters(into)]
    pub glob: Option<String>,
    /// No wildcard of the glob matches a name that starts with a dot, as in a shell (rule G2).
    pub skip_dot_names: bool,
    /// Name every link that is passed, wherever it leads, for a layer that resolves links itself.
    pub every_link: bool,
    /// How much to say about each file.
    pub mode: GrepMode,
    /// The most lines or files to return, as the mode says.
    pub limit: Option<usize>,
    /// Of a longer line, keep only about this many bytes, from a little before its first match.
    pub max_line_bytes: Option<usize>,
    /// When to stop and return what has been found.
    pub deadline: Option<Instant>,
    /// Look in `.git` and ignored files too, where the backend would skip them (rule K4).
    pub include_ignored: bool,
    /// What travels with the call.
    pub context: CallContext,
}

impl GrepOptions {
    /// Finds the lines that hold `pattern`, literally and in the same case.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), ..Self::default() }
    }
}

/// What [`Backend::grep`](crate::Backend::grep) found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GrepResult {
    /// The files that match, in the byte order of their paths.
    pub files: Vec<FileMatches>,
    /// Why there may be more.
    pub gaps: Gaps,
}

impl GrepResult {
    /// Every matching line with its path, in order, without the context lines.
    pub fn matches(&self) -> impl Iterator<Item = (&VirtualPath, &Line)> {
        self.files.iter().flat_map(|file| {
            file.lines.iter().filter(|line| line.is_match()).map(|line| (&file.path, line))
        })
    }
}

/// The matches in one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileMatches {
    /// The file.
    pub path: VirtualPath,
    /// How many matching lines were counted. It is 1 in [`GrepMode::Files`].
    pub count: u64,
    /// The matching lines and their context, in order. Only [`GrepMode::Lines`] fills it.
    pub lines: Vec<Line>,
}

constructor!(FileMatches(path: VirtualPath), count, lines);

/// A matching line, or a line of context.
#[derive(Debug, Clone, PartialEq, Eq, Setters)]
#[setters(strip_option, generate = false)]
#[non_exhaustive]
pub struct Line {
    /// The 1-based line number.
    pub number: u64,
    /// The line, without its line end. It is whole unless [`excerpt_at`](Self::excerpt_at) is set.
    pub text: String,
    /// The byte offset in `text` of the first match, or `None` for a line of context.
    #[setters(generate)]
    pub match_start: Option<usize>,
    /// If `text` is only part of the line, how many characters come before it. See
    /// [`max_line_bytes`](field@GrepOptions::max_line_bytes).
    pub excerpt_at: Option<u64>,
    /// If the line is of a document's text, where in it that is, such as `Page 3 of 9`.
    pub place: Option<String>,
}

constructor!(Line(number: u64, text: impl Into<String>), match_start, excerpt_at, place);

impl Line {
    /// Whether the line matches, rather than being context.
    pub fn is_match(&self) -> bool {
        self.match_start.is_some()
    }
}

/// Why a search's result may be partial (rule S3).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gaps {
    /// More matches exist than the limit allows, or than one result may hold.
    pub capped: bool,
    /// The deadline came first.
    pub timed_out: bool,
    /// What was not looked at, or not with certainty.
    pub skipped: Vec<Skipped>,
}

impl Gaps {
    /// Whether the search fell short of what it set out to do. What no search covers, such as a
    /// link, does not make it so.
    pub fn is_partial(&self) -> bool {
        self.capped || self.timed_out || self.skipped.iter().any(|it| it.cause.is_failure())
    }
}

constructor!(GlobResult, GrepResult, Gaps);
