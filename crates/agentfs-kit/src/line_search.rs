//! Finds the matching lines of one file (rules S1 and S2).

use std::{
    io::{self, Read, Seek},
    time::Instant,
};

use agentfs_core::{
    Error, ErrorKind, FileMatches, GrepMode, GrepOptions, Line, Result, VirtualPath,
};
use encoding_rs::Encoding;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use memchr::memmem::Finder;

use crate::{
    Settings,
    charset::{Charset, with_lf},
    text_stream::TextStream,
};

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_CONTEXT_LINES: usize = 1000;
const MAX_COMPILED_BYTES: usize = 16 << 20;

/// A compiled `grep`, which any number of threads can share.
#[derive(Debug)]
pub struct LineSearch {
    /// `None` for a literal that spans lines, which no line can hold.
    matcher: Option<RegexMatcher>,
    /// An ASCII literal has the same bytes in every encoding but UTF-16, so a file that lacks
    /// those bytes need not be decoded.
    raw_literal: Option<Finder<'static>>,
    mode: GrepMode,
    context_lines: usize,
    limit: u64,
    deadline: Option<Instant>,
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
        let matcher = (options.regex || !pattern.contains('\n')).then(|| {
            if options.regex {
                // The matcher wraps the pattern in a group, where `a)(b` would pass.
                regex_syntax::ast::parse::Parser::new()
                    .parse(pattern)
                    .map_err(|error| invalid(format!("invalid regex: {}", error.kind())))?;
            }
            RegexMatcherBuilder::new()
                .fixed_strings(!options.regex)
                .case_insensitive(options.ignore_case)
                .multi_line(true)
                .line_terminator(Some(b'\n'))
                .size_limit(MAX_COMPILED_BYTES)
                .build(pattern)
                .map_err(|error| {
                    let error = error.to_string();
                    invalid(format!("invalid regex: {}", error.lines().last().unwrap_or_default()))
                })
        });
        let is_raw = !options.regex && !options.ignore_case && pattern.is_ascii();
        Ok(Self {
            matcher: matcher.transpose()?,
            raw_literal: is_raw.then(|| Finder::new(pattern).into_owned()),
            mode: options.mode,
            context_lines: if options.mode == GrepMode::Lines { options.context_lines } else { 0 },
            limit: options.limit.map_or(u64::MAX, |limit| limit as u64),
            deadline: options.deadline,
            settings: *settings,
        })
    }

    /// Searches a whole file. It stops at one match more than the limit.
    pub fn search(&self, path: &VirtualPath, bytes: &[u8]) -> Option<FileMatches> {
        let matcher = self.matcher.as_ref()?;
        if let Some(literal) = &self.raw_literal
            && Encoding::for_bom(bytes).is_none()
        {
            literal.find(bytes)?;
        }
        let text = with_lf(Charset::detect(bytes, &self.settings)?.decode(bytes));
        let mut found = Found::new(self, matcher, path);
        // Neither the slice nor the sink can fail.
        self.searcher().build().search_slice(matcher, text.as_bytes(), &mut found).ok()?;
        found.into_matches()
    }

    /// Searches a file of any size as [`search`](Self::search) does, blocking on `source`.
    ///
    /// Fails with [`io::ErrorKind::TimedOut`] at the deadline, and at a line that is longer than
    /// the limit for a whole file.
    pub fn search_stream(
        &self,
        path: &VirtualPath,
        source: impl Read + Seek,
    ) -> io::Result<Option<FileMatches>> {
        let Some(matcher) = &self.matcher else { return Ok(None) };
        let source = Timed { source, deadline: self.deadline };
        let Some(text) = TextStream::open(source, &self.settings)? else { return Ok(None) };
        let longest_line = usize::try_from(self.settings.max_file_bytes).unwrap_or(usize::MAX);
        let mut found = Found::new(self, matcher, path);
        let mut searcher = self.searcher().heap_limit(Some(longest_line.max(1 << 20))).build();
        searcher.search_reader(matcher, text, &mut found).map_err(|error| match error.kind() {
            io::ErrorKind::Other => io::Error::other("a line is too long to search"),
            _ => error,
        })?;
        Ok(found.into_matches())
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

struct Found<'a> {
    search: &'a LineSearch,
    matcher: &'a RegexMatcher,
    file: FileMatches,
}

impl<'a> Found<'a> {
    fn new(search: &'a LineSearch, matcher: &'a RegexMatcher, path: &VirtualPath) -> Self {
        Self { search, matcher, file: FileMatches::new(path.clone()) }
    }

    fn into_matches(self) -> Option<FileMatches> {
        (self.file.count > 0).then_some(self.file)
    }
}

fn line(number: Option<u64>, bytes: &[u8]) -> Line {
    let text = String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes));
    Line::new(number.unwrap_or_default(), text)
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.file.count += 1;
        if self.search.mode != GrepMode::Lines {
            return Ok(self.search.mode == GrepMode::Count);
        }
        let line = line(found.line_number(), found.bytes());
        let first = self.matcher.find(line.text.as_bytes()).ok().flatten();
        let start = line.text.floor_char_boundary(first.map_or(0, |first| first.start()));
        self.file.lines.push(line.match_start(start));
        Ok(self.file.count <= self.search.limit)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        self.file.lines.push(line(context.line_number(), context.bytes()));
        Ok(true)
    }
}

/// A source that fails once a deadline has passed.
struct Timed<R> {
    source: R,
    deadline: Option<Instant>,
}

impl<R: Read> Read for Timed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => Err(io::ErrorKind::TimedOut.into()),
            _ => self.source.read(buffer),
        }
    }
}

impl<R: Seek> Seek for Timed<R> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.source.seek(position)
    }
}
