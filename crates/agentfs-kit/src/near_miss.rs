//! Saying where an edit that failed was probably meant to go (rule E5). Nothing here edits.

use memchr::{memchr_iter, memmem};
use unicode_normalization::UnicodeNormalization;

/// A larger file gets the plain error, since the search makes a copy of it.
const MAX_BYTES: usize = 8 << 20;
const SHOWN_CHARS: usize = 120;
const CHARS_BEFORE_DIFFERENCE: usize = 40;
const SHOWN_LINES: usize = 10;
/// A shorter start, such as `}`, matches by chance.
const MIN_ANCHOR_BYTES: usize = 8;

/// The line of `text` at which `wanted` goes wrong, and how, if some of it is there.
pub(crate) fn explain_miss(text: &str, wanted: &str) -> Option<String> {
    if text.len().max(wanted.len()) > MAX_BYTES {
        return None;
    }
    let loose_text = loose(text);
    if let Some(bare) = without_gutter(wanted)
        && let Some(at) = loose_text.find(&loose(&bare))
    {
        let line = line_at(&loose_text, at) + 1;
        return Some(format!("It is at line {line}, if you leave out the line numbers"));
    }
    let wanted = wanted.trim_start_matches('\n');
    let first = line_at(&loose_text, anchor(&loose_text, &loose(wanted))?);
    let last = wanted.split('\n').count() - 1;
    let pairs = text.split('\n').skip(first).zip(wanted.split('\n')).enumerate();
    // The string may begin and end inside a line.
    let mut differing =
        pairs.filter(|(index, (found, given))| match (*index == 0, *index == last) {
            (true, true) => !found.contains(given),
            (true, false) => !found.ends_with(given),
            (false, true) => !found.starts_with(given),
            (false, false) => found != given,
        });
    let (index, (found, given)) = differing.next()?;
    let (line, cause) = (first + index + 1, cause(found, given));
    Some(format!("The nearest is line {line}, which {cause}: {}", excerpt(found, given)))
}

/// The first few lines on which `wanted` starts.
pub(crate) fn lines_with(text: &str, wanted: &str) -> String {
    let (mut lines, mut line, mut rest) = (Vec::new(), 1, text.as_bytes());
    while let Some(at) = memmem::find(rest, wanted.as_bytes()) {
        if lines.len() == SHOWN_LINES {
            lines.push("and more".to_owned());
            break;
        }
        line += memchr_iter(b'\n', &rest[..at]).count();
        lines.push(line.to_string());
        let Some(end) = memchr::memchr(b'\n', &rest[at..]) else { break };
        (line, rest) = (line + 1, &rest[at + end + 1..]);
    }
    format!("line{} {}", if lines.len() == 1 { "" } else { "s" }, lines.join(", "))
}

/// Where the longest start of `wanted` is in `text`, if that is more than chance.
fn anchor(text: &str, wanted: &str) -> Option<usize> {
    let find = |length: usize| memmem::find(text.as_bytes(), &wanted.as_bytes()[..length]);
    let (mut found, mut missing) = (0, wanted.len() + 1);
    while missing - found > 1 {
        let middle = found.midpoint(missing);
        if find(middle).is_some() { found = middle } else { missing = middle }
    }
    let is_blank = wanted.bytes().take(found).all(|byte| byte == b'\n');
    find(found).filter(|_| !is_blank && found >= MIN_ANCHOR_BYTES.min(wanted.len()))
}

/// The number of lines before a byte.
fn line_at(text: &str, byte: usize) -> usize {
    memchr_iter(b'\n', &text.as_bytes()[..byte]).count()
}

/// The text with the same lines, and without what a model cannot see or does not copy faithfully.
fn loose(text: &str) -> String {
    let is_kept = |c: &char| *c == '\n' || !(c.is_whitespace() || is_invisible(*c));
    text.nfkd().filter(is_kept).map(straight).collect()
}

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

fn straight(c: char) -> char {
    match c {
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{2010}'..='\u{2015}' => '-',
        c => c,
    }
}

/// The text without the number that a read puts before each line, if it has those.
fn without_gutter(text: &str) -> Option<String> {
    let lines = text.split_inclusive('\n').map(|line| {
        let numbered = line.trim_start_matches(' ');
        let rest = numbered.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_gutter = rest.starts_with("  ") || rest.starts_with(['\t', '\n']);
        (rest.len() < numbered.len() && is_gutter).then_some(rest)
    });
    lines.collect::<Option<String>>().filter(|bare| !bare.trim().is_empty())
}

fn cause(found: &str, given: &str) -> &'static str {
    let only_one_has = |test: fn(char) -> bool| found.contains(test) != given.contains(test);
    if !loose(found).contains(&loose(given)) {
        "has other text"
    } else if only_one_has(|c| c == '\t') {
        "differs in tabs and spaces"
    } else if only_one_has(|c| !c.is_ascii() && (c.is_whitespace() || is_invisible(c))) {
        "differs in a no-break or invisible space"
    } else if only_one_has(|c| straight(c) != c) {
        "differs in curly quotes or dashes"
    } else if found.trim_end().ends_with(given.trim_end())
        && found.ends_with(' ') != given.ends_with(' ')
    {
        "differs in spaces at its end"
    } else if found.nfkd().collect::<String>().contains(&given.nfkd().collect::<String>())
        && !found.contains(given)
    {
        "has the same letters in another Unicode form"
    } else {
        "differs in its spaces"
    }
}

/// The line around its first difference, in quotes, with what cannot be seen spelled out.
fn excerpt(found: &str, given: &str) -> String {
    let start: String = given.trim_start().chars().take(MIN_ANCHOR_BYTES).collect();
    let at = found.find(&start).unwrap_or_default();
    let same = found[at..].chars().zip(given.trim_start().chars()).take_while(|(a, b)| a == b);
    let difference = found[..at].chars().count() + same.count();
    let is_short = found.chars().nth(SHOWN_CHARS).is_none();
    let skipped = if is_short { 0 } else { difference.saturating_sub(CHARS_BEFORE_DIFFERENCE) };
    let mut shown = String::from(if skipped > 0 { "…\"" } else { "\"" });
    let mut rest = found.chars().skip(skipped);
    for c in rest.by_ref().take(SHOWN_CHARS) {
        match c {
            '"' | '\'' | '\\' => shown.push(c),
            c => shown.extend(c.escape_debug()),
        }
    }
    shown + if rest.next().is_some() { "\"…" } else { "\"" }
}
