//! Joining the lines that were only wrapped, since a search cannot find a phrase across two.

use super::lines::{Line, is_cjk};

/// In ems. A shorter line is a heading, a label or a cell.
const MIN_WIDTH: f64 = 12.0;
/// In ems, from one baseline to the next. Drafts and theses are double-spaced.
const MAX_LEADING: f64 = 2.5;
/// A longer paragraph goes on in a new line, at the end of a sentence, so that a page of lines stays a page.
const LONG_BYTES: usize = 1000;

pub(super) fn join(lines: &[Line]) -> String {
    let mut text = String::new();
    for block in lines.chunk_by(is_directly_above) {
        let margin = block.iter().map(|line| line.end).fold(f64::MIN, f64::max);
        let leading =
            block.array_windows().map(|[a, b]| b.baseline - a.baseline).fold(f64::MAX, f64::min);
        let mut start = text.len();
        for (index, line) in block.iter().enumerate() {
            text += &line.text;
            let is_long = text.len() - start > LONG_BYTES && line.text.ends_with(['.', '。']);
            match block.get(index + 1) {
                Some(next) if is_hyphenated(line, next) => {
                    text.pop();
                }
                Some(next) if !is_long && is_wrapped(line, next, margin, leading) => {
                    text += glue(line, next)
                }
                _ => {
                    text.push('\n');
                    start = text.len();
                }
            }
        }
    }
    text
}

fn is_directly_above(line: &Line, next: &Line) -> bool {
    line.direction.dot(next.direction) > 0.99
        && (0.85..1.15).contains(&(next.size / line.size))
        && (0.5..MAX_LEADING).contains(&((next.baseline - line.baseline) / line.size))
        && next.start < line.end
}

fn is_hyphenated(line: &Line, next: &Line) -> bool {
    let stem = line.text.strip_suffix(['-', '\u{2010}', '\u{ad}']);
    stem.is_some_and(|stem| stem.ends_with(char::is_alphabetic))
        && next.text.starts_with(char::is_lowercase)
}

/// Whether the next line's first word would not have fitted on this one.
fn is_wrapped(line: &Line, next: &Line, margin: f64, leading: f64) -> bool {
    let letters = next.text.chars().take_while(|it| *it != ' ' && !is_cjk(*it)).count();
    let first_word = (letters as f64 * 0.6 + 2.0) * next.size;
    let is_code =
        |it: &Line| it.pitch.is_some() && it.text.contains(' ') && !it.text.contains(is_cjk);
    let is_in_contents = line.text.contains(". . .") || line.text.contains("....");
    line.end - line.start > MIN_WIDTH * line.size
        && line.end + first_word > margin
        && next.baseline - line.baseline < leading * 1.25
        && !(is_code(line)
            || is_code(next)
            || is_in_contents
            || line.has_columns
            || next.has_columns
            || starts_an_item(&next.text))
}

fn starts_an_item(text: &str) -> bool {
    let after_number = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let is_numbered = (1..=2).contains(&(text.len() - after_number.len()));
    text.starts_with(['•', '◦', '▪', '●', '■', '*', '\u{f0b7}'])
        || text.starts_with("- ")
        || is_numbered
            && after_number
                .strip_prefix(['.', ')'])
                .is_some_and(|rest| !rest.starts_with(char::is_numeric))
}

/// What goes between two lines that are joined.
fn glue(line: &Line, next: &Line) -> &'static str {
    let is_mid_word = line.text.ends_with(is_cjk) && next.text.starts_with(is_cjk)
        || line.text.ends_with('-') && !line.text.ends_with(" -");
    if is_mid_word { "" } else { " " }
}
