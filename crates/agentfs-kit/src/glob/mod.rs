//! Glob patterns (rules G1 and G2).
//!
//! `globset` does not serve: it has no rule for leading dots, its `?` is one byte rather than one
//! character, and it cannot say whether a directory is worth entering.

mod braces;
mod name;

use agentfs_core::{Error, ErrorKind, Result};

use name::Name;

/// The positions in a pattern are the bits of a `u128`.
const MAX_SEGMENTS: usize = 127;

/// A parsed glob pattern, matched against paths relative to a search root.
///
/// ```
/// # use agentfs_kit::Glob;
/// assert!(Glob::new("*.yml")?.matches(".github/ci.yml"));
/// assert!(!Glob::new("**/*.yml")?.skip_dot_names(true).matches(".github/ci.yml"));
/// assert!(Glob::new("src/**/*.{rs,toml}")?.matches("src/a/b.rs"));
/// # Ok::<(), agentfs_core::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Glob {
    source: String,
    alternatives: Vec<Alternative>,
    /// The pattern has no `/`, so it is about names at any depth.
    floats: bool,
}

/// A pattern with no braces.
#[derive(Debug, Clone)]
struct Alternative {
    segments: Vec<Segment>,
    /// Whether wildcards match a name that starts with a dot.
    dots: bool,
}

#[derive(Debug, Clone)]
enum Segment {
    /// `**`
    Dirs,
    Name(Name),
}

impl Glob {
    /// Parses a search pattern.
    pub fn new(pattern: &str) -> Result<Self> {
        Self::parse(pattern, false)
    }

    /// Parses a pattern of a permission rule (A1), in which `dir/**` matches `dir` too.
    pub fn for_rule(pattern: &str) -> Result<Self> {
        Self::parse(pattern, true)
    }

    /// Whether wildcards pass over names that start with a dot, as a shell's do. The default is no.
    #[must_use]
    pub fn skip_dot_names(mut self, skip: bool) -> Self {
        for alternative in &mut self.alternatives {
            alternative.dots = !skip;
        }
        self
    }

    fn parse(pattern: &str, is_rule: bool) -> Result<Self> {
        let floats = !pattern.contains('/');
        let alternatives = braces::expand(pattern).and_then(|expanded| {
            expanded.iter().map(|text| Alternative::parse(text, floats, is_rule)).collect()
        });
        match alternatives {
            Ok(alternatives) => Ok(Self { source: pattern.to_owned(), alternatives, floats }),
            Err(why) => {
                let shown = &pattern[..pattern.floor_char_boundary(200)];
                Err(Error::new(ErrorKind::InvalidInput, format!("invalid glob {shown:?}: {why}")))
            }
        }
    }

    /// Whether the file at the relative `path` matches.
    pub fn matches(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.alternatives.iter().any(|alternative| match alternative.segments.last() {
            Some(Segment::Name(last)) if !last.matches(name, alternative.dots) => false,
            Some(Segment::Name(_)) if self.floats => true,
            _ if alternative.needs_more_than(path) => false,
            _ => has_position(alternative.positions(path), alternative.segments.len()),
        })
    }

    /// Whether some path beneath the relative `dir` could match.
    pub fn may_match_under(&self, dir: &str) -> bool {
        self.floats || self.alternatives.iter().any(|one| one.rests(dir).next().is_some())
    }

    /// Whether every path beneath the relative `dir` matches. It may err towards `false`.
    pub fn matches_all_under(&self, dir: &str) -> bool {
        self.alternatives.iter().filter(|one| one.dots).flat_map(|one| one.rests(dir)).any(|rest| {
            match rest {
                [Segment::Dirs] => true,
                [Segment::Dirs, Segment::Name(name)] => name.is_star(),
                _ => false,
            }
        })
    }

    /// The pattern that finds the same files when the search starts at the relative `dir`, or
    /// `None` if nothing there can match.
    pub fn below(&self, dir: &str) -> Option<String> {
        if self.floats || dir.is_empty() {
            return Some(self.source.clone());
        }
        let render = |rest: &[Segment]| {
            let texts = rest.iter().map(|segment| match segment {
                Segment::Dirs => "**".to_owned(),
                Segment::Name(name) => name.to_string(),
            });
            texts.collect::<Vec<_>>().join("/")
        };
        let mut rests: Vec<_> =
            self.alternatives.iter().flat_map(|one| one.rests(dir)).map(render).collect();
        rests.sort_unstable();
        rests.dedup();
        match &rests[..] {
            [] => None,
            [only] => Some(format!("/{only}")),
            several => Some(format!("/{{{}}}", several.join(","))),
        }
    }

    /// The directories that every match starts with, such as `["src"]` for `src/**/*.rs`.
    pub(crate) fn literal_dirs(&self) -> Vec<&str> {
        let each = self.alternatives.iter().map(|alternative| {
            let dirs = alternative.segments.split_last().map_or(&[][..], |(_, dirs)| dirs);
            let literals = dirs.iter().map_while(|segment| match segment {
                Segment::Name(name) => name.as_literal(),
                Segment::Dirs => None,
            });
            literals.collect::<Vec<_>>()
        });
        let common = |a: Vec<_>, b: Vec<_>| {
            a.into_iter().zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a).collect()
        };
        each.reduce(common).unwrap_or_default()
    }

    /// Whether the pattern spells out `name` as a whole segment, with no wildcard.
    pub(crate) fn spells(&self, name: &str) -> bool {
        let mut segments = self.alternatives.iter().flat_map(|alternative| &alternative.segments);
        segments
            .any(|segment| matches!(segment, Segment::Name(own) if own.as_literal() == Some(name)))
    }

    /// The longest text that the name of every match contains.
    pub(crate) fn required_text(&self) -> Option<&str> {
        match &self.alternatives[..] {
            [Alternative { segments, .. }] => match segments.last()? {
                Segment::Name(name) => name.longest_literal(),
                Segment::Dirs => None,
            },
            _ => None,
        }
    }
}

impl Alternative {
    fn parse(text: &str, floats: bool, is_rule: bool) -> Result<Self, &'static str> {
        let mut segments = Vec::new();
        for part in text.split('/') {
            match part {
                "" | "." => {}
                ".." => return Err("Path traversal not allowed: write the pattern without '..'"),
                "**" if matches!(segments.last(), Some(Segment::Dirs)) => {}
                "**" if !floats => segments.push(Segment::Dirs),
                _ => segments.push(Segment::Name(Name::parse(part))),
            }
        }
        // A search finds files, so a last `**` stands for at least a name.
        if !is_rule && matches!(segments.last(), Some(Segment::Dirs)) {
            segments.push(Segment::Name(Name::parse("*")));
        }
        if segments.len() > MAX_SEGMENTS {
            return Err("it has more than 127 segments");
        }
        Ok(Self { segments, dots: true })
    }

    /// Whether `path` lacks the last name that the pattern spells out. That is quicker to tell than a
    /// match, and rules out most paths for a pattern such as `**/.env/**`.
    fn needs_more_than(&self, path: &str) -> bool {
        let literal = self.segments.iter().rev().find_map(|segment| match segment {
            Segment::Name(name) => name.as_literal(),
            Segment::Dirs => None,
        });
        literal.is_some_and(|name| !path.contains(name))
    }

    /// The set of positions in the pattern that can be reached by reading `path`.
    ///
    /// Bit `n` means that segment `n` is the next to match. The bit after the last segment's means
    /// that the whole pattern has matched.
    fn positions(&self, path: &str) -> u128 {
        let mut positions = self.skip_dirs(1);
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let mut next = 0;
            for (at, segment) in self.segments.iter().enumerate() {
                if !has_position(positions, at) {
                    continue;
                }
                match segment {
                    Segment::Dirs if self.dots || !name.starts_with('.') => next |= 1 << at,
                    Segment::Name(own) if own.matches(name, self.dots) => next |= 1 << (at + 1),
                    _ => {}
                }
            }
            positions = self.skip_dirs(next);
        }
        positions
    }

    /// Adds the positions reached when a `**` matches nothing.
    fn skip_dirs(&self, mut positions: u128) -> u128 {
        for (at, segment) in self.segments.iter().enumerate() {
            if matches!(segment, Segment::Dirs) && has_position(positions, at) {
                positions |= 1 << (at + 1);
            }
        }
        positions
    }

    /// What may be left of the pattern after reading `dir`.
    fn rests<'a>(&'a self, dir: &str) -> impl Iterator<Item = &'a [Segment]> + use<'a> {
        let positions = self.positions(dir);
        // What follows a `**` is covered by the rest that starts with it.
        let is_covered = move |at: usize| {
            at > 0
                && has_position(positions, at - 1)
                && matches!(self.segments[at - 1], Segment::Dirs)
        };
        let reached = (0..self.segments.len())
            .filter(move |at| has_position(positions, *at) && !is_covered(*at));
        reached.map(|at| &self.segments[at..])
    }
}

fn has_position(positions: u128, at: usize) -> bool {
    (positions >> at) & 1 == 1
}
