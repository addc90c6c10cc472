use bytes::Bytes;
use derive_setters::Setters;

use crate::{CallContext, Entry, Extensions};

/// Options of [`Backend::read`](crate::Backend::read).
#[derive(Debug, Clone, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct ReadOptions {
    /// How many lines to skip.
    pub offset: u64,
    /// The most lines to return. The default is 2,000.
    pub limit: u64,
    /// How many characters to skip in the first line returned.
    pub char_offset: u64,
    /// Stop at about this many bytes of text, even inside a line. The backend's limit for a whole
    /// file applies too.
    pub max_text_bytes: Option<usize>,
    /// Keep only the start of a line of more bytes than this, unless it is the first one returned.
    /// [`TextWindow::clipped`] lists such lines. A backend may ignore it.
    pub clip_lines_over: Option<usize>,
    /// Refuse a binary file of more bytes than this, with an error that gives its type and size.
    pub max_binary_bytes: Option<u64>,
    /// Give the file as it is stored, where a backend would show a document as text, or fit an image.
    pub raw: bool,
    /// What travels with the call.
    pub context: CallContext,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            offset: 0,
            limit: 2000,
            char_offset: 0,
            max_text_bytes: None,
            clip_lines_over: None,
            max_binary_bytes: None,
            raw: false,
            context: CallContext::default(),
        }
    }
}

/// What [`Backend::read`](crate::Backend::read) found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadResult {
    /// The file, at the version that was read.
    pub entry: Entry,
    /// Some of its lines, or all of its bytes.
    pub content: Content,
}

constructor!(ReadResult(entry: Entry, content: Content));

impl ReadResult {
    /// The lines, unless the file is binary.
    pub fn text(&self) -> Option<&TextWindow> {
        match &self.content {
            Content::Text(window) => Some(window),
            Content::Binary(_) => None,
        }
    }
}

/// A file's content. Its bytes decide which kind it is, not its name (rule T2).
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// Lines of a text file.
    Text(TextWindow),
    /// A whole binary file.
    Binary(Binary),
}

/// Consecutive lines of a text file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextWindow {
    /// The lines, decoded, with LF for each line end and no BOM.
    pub text: String,
    /// The 1-based number of the first line, or 0 if there is none.
    pub first_line: u64,
    /// The 1-based number of the last line, or 0 if there is none.
    pub last_line: u64,
    /// How many lines the file has.
    pub total_lines: u64,
    /// The file was too large to count to its end, so it has at least `total_lines` (rule R1).
    pub total_is_partial: bool,
    /// The `offset` that reads on from here, if more remains.
    pub next_offset: Option<u64>,
    /// The `char_offset` that goes with `next_offset`. It is 0 unless the last line was cut.
    pub next_char_offset: u64,
    /// The 1-based numbers of the lines of which `text` has only the start.
    pub clipped: Vec<u64>,
    /// If the lines are a document's text, where in it the first one is, such as `Page 3 of 9`.
    pub place: Option<String>,
    /// What else is known, such as how the text is stored.
    pub extensions: Extensions,
}

/// A whole binary file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binary {
    /// The bytes.
    pub bytes: Bytes,
    /// The type that the bytes show, or `application/octet-stream`.
    pub mime_type: String,
    /// What a reader should be told, such as that the bytes are a smaller copy of an image.
    pub note: Option<String>,
}

constructor!(Binary(bytes: Bytes, mime_type: impl Into<String>), note);

/// Options of [`Backend::download`](crate::Backend::download).
#[derive(Debug, Clone, Default, Setters)]
#[non_exhaustive]
pub struct DownloadOptions {
    /// What travels with the call.
    pub context: CallContext,
}

constructor!(ReadOptions, TextWindow, DownloadOptions);

/// A whole file, byte for byte.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Download {
    /// The file, at the version that was read.
    pub entry: Entry,
    /// Its bytes.
    pub bytes: Bytes,
}

constructor!(Download(entry: Entry, bytes: Bytes));
