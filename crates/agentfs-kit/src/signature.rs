//! Bloom filters of trigrams, with which a store rules files out of a search.

use std::borrow::Cow;

use agentfs_core::{Bytes, GrepOptions};
use regex_syntax::hir::{Class, Hir, HirKind};

use crate::charset::Kind;

const MIN_BYTES: usize = 8;
const MAX_BYTES: usize = 64 << 10;

/// A Bloom filter of the byte trigrams of one file's case-folded text.
///
/// Its length is a power of two. A trigram sets the one bit `hash % (8 * length)`, where bit 0 is
/// the lowest of byte 0. An empty signature belongs to a binary file, and admits no search.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature(Bytes);

impl Signature {
    /// The version of the scheme. Store it beside each signature, and treat a file whose signature
    /// has another as one with none.
    pub const SCHEME: u8 = 1;

    /// The signature of a file, or `None` if it must always be searched.
    ///
    /// That is so for a legacy encoding, whose text depends on a guess and on the reader's
    /// settings.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let text = match Kind::of(bytes) {
            Kind::Binary => return Some(Self(Bytes::new())),
            Kind::Unicode(charset) => charset.decode(bytes),
            Kind::Doubtful | Kind::Legacy => return None,
        };
        let text = fold_to_ascii(&text);
        let mut filter = vec![0_u8; text.len().clamp(MIN_BYTES, MAX_BYTES).next_power_of_two()];
        add_trigrams(&mut filter, &text);
        // Halving a filter is the same as having built it at half the size.
        while filter.len() > MIN_BYTES {
            let (low, high) = filter.split_at(filter.len() / 2);
            let halved: Vec<u8> = low.iter().zip(high).map(|(low, high)| low | high).collect();
            let ones: usize = halved.iter().map(|byte| byte.count_ones() as usize).sum();
            if ones * 10 > halved.len() * 8 * 4 {
                break;
            }
            filter = halved;
        }
        Some(Self(filter.into()))
    }

    /// A stored signature with the trigrams of `text` added, unless it is that of a binary file.
    pub(crate) fn extend(stored: &[u8], text: &str) -> Option<Self> {
        if !stored.len().is_power_of_two() {
            return None;
        }
        let mut filter = stored.to_vec();
        add_trigrams(&mut filter, &fold_to_ascii(text));
        Some(Self(filter.into()))
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The bits that the signature of a file must have for a search to match in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Probe {
    hashes: Vec<u32>,
    runs: Vec<String>,
}

impl Probe {
    /// The most hashes in a probe, so that a store can test them with one fixed statement.
    pub const MAX_HASHES: usize = 16;

    /// The probe of a search. It has no hashes if no three bytes are sure to be in every match.
    pub fn new(options: &GrepOptions) -> Self {
        let pattern = match options.regex {
            true => Cow::Borrowed(&options.pattern),
            false => Cow::Owned(regex_syntax::escape(&options.pattern)),
        };
        let mut runs = vec![String::new()];
        let mut parser =
            regex_syntax::ParserBuilder::new().case_insensitive(options.ignore_case).build();
        if let Ok(hir) = parser.parse(&pattern) {
            required_runs(&hir, &mut runs);
        }
        let mut hashes = Vec::new();
        runs.iter().for_each(|run| hashes.extend(trigram_hashes(&fold_to_ascii(run))));
        // Sorting by hash takes a sample from all over a long pattern.
        hashes.sort_unstable();
        hashes.dedup();
        hashes.truncate(Self::MAX_HASHES);
        runs.retain(|run| !run.is_empty());
        Self { hashes, runs }
    }

    /// Texts that every matching line holds, for a store that can search but keeps no signatures.
    ///
    /// Their ASCII letters may be there in either case, `k` also as U+212A, and `s` as U+017F.
    pub fn texts(&self) -> &[String] {
        &self.runs
    }

    /// The hashes, each below 2³¹. See [`Signature`] for the bit that one stands for.
    pub fn hashes(&self) -> &[u32] {
        &self.hashes
    }

    /// Whether the search could match in a file with this signature.
    pub fn admits(&self, signature: &[u8]) -> bool {
        let Some(mask) = signature.len().checked_sub(1) else { return false };
        self.hashes.iter().all(|hash| signature[(hash >> 3) as usize & mask] >> (hash & 7) & 1 == 1)
    }
}

/// The length of `filter` is a power of two.
fn add_trigrams(filter: &mut [u8], folded: &str) {
    let mask = filter.len() - 1;
    for hash in trigram_hashes(folded) {
        filter[(hash >> 3) as usize & mask] |= 1 << (hash & 7);
    }
}

fn trigram_hashes(text: &str) -> impl Iterator<Item = u32> {
    let trigrams = text.bytes().scan(0_u64, |trigram, byte| {
        *trigram = (*trigram << 8 | u64::from(byte.to_ascii_lowercase())) & 0xff_ffff;
        Some(*trigram)
    });
    trigrams.skip(2).map(|trigram| (trigram.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33) as u32)
}

/// The Kelvin sign and the long s are the only other cases that an ASCII letter has.
fn fold_char(c: char) -> char {
    match c {
        '\u{212a}' => 'k',
        '\u{17f}' => 's',
        _ => c.to_ascii_lowercase(),
    }
}

fn fold_to_ascii(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || !(text.contains("\u{212a}") || text.contains("\u{17f}")) {
        return Cow::Borrowed(text);
    }
    text.chars().map(fold_char).collect()
}

/// Collects the runs of text that every match of `hir` holds. The last run is still growing.
fn required_runs(hir: &Hir, runs: &mut Vec<String>) {
    let text = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => return,
        HirKind::Capture(group) => return required_runs(&group.sub, runs),
        HirKind::Concat(parts) => return parts.iter().for_each(|part| required_runs(part, runs)),
        HirKind::Repetition(repeat) if repeat.min > 0 => {
            runs.push(String::new());
            required_runs(&repeat.sub, runs);
            None
        }
        HirKind::Literal(literal) => std::str::from_utf8(&literal.0).ok().map(str::to_owned),
        // Ignoring case turns a letter into the class of its cases.
        HirKind::Class(Class::Unicode(class)) => {
            let mut folded = class.iter().flat_map(|r| r.start()..=r.end()).map(fold_char);
            folded.next().filter(|first| folded.all(|c| c == *first)).map(String::from)
        }
        _ => None,
    };
    match (text, runs.last_mut()) {
        (Some(text), Some(run)) => run.push_str(&text),
        _ => runs.push(String::new()),
    }
}
