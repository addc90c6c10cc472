//! Keeping a reply within its tokens (rules M3 and O2).

use crate::ToolOptions;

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
