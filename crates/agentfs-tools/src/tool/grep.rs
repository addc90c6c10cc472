use agentfs_core::{Capability, FileMatches, GrepMode, GrepOptions, Line, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    empty_search::EmptySearch,
    search::{DEFAULT_CAP, deadline, gap_notes, offset, past_end},
};
use crate::{Reply, Tools, arguments::invalid, budget::head};

/// A longer line is shown as an excerpt.
const LINE_CHARS: usize = 400;
const CHARS_BEFORE_MATCH: usize = 100;
/// What a backend is asked to keep of a line: enough for an excerpt, at four bytes a character,
/// with the part before the match in its first quarter.
const LINE_BYTES: usize = 2560;
/// More than this could not be shown at once anyway.
const MAX_COUNT: usize = 20_000;
/// One match with all its context must fit in a reply.
const MAX_CONTEXT: usize = 20;

pub(super) fn description(tools: &Tools) -> String {
    let files = if tools.backend.capabilities().has(Capability::Documents) {
        "text files, notebooks, and PDF, Word, Excel and PowerPoint files"
    } else {
        "text files"
    };
    format!(
        "Search inside {files}, line by line. The pattern is plain text and case matters, unless \
         you set regex or ignore_case. By default you get the paths of the files that match; set \
         output_mode to content for the lines with their numbers."
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// The text to find. It cannot span lines.
    pattern: String,
    /// Absolute path of a directory or of one file. The default is /.
    path: Option<String>,
    /// Search only the files that match this pattern, such as *.py or src/**/*.{ts,tsx}.
    glob: Option<String>,
    /// Paths only (the default), the matching lines, or how many lines match in each file.
    #[serde(default)]
    output_mode: OutputMode,
    /// The most lines to give in content mode, or files in the others. The default is 1000.
    max_count: Option<usize>,
    /// Read the pattern as a regular expression, without look-around or back-references.
    regex: Option<bool>,
    /// Match letters of either case.
    ignore_case: Option<bool>,
    /// In content mode, how many lines to show before and after each match, up to 20.
    context: Option<usize>,
    /// Look in .git and in files that git ignores too.
    include_ignored: Option<bool>,
    /// How many results to skip, to continue a result that was cut.
    offset: Option<usize>,
    /// The encoding of files that are not UTF-8, such as windows-1252, if the guess is wrong.
    encoding: Option<String>,
}

#[derive(Default, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OutputMode {
    #[default]
    FilesWithMatches,
    Content,
    Count,
}

pub(super) async fn run(tools: &Tools, arguments: Arguments) -> Result<Reply> {
    let tools = &tools.in_encoding(arguments.encoding.as_deref())?;
    let path = tools.search_root(arguments.path, arguments.glob.as_deref())?;
    let offset = offset(arguments.offset)?;
    let max_count = arguments.max_count.filter(|count| *count > 0).unwrap_or(DEFAULT_CAP);
    let context = arguments.context.unwrap_or_default();
    let mode = match arguments.output_mode {
        // Whoever asks for the lines around a match wants lines.
        OutputMode::FilesWithMatches if context > 0 => GrepMode::Lines,
        OutputMode::FilesWithMatches => GrepMode::Files,
        OutputMode::Content => GrepMode::Lines,
        OutputMode::Count => GrepMode::Count,
    };
    if context > MAX_CONTEXT {
        return Err(invalid(format!("context is at most {MAX_CONTEXT}")));
    }
    let mut options = GrepOptions::new(arguments.pattern)
        .mode(mode)
        .limit(offset.saturating_add(max_count.min(MAX_COUNT)))
        .regex(arguments.regex.unwrap_or_default())
        .ignore_case(arguments.ignore_case.unwrap_or_default())
        .context_lines(if mode == GrepMode::Lines { context } else { 0 })
        .max_line_bytes(LINE_BYTES)
        .include_ignored(arguments.include_ignored.unwrap_or_default() || tools.is_offloaded(&path))
        .context(tools.reading(&path));
    options.glob = arguments.glob.filter(|glob| !glob.is_empty());
    options.deadline = deadline(tools);
    let found = agentfs_kit::grep_as_seen(&*tools.backend, &path, options.clone()).await?;

    let all: Vec<_> = found.files.iter().flat_map(|file| results(file, &options)).collect();
    let results = all.get(offset..).unwrap_or_default();
    if results.is_empty() && !all.is_empty() && !found.gaps.timed_out {
        return Err(past_end(offset, all.len()));
    }
    let mut why = Vec::new();
    if results.is_empty() && !found.gaps.timed_out {
        why = EmptySearch::new(tools, &path).of_grep(&options).await;
    }
    Ok(Reply::text(tools.options.fit(results.len(), |count| {
        let mut lines = Vec::new();
        let mut heading = None;
        for (file, text) in &results[..count] {
            if mode == GrepMode::Lines && heading != Some(&file.path) {
                heading = Some(&file.path);
                lines.push(format!("{}:", file.path));
            }
            lines.push(text.clone());
        }
        if results.is_empty() {
            lines.push("No matches found.".to_owned());
            lines.extend(why.clone());
        }
        lines.extend(gap_notes(&found.gaps, count < results.len(), offset.saturating_add(count)));
        lines.join("\n")
    })))
}

/// What `offset` counts in one file: the file itself, or each match with its context.
fn results<'a>(file: &'a FileMatches, options: &GrepOptions) -> Vec<(&'a FileMatches, String)> {
    match options.mode {
        GrepMode::Lines => {}
        GrepMode::Count => return vec![(file, format!("{}: {}", file.path, file.count))],
        _ => return vec![(file, file.path.to_string())],
    }
    let mut results = Vec::new();
    let mut lines = file.lines.iter().peekable();
    while lines.peek().is_some() {
        // One result is the context before a match, the match, and the context after it.
        let mut shown: Vec<_> =
            std::iter::from_fn(|| lines.next_if(|line| !line.is_match())).collect();
        shown.extend(lines.next());
        let last = shown.last().map_or(0, |line| line.number) + options.context_lines as u64;
        shown.extend(std::iter::from_fn(|| {
            lines.next_if(|line| !line.is_match() && line.number <= last)
        }));
        let place = shown.iter().find(|line| line.is_match()).and_then(|line| line.place.as_ref());
        let place = place.map(|place| format!("  [{place}]"));
        let shown: Vec<_> = place.into_iter().chain(shown.into_iter().map(show)).collect();
        results.push((file, shown.join("\n")));
    }
    results
}

fn show(line: &Line) -> String {
    let Line { number, text, .. } = line;
    let mark = if line.is_match() { ':' } else { '-' };
    if text.chars().nth(LINE_CHARS).is_none() {
        return format!("  {number}{mark} {text}");
    }
    let before = text.get(..line.match_start.unwrap_or_default()).unwrap_or_default();
    let start = before.char_indices().nth_back(CHARS_BEFORE_MATCH).map_or(0, |(start, _)| start);
    let skipped = line.excerpt_at.unwrap_or_default() + text[..start].chars().count() as u64;
    let excerpt = head(&text[start..], LINE_CHARS);
    format!(
        "  {number}{mark} {}{excerpt}  [excerpt at char_offset={skipped}]",
        if skipped > 0 { "…" } else { "" }
    )
}
