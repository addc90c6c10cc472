//! What a pattern says must be in a file, in the terms of signatures.

use std::{borrow::Cow, cmp::Ordering};

use agentfs_core::GrepOptions;
use regex_syntax::hir::{Class, Hir, HirKind};

use crate::trigrams::{self, fold_char, fold_to_ascii};

/// A store tests each alternative against each signature, so they must be few.
const MAX_ALTERNATIVES: usize = 64;
const MAX_HASHES_IN_ALL: usize = 512;
const MAX_HASHES_IN_FULL: usize = 64;
/// A class of more characters than this says too little to be worth its alternatives.
const MAX_CLASS_CHARS: usize = 8;

/// The bits that the signature of a file must have for a search to match in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Probe {
    hashes: Vec<u32>,
    runs: Vec<String>,
    alternatives: Vec<Vec<u32>>,
    /// The same alternatives with more of their hashes, since an index tests those cheaply.
    pub(crate) in_full: Vec<Vec<u32>>,
}

impl Probe {
    /// The most hashes in a probe, so that a store can test them with one fixed statement.
    pub const MAX_HASHES: usize = 16;

    /// The probe of a search. It has no hashes if no three bytes are sure to be in every match.
    pub fn new(options: &GrepOptions) -> Self {
        let hir = parsed(options);

        let mut runs = shapes(&hir, 1).concat();
        runs.retain(|run| !run.is_empty());
        let hashes = hashes_of(&runs, Self::MAX_HASHES);

        let shapes = shapes(&hir, MAX_ALTERNATIVES);
        let mut in_full =
            Vec::from_iter(shapes.iter().map(|runs| hashes_of(runs, MAX_HASHES_IN_FULL)));
        in_full.sort_unstable();
        in_full.dedup();
        // An alternative with no hashes sorts first, and would admit every file.
        if in_full.first().is_none_or(Vec::is_empty) {
            in_full = vec![hashes.clone()];
        }
        let each = (MAX_HASHES_IN_ALL / in_full.len()).min(Self::MAX_HASHES);
        let mut alternatives = in_full.clone();
        for alternative in &mut alternatives {
            alternative.truncate(each);
        }
        Self { hashes, runs, alternatives, in_full }
    }

    /// Texts that every matching line holds, for a store that can search but keeps no signatures.
    ///
    /// Their ASCII letters may be there in either case, `k` also as U+212A, and `s` as U+017F.
    pub fn texts(&self) -> &[String] {
        &self.runs
    }

    /// The hashes that every match has, each below 2³¹. See [`Signature`](crate::Signature) for the
    /// bit that one stands for.
    pub fn hashes(&self) -> &[u32] {
        &self.hashes
    }

    /// Lists of hashes, such that every match has all of at least one. For `a|b` they rule out far
    /// more than [`hashes`](Self::hashes) does. There is at least one, and only a sole one is empty.
    pub fn alternatives(&self) -> &[Vec<u32>] {
        &self.alternatives
    }

    /// Whether the search could match in a file with this signature.
    pub fn admits(&self, signature: &[u8]) -> bool {
        let Some(mask) = signature.len().checked_sub(1) else { return false };
        let has = |hash: &u32| signature[(hash >> 3) as usize & mask] >> (hash & 7) & 1 == 1;
        self.hashes.iter().all(has) && self.alternatives.iter().any(|hashes| hashes.iter().all(has))
    }
}

fn parsed(options: &GrepOptions) -> Hir {
    let pattern = if options.regex {
        Cow::Borrowed(&options.pattern)
    } else {
        Cow::Owned(regex_syntax::escape(&options.pattern))
    };
    let mut parser =
        regex_syntax::ParserBuilder::new().case_insensitive(options.ignore_case).build();
    parser.parse(&pattern).unwrap_or_else(|_| Hir::empty())
}

/// The longest run of printable ASCII that every match has, in just that case.
pub(crate) fn required_ascii(options: &GrepOptions) -> Option<Vec<u8>> {
    let hir = parsed(options);
    let parts = match hir.kind() {
        HirKind::Concat(parts) => parts,
        _ => std::slice::from_ref(&hir),
    };
    let literals = parts.iter().filter_map(|part| match part.kind() {
        HirKind::Literal(literal) => Some(&literal.0),
        _ => None,
    });
    let runs = literals.flat_map(|bytes| bytes.split(|byte| !matches!(byte, b' '..=b'~')));
    runs.filter(|run| !run.is_empty()).max_by_key(|run| run.len()).map(<[u8]>::to_vec)
}

fn hashes_of(runs: &[String], most: usize) -> Vec<u32> {
    trigrams::sample(&Vec::from_iter(runs.iter().map(|run| fold_to_ascii(run))), most)
}

/// One way to match: runs of text, with anything between them. The match starts with the first and
/// ends with the last, so either may be empty.
type Shape = Vec<String>;

fn exactly(text: impl Into<String>) -> Shape {
    vec![text.into()]
}

fn anything() -> Vec<Shape> {
    vec![vec![String::new(); 2]]
}

/// Up to `most` shapes, of which every match of `hir` has one.
fn shapes(hir: &Hir, most: usize) -> Vec<Shape> {
    let found = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![exactly("")],
        HirKind::Literal(literal) => match std::str::from_utf8(&literal.0) {
            Ok(text) => vec![exactly(text)],
            Err(_) => anything(),
        },
        HirKind::Class(class) => shapes_of_class(class),
        HirKind::Capture(group) => shapes(&group.sub, most),
        HirKind::Concat(parts) => shapes_in_a_row(parts, most),
        HirKind::Alternation(branches) if branches.len() <= most => {
            branches.iter().flat_map(|branch| shapes(branch, most)).collect()
        }
        HirKind::Alternation(_) => anything(),
        HirKind::Repetition(repeat) => match (repeat.min, repeat.max) {
            (0, Some(1)) => [shapes(&repeat.sub, most), vec![exactly("")]].concat(),
            (0, _) => anything(),
            _ => {
                let amid = |shape| [exactly(""), shape, exactly("")].concat();
                shapes(&repeat.sub, most).into_iter().map(amid).collect()
            }
        },
    };
    if (1..=most).contains(&found.len()) { found } else { anything() }
}

/// Ignoring case turns a letter into the class of its cases, and folding turns it back.
fn shapes_of_class(class: &Class) -> Vec<Shape> {
    let Class::Unicode(class) = class else { return anything() };
    let mut chars = Vec::new();
    for c in class.iter().flat_map(|range| range.start()..=range.end()).map(fold_char) {
        if !chars.contains(&c) {
            chars.push(c);
        }
        if chars.len() > MAX_CLASS_CHARS {
            return anything();
        }
    }
    chars.into_iter().map(exactly).collect()
}

/// The shapes of `parts` matched one after another.
fn shapes_in_a_row(parts: &[Hir], most: usize) -> Vec<Shape> {
    let mut parts: Vec<_> = parts.iter().map(|part| shapes(part, most)).collect();
    if let Some(shapes) = usual_or_one_rare(&parts).filter(|it| it.len() <= most) {
        return shapes;
    }
    // Each choice multiplies the shapes, and one that would pass `most` is given up. Choices
    // between words are kept before those between letters, since only words have trigrams.
    let is_of_words = |choice: &[Shape]| choice.iter().all(|shape| shape.concat().len() >= 3);
    let mut count = 1;
    for wants_words in [true, false] {
        for choice in parts.iter_mut().filter(|it| it.len() > 1 && is_of_words(it) == wants_words) {
            if count * choice.len() <= most {
                count *= choice.len();
            } else {
                *choice = anything();
            }
        }
    }

    every_combination(parts)
}

/// For a phrase with look-alikes, whose every choice is between one ASCII shape and rarer ones. A match
/// makes the usual choice everywhere, or a rare one somewhere, so the shapes need not multiply.
fn usual_or_one_rare(parts: &[Vec<Shape>]) -> Option<Vec<Shape>> {
    let is_rare = |shape: &Shape| !shape.concat().is_ascii();
    let has_rare = |choice: &[Shape]| !is_rare(&choice[0]) && choice[1..].iter().all(is_rare);
    let choices = Vec::from_iter(parts.iter().enumerate().filter(|(_, it)| it.len() > 1));
    if choices.len() > MAX_ALTERNATIVES || !choices.iter().all(|(_, choice)| has_rare(choice)) {
        return None;
    }
    let mut found = every_combination(parts.iter().map(|choice| choice[..1].to_vec()));
    for (at, _) in choices {
        found.extend(every_combination(parts.iter().enumerate().map(|(index, choice)| {
            // Those before the first rare one are all usual.
            match index.cmp(&at) {
                Ordering::Less => choice[..1].to_vec(),
                Ordering::Equal => choice[1..].to_vec(),
                Ordering::Greater if choice.len() > 1 => anything(),
                Ordering::Greater => choice.clone(),
            }
        })));
    }
    Some(found)
}

fn every_combination(parts: impl IntoIterator<Item = Vec<Shape>>) -> Vec<Shape> {
    let mut row = vec![exactly("")];
    for choice in parts {
        if let [only] = &choice[..] {
            for shape in &mut row {
                extend(shape, only);
            }
            continue;
        }
        let shorter = std::mem::take(&mut row);
        for next in &choice {
            for mut shape in shorter.iter().cloned() {
                extend(&mut shape, next);
                row.push(shape);
            }
        }
    }
    row
}

fn extend(shape: &mut Shape, next: &Shape) {
    if let (Some(last), Some((first, rest))) = (shape.last_mut(), next.split_first()) {
        last.push_str(first);
        shape.extend_from_slice(rest);
    }
}
