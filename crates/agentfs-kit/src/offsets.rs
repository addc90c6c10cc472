//! Maps positions in the text that `read` shows back to positions in the file.
//!
//! Both maps are cursors: ask for positions in rising order, and an edit of any number of places
//! costs one pass.

use std::iter::Peekable;

use encoding_rs::{DecoderResult, Encoding, UTF_8};
use memchr::memmem::{self, FindIter};

use crate::charset::Charset;

/// From text with LF line ends to the same text with its own.
pub(crate) struct LineEnds<'a> {
    decoded: &'a str,
    crlfs: Peekable<FindIter<'a, 'static>>,
    /// How many CRLFs come before the position that was last asked about.
    passed: usize,
    /// The LF that ends the line last asked about, and the line end in use there.
    known: Option<(usize, &'static str)>,
}

impl<'a> LineEnds<'a> {
    pub(crate) fn new(decoded: &'a str) -> Self {
        let crlfs = memmem::find_iter(decoded.as_bytes(), b"\r\n").peekable();
        Self { decoded, crlfs, passed: 0, known: None }
    }

    /// The decoded position of `shown`. It never falls between a CR and its LF.
    pub(crate) fn position(&mut self, shown: usize) -> usize {
        while self.crlfs.next_if(|cr| *cr < shown + self.passed).is_some() {
            self.passed += 1;
        }
        shown + self.passed
    }

    /// The end of the line that holds the decoded `position`, or else of the line before.
    pub(crate) fn in_use_at(&mut self, position: usize) -> &'static str {
        if let Some((until, line_end)) = self.known
            && position <= until
        {
            return line_end;
        }
        let next = self.decoded[position..].find('\n').map(|distance| position + distance);
        let line_end = match next.or_else(|| self.decoded.rfind('\n')) {
            Some(lf) if self.decoded[..lf].ends_with('\r') => "\r\n",
            None if self.decoded.contains('\r') => "\r",
            _ => "\n",
        };
        self.known = Some((next.unwrap_or(usize::MAX), line_end));
        line_end
    }
}

/// From decoded text to the bytes that it came from.
pub(crate) struct ByteOffsets<'a> {
    charset: Charset,
    bytes: &'a [u8],
    decoded: &'a str,
    /// The cursor's position in `bytes`.
    byte: usize,
    /// The same position in `decoded`.
    at: usize,
}

impl<'a> ByteOffsets<'a> {
    pub(crate) fn new(charset: Charset, bytes: &'a [u8], decoded: &'a str) -> Self {
        Self { charset, bytes, decoded, byte: charset.bom, at: 0 }
    }

    /// The byte at which the character at the decoded `position` starts.
    pub(crate) fn position(&mut self, position: usize) -> usize {
        while self.at < position && self.byte < self.bytes.len() {
            let (bytes, decoded) = self.step(position - self.at);
            self.byte += bytes;
            self.at += decoded;
        }
        self.byte.min(self.bytes.len())
    }

    /// The lengths, in the file and decoded, of some of the next `wanted` decoded bytes.
    fn step(&self, wanted: usize) -> (usize, usize) {
        let rest = &self.bytes[self.byte..];
        if self.charset.is_utf16() {
            let next = self.decoded.get(self.at..).and_then(|text| text.chars().next());
            return next.map_or((2, 1), |c| (2 * c.len_utf16(), c.len_utf8()));
        }
        let span = &rest[..wanted.min(rest.len())];
        let same = if self.charset.encoding == UTF_8 {
            Encoding::utf8_valid_up_to(span)
        } else {
            Encoding::ascii_valid_up_to(span)
        };
        if same > 0 { (same, same) } else { first_unit(self.charset.encoding, rest) }
    }
}

/// The lengths, in `bytes` and decoded, of the first character or malformed sequence.
fn first_unit(encoding: &'static Encoding, bytes: &[u8]) -> (usize, usize) {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let replacement = char::REPLACEMENT_CHARACTER.len_utf8();
    for (byte, fed) in bytes.chunks(1).zip(1..) {
        let last = fed == bytes.len();
        match decoder.decode_to_utf8_without_replacement(byte, &mut [0; 16], last) {
            (DecoderResult::Malformed(length, _), ..) => return (length.into(), replacement),
            (_, _, 0) => {}
            (_, _, written) => return (fed, written),
        }
    }
    (bytes.len(), replacement)
}
