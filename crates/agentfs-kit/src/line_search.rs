//! Finds the matching lines of one file (rules S1 and S2).

use std::io::{self, Read, Seek};

use agentfs_core::{
    Error, ErrorKind, FileMatches, GrepMode, GrepOptions, Line, Result, SkipCause, Skipped,
    VirtualPath,
};
use encoding_rs::Encoding;
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use memchr::memmem::Finder;

use crate::{
    CallContextExt, Cancel, GrepCollector, Settings,
    charset::{Charset, is_maybe_text, with_lf},
    collector::{MAX_RESULT_BYTES, weight},
    line_matcher::{LineMatcher, Sliced},
    probe::required_ascii,
    text_stream::{TextStream, fill},
};

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_CONTEXT_LINES: usize = 1000;

/// A compiled `grep`, which any number of threads can share.
#[derive(Debug)]
pub struct LineSearch {
    /// `None` for a literal that spans lines, which no line can hold.
    matcher: Option<LineMatcher>,
    /// ASCII text that every match has. It has the same bytes in every encoding but UTF-16, so a file
    /// that lacks those bytes need not be decoded.
    raw_literal: Option<Finder<'static>>,
    /// Whether a wrong guess of a file's encoding would hide a match.
    is_beyond_ascii: bool,
    mode: GrepMode,
    context_lines: usize,
    limit: u64,
    max_line_bytes: usize,
    deadline: Option<std::time::Instant>,
    cancel: Cancel,
    settings: Settings,
}

impl LineSearch {
    /// Fails if the pattern is not valid, or an option is past its limit.
    pub fn new(options: &GrepOptions, settings: &Settings) -> Result<Self> {
        let invalid = |why: String| Error::new(ErrorKind::InvalidInput, why);
        let pattern = &options.pattern;
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(invalid("the pattern is longer than 64 KiB".into()));
        }
        if options.context_lines > MAX_CONTEXT_LINES {
            return Err(invalid(format!("context is at most {MAX_CONTEXT_LINES} lines")));
        }
        let can_match = options.regex || !pattern.contains('\n');
        let matcher = if can_match { Some(LineMatcher::new(options)?) } else { None };
        Ok(Self {
            matcher,
            raw_literal: required_ascii(options).map(|text| Finder::new(&text).into_owned()),
            is_beyond_ascii: !pattern.is_ascii(),
            mode: options.mode,
            context_lines: if options.mode == GrepMode::Lines { options.context_lines } else { 0 },
            limit: options.limit.map_or(u64::MAX, |limit| limit as u64),
            max_line_bytes: options.max_line_bytes.unwrap_or(usize::MAX),
            deadline: options.deadline,
            cancel: Cancel::default().until(options.deadline),
            settings: settings.reading(options.context.encoding()),
        })
    }

    /// Makes the search stop when `cancel` is set, as it does at its deadline.
    #[must_use]
    pub fn cancelled_by(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.until(self.deadline), ..self }
    }

    /// Searches a whole file, and adds its matches to `found`.
    ///
    /// At the deadline it stops, even inside a line, and adds what it has and that time ran out.
    pub fn search_into(&self, path: &VirtualPath, bytes: &[u8], found: &mut GrepCollector) {
        let Some(matcher) = &self.matcher else { return };
        if let Some(literal) = &self.raw_literal
            && Encoding::for_bom(bytes).is_none()
            && literal.find(bytes).is_none()
            && !is_maybe_text(bytes)
        {
            return;
        }
        let Some(charset) = Charset::detect(bytes, &self.settings) else {
            return note_binary(path, bytes, found);
        };
        let text = with_lf(charset.decode(bytes));
        let mut sink = MatchSink::new(self, matcher.until(&self.cancel), path);
        let ended = self.searcher().build().search_slice(sink.matcher, text.as_bytes(), &mut sink);
        self.add(sink, charset, ended.is_err(), found);
    }

    /// As [`search_into`](Self::search_into), for a file of any size. It blocks on `source`.
    ///
    /// Fails at a line that is longer than the limit for a whole file.
    pub fn search_stream_into(
        &self,
        path: &VirtualPath,
        source: impl Read + Seek,
        found: &mut GrepCollector,
    ) -> io::Result<()> {
        match self.scan_stream(path, source, found) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                found.gaps().timed_out = true;
                Ok(())
            }
            ended => ended,
        }
    }

    /// At worst, how many times longer a search takes than one for plain text.
    pub(crate) fn effort(&self) -> usize {
        self.matcher.as_ref().map_or(1, |matcher| matcher.size)
    }

    fn scan_stream(
        &self,
        path: &VirtualPath,
        source: impl Read + Seek,
        found: &mut GrepCollector,
    ) -> io::Result<()> {
        let Some(matcher) = &self.matcher else { return Ok(()) };
        let mut source = self.cancel.reader(source);
        let Some(text) = TextStream::open(&mut source, &self.settings)? else {
            let mut head = Vec::new();
            source.rewind().and_then(|()| fill(&mut source, &mut head))?;
            note_binary(path, &head, found);
            return Ok(());
        };
        let charset = text.charset;
        let longest_line = usize::try_from(self.settings.max_file_bytes).unwrap_or(usize::MAX);
        let mut sink = MatchSink::new(self, matcher.until(&self.cancel), path);
        let mut searcher = self.searcher().heap_limit(Some(longest_line.max(1 << 20))).build();
        // The searcher gives a matcher's error and its own the same kind.
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::Other if self.cancel.is_set() => io::ErrorKind::TimedOut.into(),
            io::ErrorKind::Other => io::Error::other("a line is too long to search"),
            _ => error,
        };
        let ended = searcher.search_reader(sink.matcher, text, &mut sink).map_err(explain);
        self.add(sink, charset, false, found);
        ended
    }

    fn add(
        &self,
        sink: MatchSink<'_>,
        charset: Charset,
        timed_out: bool,
        found: &mut GrepCollector,
    ) {
        if sink.file.count > 0 {
            found.push(sink.file);
        } else if charset.is_guess && self.is_beyond_ascii {
            found
                .gaps()
                .skipped
                .push(Skipped::for_cause(&sink.file.path, SkipCause::GuessedEncoding));
        }
        found.gaps().timed_out |= timed_out;
    }

    fn searcher(&self) -> SearcherBuilder {
        let mut builder = SearcherBuilder::new();
        builder
            .bom_sniffing(false)
            .line_number(self.mode == GrepMode::Lines)
            .before_context(self.context_lines)
            .after_context(self.context_lines);
        builder
    }
}

/// Nobody expects a match in a picture, but a log with one NUL in it must not go unmentioned.
fn note_binary(path: &VirtualPath, head: &[u8], found: &mut GrepCollector) {
    if is_maybe_text(head) {
        found.gaps().skipped.push(Skipped::for_cause(path, SkipCause::MaybeText));
    }
}

/// Gathers the lines that the searcher reports for one file.
struct MatchSink<'a> {
    search: &'a LineSearch,
    matcher: Sliced<'a>,
    file: FileMatches,
    /// The memory that the lines take.
    bytes: usize,
}

impl<'a> MatchSink<'a> {
    fn new(search: &'a LineSearch, matcher: Sliced<'a>, path: &VirtualPath) -> Self {
        Self { search, matcher, file: FileMatches::new(path.clone()), bytes: 0 }
    }

    /// Keeps a line, and says whether a result could hold another.
    fn keep(&mut self, number: Option<u64>, bytes: &[u8], match_start: Option<usize>) -> bool {
        let text = String::from_utf8_lossy(bytes);
        let most = self.search.max_line_bytes;
        let first_match = match_start.map(|start| text.floor_char_boundary(start));
        let is_whole = text.len() <= most;
        let lead = if is_whole { usize::MAX } else { most / 4 };
        let start = text.floor_char_boundary(first_match.unwrap_or(0).saturating_sub(lead));
        let end = text.floor_char_boundary(start.saturating_add(most));

        let mut line = Line::new(number.unwrap_or_default(), &text[start..end]);
        line.match_start = first_match.map(|first| first - start);
        line.excerpt_at = (!is_whole).then(|| text[..start].chars().count() as u64);
        self.bytes += weight(&line);
        self.file.lines.push(line);
        self.bytes <= MAX_RESULT_BYTES
    }
}

fn without_line_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

impl Sink for MatchSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        if self.search.mode != GrepMode::Lines {
            self.file.count += 1;
            return Ok(self.search.mode == GrepMode::Count);
        }
        let line = without_line_end(found.bytes());
        let start = self.matcher.find_in_line(line)?.unwrap_or(0);
        self.file.count += 1;
        let has_room = self.keep(found.line_number(), line, Some(start));
        Ok(has_room && self.file.count <= self.search.limit)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let has_room = self.keep(context.line_number(), without_line_end(context.bytes()), None);
        // Stopping before the first match would make the file look as if it had none.
        Ok(has_room || self.file.count == 0)
    }
}
