//! Measuring and shortening text for a reply.

/// A rough count of tokens: one for 4 ASCII characters, for 2 of an alphabet such as Cyrillic, or
/// for 1 CJK character.
pub fn estimate_tokens(text: &str) -> usize {
    let quarters = text.bytes().map(|byte| match byte {
        0..0x80 => 1,
        // The rest of a character whose first byte was counted.
        0x80..0xc0 => 0,
        0xc0..0xe0 => 2,
        _ => 4,
    });
    quarters.sum::<usize>().div_ceil(4)
}

/// The first `count` characters of `text`, and `…` if there are more.
pub(crate) fn head(text: &str, count: usize) -> String {
    match text.char_indices().nth(count) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `1 file`, `2 files`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
