//! The trigrams of case-folded text, of which signatures, sketches and probes are all made.

use std::borrow::Cow;

/// One for each three bytes in a row, each below 2³¹. ASCII letters count in lower case.
pub(crate) fn hashes(text: &str) -> impl Iterator<Item = u32> {
    // The state is the last three bytes, so the first two states are not yet trigrams.
    let trigrams = text.bytes().scan(0_u64, |trigram, byte| {
        *trigram = (*trigram << 8 | u64::from(byte.to_ascii_lowercase())) & 0xff_ffff;
        Some(*trigram)
    });
    trigrams.skip(2).map(|trigram| (trigram.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33) as u32)
}

/// At most `most` of them, with none twice. Sorting by hash takes a sample from all over the texts.
pub(crate) fn sample(texts: &[impl AsRef<str>], most: usize) -> Vec<u32> {
    let mut sample: Vec<_> = texts.iter().flat_map(|text| hashes(text.as_ref())).collect();
    sample.sort_unstable();
    sample.dedup();
    sample.truncate(most);
    sample
}

/// The Kelvin sign and the long s are the only other cases that an ASCII letter has.
pub(crate) fn fold_char(c: char) -> char {
    match c {
        '\u{212a}' => 'k',
        '\u{17f}' => 's',
        _ => c.to_ascii_lowercase(),
    }
}

pub(crate) fn fold_to_ascii(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || !(text.contains("\u{212a}") || text.contains("\u{17f}")) {
        return Cow::Borrowed(text);
    }
    text.chars().map(fold_char).collect()
}
