//! A pattern, matched in bounded memory and in slices of bounded time (rules S1 and U2).

use std::{io, sync::OnceLock};

use agentfs_core::{Error, ErrorKind, GrepOptions, Result};
use grep_matcher::{ByteSet, LineMatchKind, LineTerminator, Match, Matcher, NoCaptures};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use memchr::{memchr, memrchr};
use regex_syntax::hir::{Hir, HirKind};

use crate::{Cancel, slow_regex::SlowRegex};

const MAX_COMPILED_BYTES: usize = 16 << 20;
/// What each thread may keep of the automaton that it builds as it goes. The default is a gigabyte.
const MAX_CACHE_BYTES: usize = 8 << 20;
/// A slice's bytes times the pattern's size. At worst, that takes some tenths of a second.
const STEPS_PER_SLICE: usize = 1 << 24;

#[derive(Debug)]
pub(crate) struct LineMatcher {
    fast: RegexMatcher,
    /// `None` for plain text, which is found in linear time.
    pattern: Option<Hir>,
    /// Few searches need it.
    slow: OnceLock<Option<SlowRegex>>,
    /// At worst, how many steps one byte costs.
    pub(crate) size: usize,
}

impl LineMatcher {
    pub(crate) fn new(options: &GrepOptions) -> Result<Self> {
        let pattern = match (options.regex, options.ignore_case) {
            (true, _) => Some(parse(&options.pattern, options)?),
            (false, true) => Some(parse(&regex_syntax::escape(&options.pattern), options)?),
            (false, false) => None,
        };
        let fast = RegexMatcherBuilder::new()
            .fixed_strings(!options.regex)
            .case_insensitive(options.ignore_case)
            .multi_line(true)
            .line_terminator(Some(b'\n'))
            .size_limit(MAX_COMPILED_BYTES)
            .dfa_size_limit(MAX_CACHE_BYTES)
            .build(&options.pattern)
            .map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default()))?;
        let size = pattern.as_ref().map_or(1, size).max(1);
        Ok(Self { fast, pattern, slow: OnceLock::new(), size })
    }

    /// The matcher to search with, which fails once `cancel` is set.
    pub(crate) fn until<'a>(&'a self, cancel: &'a Cancel) -> Sliced<'a> {
        let slice_bytes = match self.pattern {
            Some(_) => STEPS_PER_SLICE / self.size,
            None => usize::MAX,
        };
        Sliced { matcher: self, cancel, slice_bytes }
    }
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("invalid regex: {why}"))
}

/// It also refuses `a)(b`, which passes inside the group that the fast matcher wraps it in.
fn parse(pattern: &str, options: &GrepOptions) -> Result<Hir> {
    let mut parser = regex_syntax::ParserBuilder::new();
    parser.utf8(false).multi_line(true).case_insensitive(options.ignore_case);
    parser.build().parse(pattern).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => invalid(error.kind()),
        regex_syntax::Error::Translate(error) => invalid(error.kind()),
        other => invalid(other),
    })
}

/// How many places in a pattern a search can be at, with each repetition written out.
fn size(pattern: &Hir) -> usize {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => size(&group.sub),
        HirKind::Repetition(repeat) => {
            size(&repeat.sub).saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(size).fold(0, usize::saturating_add)
        }
    }
}

/// Gives the fast matcher a slice of whole lines at a time, and the slow one any longer line.
#[derive(Clone, Copy)]
pub(crate) struct Sliced<'a> {
    matcher: &'a LineMatcher,
    cancel: &'a Cancel,
    slice_bytes: usize,
}

impl Sliced<'_> {
    /// Where the first match in one line starts.
    pub(crate) fn find_in_line(&self, line: &[u8]) -> io::Result<Option<usize>> {
        self.cancel.check()?;
        let LineMatcher { fast, pattern, slow, .. } = self.matcher;
        if line.len() > self.slice_bytes
            && let Some(slow) = slow.get_or_init(|| SlowRegex::new(pattern.as_ref()?))
        {
            return slow.find(line, self.cancel);
        }
        Ok(fast.find(line)?.map(|found| found.start()))
    }
}

impl Matcher for Sliced<'_> {
    type Captures = NoCaptures;
    type Error = io::Error;

    /// The searcher asks this only of a single line, and only whether it matches.
    fn find_at(&self, line: &[u8], at: usize) -> io::Result<Option<Match>> {
        Ok(self.find_in_line(&line[at..])?.map(|start| Match::zero(at + start)))
    }

    fn find_candidate_line(&self, text: &[u8]) -> io::Result<Option<LineMatchKind>> {
        let mut start = 0;
        while start < text.len() {
            self.cancel.check()?;
            let rest = &text[start..];
            // A slice leaves out its last line end, or `^$` would find an empty line after it.
            let length = match rest.get(..=self.slice_bytes.min(rest.len())) {
                None => rest.len(),
                Some(most) => {
                    memrchr(b'\n', most).or_else(|| memchr(b'\n', rest)).unwrap_or(rest.len())
                }
            };
            let slice = &rest[..length];
            let found = if length > self.slice_bytes {
                self.find_in_line(slice)?.map(LineMatchKind::Confirmed)
            } else {
                self.matcher.fast.find_candidate_line(slice)?
            };
            match found {
                Some(LineMatchKind::Confirmed(at)) => {
                    return Ok(Some(LineMatchKind::Confirmed(start + at)));
                }
                Some(LineMatchKind::Candidate(at)) => {
                    return Ok(Some(LineMatchKind::Candidate(start + at)));
                }
                None => start += length + 1,
            }
        }
        Ok(None)
    }

    fn new_captures(&self) -> io::Result<NoCaptures> {
        Ok(NoCaptures::new())
    }

    fn non_matching_bytes(&self) -> Option<&ByteSet> {
        self.matcher.fast.non_matching_bytes()
    }

    fn line_terminator(&self) -> Option<LineTerminator> {
        self.matcher.fast.line_terminator()
    }
}

#[cfg(test)]
mod tests {
    use grep_searcher::{Searcher, sinks};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// The number of each matching line, and where its first match starts.
    fn matches(matcher: Sliced<'_>, text: &str) -> Vec<(u64, Option<usize>)> {
        let mut found = Vec::new();
        let sink = sinks::Bytes(|number, line: &[u8]| {
            found.push((number, matcher.find_in_line(line.strip_suffix(b"\n").unwrap_or(line))?));
            Ok(true)
        });
        Searcher::new().search_slice(matcher, text.as_bytes(), sink).unwrap();
        found
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn s2_slices_and_the_slow_matcher_change_no_answer(
            pattern in r"((a|b|é|\.|\\w|\\s|\[\^a\]|\(a\|bb\)|\^|\$|\\b|\\A|\\z)(\*|\+|\?|\{2\}|\|)?){1,4}",
            text in "[abAé \n]{0,30}",
            ignore_case: bool,
            slice_bytes in 0..12_usize,
        ) {
            let options = GrepOptions::new(pattern).regex(true).ignore_case(ignore_case);
            let matcher = LineMatcher::new(&options).unwrap();
            let cancel = Cancel::default();
            let whole = matcher.until(&cancel);
            prop_assert_eq!(matches(Sliced { slice_bytes, ..whole }, &text), matches(whole, &text));
        }
    }
}
