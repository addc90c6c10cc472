//! Saying where an edit that failed was probably meant to go (rule E5). Nothing here edits.

use std::collections::{BTreeMap, HashMap};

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
pub fn explain_miss(text: &str, wanted: &str) -> Option<String> {
    if text.len().max(wanted.len()) > MAX_BYTES {
        return None;
    }
    let loose_text = loose(text);
    if without_gutter(wanted).is_some_and(|bare| loose_text.contains(&loose(&bare))) {
        return Some("It is there, if you leave out the line numbers".to_owned());
    }
    let wanted = wanted.trim_start_matches('\n');
    let first = likely_start(&loose_text, &loose(wanted))?;
    let mut lines = text.split('\n').skip(first);
    let last = wanted.split('\n').count() - 1;
    for (index, given) in wanted.split('\n').enumerate() {
        // The string may begin and end inside a line.
        let fits = |found: &str, given: &str| match (index == 0, index == last) {
            (true, true) => found.contains(given),
            (true, false) => found.ends_with(given),
            (false, true) => found.starts_with(given),
            (false, false) => found == given,
        };
        let line = first + index + 1;
        match lines.next() {
            Some(found) if fits(found, given) => {}
            Some(found) if line <= text.split_terminator('\n').count() => {
                let cause = cause(found, given, fits);
                let excerpt = excerpt(found, given);
                return Some(format!("The nearest is line {line}, which {cause}: {excerpt}"));
            }
            _ => {
                return Some(format!("The file ends on line {}, before the string does", line - 1));
            }
        }
    }
    None
}

/// How many lines come before the place that has the most of `wanted`.
fn likely_start(text: &str, wanted: &str) -> Option<usize> {
    let mut index_of = HashMap::new();
    for (index, line) in wanted.split('\n').enumerate() {
        index_of.entry(line).or_insert(index);
    }
    let mut bytes_shared = BTreeMap::<usize, usize>::new();
    for (number, line) in text.split('\n').enumerate() {
        if let Some(start) = index_of.get(line).and_then(|index| number.checked_sub(*index)) {
            *bytes_shared.entry(start).or_default() += line.len();
        }
    }
    let by_lines = bytes_shared.into_iter().rev().filter(|(_, bytes)| *bytes >= MIN_ANCHOR_BYTES);
    by_lines
        .chain(longest_start(text, wanted))
        .max_by_key(|(_, bytes)| *bytes)
        .map(|(start, _)| start)
}

/// The first few lines on which `wanted` starts.
pub(crate) fn lines_with(text: &str, wanted: &str) -> String {
    let mut lines = Vec::new();
    let mut line = 1;
    let mut rest = text.as_bytes();
    while let Some(at) = memmem::find(rest, wanted.as_bytes()) {
        if lines.len() == SHOWN_LINES {
            lines.push("and more".to_owned());
            break;
        }
        line += memchr_iter(b'\n', &rest[..at]).count();
        lines.push(line.to_string());
        let Some(end) = memchr::memchr(b'\n', &rest[at..]) else { break };
        line += 1;
        rest = &rest[at + end + 1..];
    }
    format!("line{} {}", if lines.len() == 1 { "" } else { "s" }, lines.join(", "))
}

/// The lines before the longest start of `wanted`, and its length, if that is more than chance.
fn longest_start(text: &str, wanted: &str) -> Option<(usize, usize)> {
    let find = |length: usize| memmem::find(text.as_bytes(), &wanted.as_bytes()[..length]);
    // A binary search on the length: a start of `found` bytes is there, and one of `missing` is
    // not.
    let mut found = 0;
    let mut missing = wanted.len() + 1;
    while missing - found > 1 {
        let middle = found.midpoint(missing);
        if find(middle).is_some() { found = middle } else { missing = middle }
    }
    let is_blank = wanted.bytes().take(found).all(|byte| byte == b'\n');
    if is_blank || found < MIN_ANCHOR_BYTES.min(wanted.len()) {
        return None;
    }
    let at = find(found)?;
    Some((memchr_iter(b'\n', &text.as_bytes()[..at]).count(), found))
}

/// The text with the same lines, and without what a model cannot see or does not copy faithfully.
fn loose(text: &str) -> String {
    let is_kept = |c: &char| *c == '\n' || !(c.is_whitespace() || is_invisible(*c));
    text.nfkd().filter(is_kept).map(straight).collect()
}

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

/// Turns a curly quote or a dash into its ASCII form.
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

/// The first difference that, if it were overlooked, would make the two lines fit.
fn cause(found: &str, given: &str, fits: impl Fn(&str, &str) -> bool) -> &'static str {
    let fits_as = |form: fn(&str) -> String| fits(&form(found), &form(given));
    let plain_spaces = |text: &str| {
        let seen = text.chars().filter(|c| !is_invisible(*c));
        seen.map(|c| if c.is_whitespace() && !c.is_ascii() { ' ' } else { c }).collect()
    };
    if fits_as(|text| text.trim_end().to_owned()) {
        "differs in spaces at its end"
    } else if fits_as(|text| text.chars().map(straight).collect()) {
        "differs in curly quotes or dashes"
    } else if fits_as(|text| text.nfd().collect()) {
        "has the same letters in another Unicode form"
    } else if fits_as(plain_spaces) {
        "differs in a no-break or invisible space"
    } else if fits_as(|text| text.replace([' ', '\t'], "")) {
        let has_tabs = found.contains('\t') || given.contains('\t');
        if has_tabs { "differs in tabs and spaces" } else { "differs in its spaces" }
    } else if fits_as(loose) {
        "differs in spaces, quotes or Unicode form"
    } else {
        "has other text"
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
        if c.is_control() || c.is_whitespace() || is_invisible(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown + if rest.next().is_some() { "\"…" } else { "\"" }
}
