//! From glyphs to lines. A PDF need not have spaces or line ends, only places.
//!
//! Glyphs are taken in the order in which they are drawn, which nearly every program makes the
//! order of reading, columns included. Distances are in ems: parts of the font's size.

use std::collections::HashSet;

use hayro_interpret::kurbo::Vec2;
use unicode_normalization::char::compose;

use crate::extract::text::is_in_exponent;

/// A wider gap between two glyphs is a space.
const WORD_GAP: f64 = 0.13;
/// Chinese and Japanese have no spaces, and are justified by spreading their characters.
const CJK_GAP: f64 = 0.7;
/// A wider gap parts two columns, and is shown as two spaces.
const COLUMN_GAP: f64 = 1.5;
/// A superscript is still in its line.
const MAX_RISE: f64 = 0.6;
/// A glyph that is raised by more than this is a superscript.
const MIN_RISE: f64 = 0.2;
/// A glyph that starts further back than this from a line's end begins a new line.
const MAX_STEP_BACK: f64 = 1.5;
const MAX_LETTER_SPACING: f64 = 0.4;

/// Where a glyph is on its page.
pub(super) struct Placed {
    pub(super) origin: Vec2,
    /// The way that the text runs, with a length of 1.
    pub(super) direction: Vec2,
    pub(super) width: f64,
    pub(super) size: f64,
}

impl Placed {
    fn start(&self) -> f64 {
        self.origin.dot(self.direction)
    }

    fn baseline(&self) -> f64 {
        self.direction.cross(self.origin)
    }
}

pub(super) struct Line {
    pub(super) text: String,
    pub(super) direction: Vec2,
    pub(super) baseline: f64,
    last_baseline: f64,
    pub(super) start: f64,
    pub(super) end: f64,
    pub(super) size: f64,
    pub(super) has_columns: bool,
    /// The width of all its glyphs, if they have but one.
    pub(super) pitch: Option<f64>,
}

#[derive(Default)]
pub(super) struct Lines {
    lines: Vec<Line>,
    bytes: usize,
    /// Text is drawn twice to outline it, or to make it look bold.
    runs: HashSet<(String, i64, i64)>,
}

impl Lines {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add_run(&mut self, glyphs: &[(String, Placed)]) {
        let Some((_, first)) = glyphs.first() else { return };
        let text: String = glyphs.iter().map(|(text, _)| &text[..]).collect();
        self.bytes += text.len();
        let cell = |at: f64| (at / (first.size * 0.1)).round() as i64;
        if !self.runs.insert((text, cell(first.origin.x), cell(first.origin.y))) {
            return;
        }
        let spacing = letter_spacing(glyphs);
        for (text, glyph) in glyphs {
            match self.lines.last_mut() {
                Some(line) if line.goes_on_with(glyph) => line.push(text, glyph, spacing),
                _ if text.trim().is_empty() => {}
                _ => self.lines.push(Line::new(text, glyph, spacing)),
            }
        }
    }

    pub(super) fn finish(mut self) -> Vec<Line> {
        for line in &mut self.lines {
            line.text.truncate(line.text.trim_end().len());
            if line.text.contains(is_right_to_left) {
                line.text = in_reading_order(&line.text);
            }
        }
        self.lines
    }
}

/// The gap that is between all of a run's letters, and so parts no words.
fn letter_spacing(glyphs: &[(String, Placed)]) -> f64 {
    let gaps =
        glyphs.array_windows().map(|[(_, a), (_, b)]| (b.start() - a.start() - a.width) / a.size);
    let least = gaps.fold(f64::INFINITY, f64::min);
    if glyphs.len() > 3 && (0.0..MAX_LETTER_SPACING).contains(&least) { least } else { 0.0 }
}

impl Line {
    fn new(text: &str, glyph: &Placed, spacing: f64) -> Self {
        Self {
            text: text.to_owned(),
            direction: glyph.direction,
            baseline: glyph.baseline(),
            last_baseline: glyph.baseline(),
            start: glyph.start(),
            end: glyph.start() + glyph.width + spacing * glyph.size,
            size: glyph.size,
            has_columns: false,
            pitch: Some(glyph.width),
        }
    }

    fn goes_on_with(&self, glyph: &Placed) -> bool {
        let em = self.size.max(glyph.size);
        self.direction.dot(glyph.direction) > 0.99
            && (glyph.baseline() - self.baseline).abs() < MAX_RISE * em
            && glyph.start() > self.end - MAX_STEP_BACK * em
    }

    fn is_stepped_up_to(&self, glyph: &Placed) -> bool {
        self.last_baseline - glyph.baseline() > MIN_RISE * self.size
    }

    fn push(&mut self, text: &str, glyph: &Placed, spacing: f64) {
        let gap = (glyph.start() - self.end) / glyph.size.max(self.size);
        let last = self.text.chars().next_back().unwrap_or(' ');
        let next = text.chars().next();
        let word_gap = if is_cjk(last) && next.is_some_and(is_cjk) { CJK_GAP } else { WORD_GAP };
        if gap > COLUMN_GAP {
            self.text.push_str(if last == ' ' { " " } else { "  " });
            self.has_columns = true;
        } else if gap > word_gap && last != ' ' && next != Some(' ') {
            self.text.push(' ');
        } else if last.is_ascii_digit()
            && next.is_some_and(is_in_exponent)
            && self.is_stepped_up_to(glyph)
        {
            self.text.push('^');
        }
        self.last_baseline = glyph.baseline();
        let overlaps_last = gap < -WORD_GAP;
        if overlaps_last && let Some(letter) = next.and_then(|next| with_accent(last, next)) {
            self.text.pop();
            self.text.push(letter);
        } else {
            self.text.push_str(text);
        }
        if glyph.size > self.size * 1.2 {
            self.size = glyph.size;
            self.baseline = glyph.baseline();
        }
        self.end = self.end.max(glyph.start() + glyph.width + spacing * glyph.size);
        self.pitch = self.pitch.filter(|pitch| (pitch - glyph.width).abs() < 0.01 * glyph.size);
    }
}

/// TeX draws an accent as a glyph of its own, on top of the letter.
fn with_accent(first: char, second: char) -> Option<char> {
    let combining = |accent| {
        let index = "`´ˆ˜¯˘˙¨˚˝ˇ¸˛".chars().position(|it| it == accent)?;
        "\u{300}\u{301}\u{302}\u{303}\u{304}\u{306}\u{307}\u{308}\u{30a}\u{30b}\u{30c}\u{327}\u{328}".chars().nth(index)
    };
    if first.is_ascii_alphanumeric() && second.is_ascii_alphanumeric() {
        return None;
    }
    let on = |letter, accent| compose(if letter == 'ı' { 'i' } else { letter }, combining(accent)?);
    on(second, first).or_else(|| on(first, second))
}

pub(super) fn is_cjk(character: char) -> bool {
    matches!(character, '\u{2e80}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{ff00}'..='\u{ffef}' | '\u{20000}'..='\u{3ffff}')
}

fn is_right_to_left(character: char) -> bool {
    matches!(character, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
        && !character.is_numeric()
}

/// Hebrew and Arabic are drawn from the left too, so each stretch of them is turned round.
fn in_reading_order(mut rest: &str) -> String {
    let mut ordered = String::new();
    while let Some(start) = rest.find(is_right_to_left) {
        ordered += &rest[..start];
        rest = &rest[start..];
        let other = rest.find(|it: char| it.is_alphanumeric() && !is_right_to_left(it));
        let stretch =
            rest[..other.unwrap_or(rest.len())].trim_end_matches(|it| !is_right_to_left(it));
        ordered.extend(stretch.chars().rev());
        rest = &rest[stretch.len()..];
    }
    ordered + rest
}
