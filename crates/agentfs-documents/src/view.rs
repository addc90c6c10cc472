//! A document's text, its markers, and the reasons for which it may have none.

use std::fmt;

pub(crate) const MARKER_START: &str = "--- ";
pub(crate) const MARKER_END: &str = " ---";
/// The marker of a Word file's body. That has no fixed pages, so its headings say where a line is.
pub(crate) const BODY: &str = "Document";

pub(crate) type Extracted<T> = Result<T, Unreadable>;

/// A document as text. A marker is a line in it such as `--- Page 1 of 3 ---`, which says where the
/// lines after it are.
#[derive(Debug, Clone)]
pub(crate) struct View {
    pub(crate) text: String,
    pub(crate) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Whole,
    /// Some pages are scans, or are damaged.
    Partial,
    /// The file has a document's name, but is ordinary text.
    Plain,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Unreadable {
    Scanned,
    Encrypted,
    Broken,
    OtherFormat,
    ExpandsTooFar,
    TooComplex,
    TooMuchText,
    TooSlow,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scanned => "is scanned, or has no text that can be read",
            Self::Encrypted => "is encrypted, and needs a password",
            Self::Broken => "is damaged, or is not the document that its name says",
            Self::OtherFormat => {
                "is in a format that is not read. Save it as PDF, DOCX, XLSX or PPTX"
            }
            Self::ExpandsTooFar => "unpacks to more than the limit max_expanded_bytes",
            Self::TooComplex => "has a part that is too large or too deeply nested to be read",
            Self::TooMuchText => "has more text than the limit max_text_bytes",
            Self::TooSlow => "takes longer to read than the limit timeout",
        })
    }
}

pub(crate) fn marker_in(line: &str) -> Option<&str> {
    line.strip_prefix(MARKER_START)?.strip_suffix(MARKER_END)
}

/// Says where lines of a view are. They must be asked for in order.
pub(crate) struct Places<'a> {
    rest: std::str::Lines<'a>,
    lines_read: u64,
    marker: Option<&'a str>,
    heading: Option<&'a str>,
}

impl<'a> Places<'a> {
    const HEADING_BYTES: usize = 120;

    pub(crate) fn new(view: &'a View) -> Self {
        let text = &view.text;
        Self { rest: text.lines(), lines_read: 0, marker: None, heading: None }
    }

    /// The first line is number 1.
    pub(crate) fn of(&mut self, number: u64) -> Option<String> {
        while self.lines_read < number
            && let Some(line) = self.rest.next()
        {
            self.lines_read += 1;
            if let Some(marker) = marker_in(line) {
                self.marker = Some(marker);
                self.heading = None;
            } else if self.marker == Some(BODY) && line.starts_with('#') {
                self.heading = line.trim_start_matches('#').strip_prefix(' ').or(self.heading);
            }
        }
        match self.heading {
            Some(text) => Some(format!(
                "Section \"{}\"",
                &text[..text.floor_char_boundary(Self::HEADING_BYTES)]
            )),
            None => self.marker.map(str::to_owned),
        }
    }
}

pub(crate) fn broken(cause: impl std::fmt::Debug) -> Unreadable {
    tracing::debug!("a document could not be parsed: {cause:?}");
    Unreadable::Broken
}
