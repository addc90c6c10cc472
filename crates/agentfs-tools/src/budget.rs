//! Keeping a reply within its tokens (rules M3 and O2).

use crate::ToolOptions;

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

impl ToolOptions {
    pub(crate) fn fits(&self, text: &str) -> bool {
        (self.count_tokens)(text) <= self.result_tokens
    }

    /// Renders as many of `count` items as fit, and at least one.
    pub(crate) fn fit(&self, count: usize, render: impl Fn(usize) -> String) -> String {
        let whole = render(count);
        if self.fits(&whole) {
            return whole;
        }
        let mut fitting = count.min(1);
        let mut too_many = count;
        while too_many - fitting > 1 {
            let middle = fitting.midpoint(too_many);
            if self.fits(&render(middle)) { fitting = middle } else { too_many = middle }
        }
        render(fitting)
    }

    /// The last resort, for a reply that echoes something huge.
    pub(crate) fn clip(&self, text: String) -> String {
        self.fit(text.len(), |length| {
            if length == text.len() {
                return text.clone();
            }
            let start = &text[..text.floor_char_boundary(length)];
            format!("{start}\n[The rest is too long to show. Ask for less.]")
        })
    }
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
