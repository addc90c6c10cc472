//! Picks some lines out of text that arrives in chunks, and counts them all (rule R1).

use agentfs_core::{Error, ErrorKind, ReadOptions, Result, TextWindow};
use memchr::memchr_iter;

use crate::{PastTheEnd, charset::Charset, form::form};

/// How much is kept of a line that is clipped.
const CLIPPED_BYTES: usize = 200;

pub(crate) struct LineWindow {
    offset: u64,
    /// The 0-based number of the first line after the window.
    end: u64,
    char_offset: u64,
    max_bytes: usize,
    /// The 0-based number of the line that the next byte belongs to.
    line: u64,
    /// Whether the text so far ends inside a line, which then counts towards the total.
    line_has_text: bool,
    chars_skipped: u64,
    text: String,
    /// Where the current line starts in `text`.
    line_start: usize,
    /// The line and character at which `max_bytes` ran out.
    cut: Option<(u64, u64)>,
    clip_over: Option<usize>,
    /// The current line, up to just past `clip_over`, until it is known whether to clip it.
    held: String,
    clipped: Vec<u64>,
}

impl LineWindow {
    pub(crate) fn new(options: &ReadOptions, max_bytes: usize) -> Self {
        Self {
            offset: options.offset,
            end: options.offset.saturating_add(options.limit),
            char_offset: options.char_offset,
            max_bytes: options.max_text_bytes.map_or(max_bytes, |asked| asked.min(max_bytes)),
            line: 0,
            line_has_text: false,
            chars_skipped: 0,
            text: String::new(),
            line_start: 0,
            cut: None,
            clip_over: options.clip_lines_over.map(|bytes| bytes.min(max_bytes)),
            held: String::new(),
            clipped: Vec::new(),
        }
    }

    /// Takes the next chunk, whose line ends are LF.
    pub(crate) fn feed(&mut self, mut chunk: &str) {
        if !chunk.is_empty() {
            self.line_has_text = !chunk.ends_with('\n');
        }
        while !chunk.is_empty() && self.line < self.end && self.cut.is_none() {
            let (piece, rest) = match chunk.split_once('\n') {
                Some((piece, rest)) => (piece, Some(rest)),
                None => (chunk, None),
            };
            match self.clip_over {
                Some(most) if self.line > self.offset => self.hold(piece, rest.is_some(), most),
                _ if self.line >= self.offset => self.take(piece, rest.is_some()),
                _ => {}
            }
            self.line += u64::from(rest.is_some());
            chunk = rest.unwrap_or_default();
        }
        self.line += memchr_iter(b'\n', chunk.as_bytes()).count() as u64;
    }

    /// Whether more text could only add to the total.
    pub(crate) fn has_passed_its_lines(&self) -> bool {
        self.cut.is_some() || self.line + u64::from(self.line_has_text) > self.end
    }

    /// Takes part of a line that is clipped if it has more than `most` bytes.
    fn hold(&mut self, piece: &str, ends_line: bool, most: usize) {
        let room = most.saturating_add(1).saturating_sub(self.held.len());
        self.held.push_str(&piece[..piece.ceil_char_boundary(room)]);
        if ends_line {
            self.release(true);
        }
    }

    /// Moves the held line into the window, clipped if it is too long.
    fn release(&mut self, ends_line: bool) {
        let held = std::mem::take(&mut self.held);
        match self.clip_over.filter(|most| held.len() > *most) {
            Some(most) => {
                self.take(&held[..held.floor_char_boundary(CLIPPED_BYTES.min(most))], ends_line);
                if self.cut.is_none() {
                    self.clipped.push(self.line + 1);
                }
            }
            None => self.take(&held, ends_line),
        }
    }

    /// Takes part of a line that is inside the window.
    fn take(&mut self, mut piece: &str, ends_line: bool) {
        let is_first = self.line == self.offset;
        if is_first {
            let mut chars = piece.chars();
            while self.chars_skipped < self.char_offset && chars.next().is_some() {
                self.chars_skipped += 1;
            }
            piece = chars.as_str();
        }
        let mut room = self.max_bytes.saturating_sub(self.text.len());
        if self.text.is_empty() {
            // One character always fits, so that paging always moves on.
            room = room.max(piece.ceil_char_boundary(1));
        }
        if piece.len() <= room && (is_first || self.text.len() <= self.max_bytes) {
            self.text.push_str(piece);
            if ends_line {
                self.text.push('\n');
                self.line_start = self.text.len();
            }
        } else if is_first {
            self.text.push_str(&piece[..piece.floor_char_boundary(room)]);
            self.cut = Some((self.line, self.char_offset + self.text.chars().count() as u64));
        } else {
            self.text.truncate(self.line_start);
            self.cut = Some((self.line, 0));
        }
    }

    pub(crate) fn finish(mut self, charset: Charset, has_crlf: bool) -> Result<TextWindow> {
        if !self.held.is_empty() {
            self.release(false);
        }
        let total = self.line + u64::from(self.line_has_text);
        if self.offset >= total.max(1) {
            let message = format!("offset {} is past the end: it has {total} lines", self.offset);
            let mut error = Error::new(ErrorKind::InvalidInput, message);
            error.extensions.set(Some(PastTheEnd { lines: total }));
            return Err(error);
        }
        if self.chars_skipped < self.char_offset && self.offset < self.end {
            let asked = self.char_offset;
            let line = self.offset + 1;
            let chars = self.chars_skipped;
            let message =
                format!("char_offset {asked} is past the end: line {line} has {chars} characters");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let (next_line, next_char) = self.cut.unwrap_or((self.end.min(total), 0));
        let last_line = next_line + u64::from(next_char > 0);

        let mut window = TextWindow::new();
        if last_line > self.offset {
            window.first_line = self.offset + 1;
            window.last_line = last_line;
        }
        window.text = self.text;
        window.total_lines = total;
        window.next_offset = (next_line < total).then_some(next_line);
        window.next_char_offset = next_char;
        window.extensions.set(Some(form(charset, "", has_crlf.then_some("\r\n"))));
        window.clipped = self.clipped;
        Ok(window)
    }
}
