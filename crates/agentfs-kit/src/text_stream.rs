//! Decoding a file of any size in bounded memory, to the same text as `charset` gives for a whole.

use std::io::{self, Read, Seek, SeekFrom};

use encoding_rs::{Decoder, Encoding};

use crate::{
    Settings,
    charset::{Charset, WINDOW, starts_with_crlf_line},
};

/// How far into a file to look for what decides its encoding and its line ends. A limit for whole
/// files that is higher than this raises it, so that a file which can be held whole reads the same
/// either way.
const MAX_LOOK_BYTES: u64 = 256 << 20;

fn look_bytes(settings: &Settings) -> u64 {
    MAX_LOOK_BYTES.max(settings.max_file_bytes)
}

/// The text of a file in chunks, with LF for each line end.
pub(crate) struct TextStream<R> {
    source: R,
    pub(crate) charset: Charset,
    decoder: Decoder,
    cr_ends_lines: bool,
    /// It is known once the first LF has been read.
    pub(crate) has_crlf: Option<bool>,
    /// The last chunk ended in a CR, which was held back because an LF may follow.
    held_cr: bool,
    ended: bool,
    raw: Vec<u8>,
    text: String,
    /// How much of `text` has gone out through [`Read`].
    served: usize,
}

impl<R: Read + Seek> TextStream<R> {
    /// Opens the text of `source`, or gives `None` if it is binary.
    pub(crate) fn open(mut source: R, settings: &Settings) -> io::Result<Option<Self>> {
        let Some(charset) = detect(&mut source, settings)? else { return Ok(None) };
        // Whether CR ends a line depends on whether there is an LF anywhere, so look for one first.
        let mut scout = Self::start(source, charset, false)?;
        let mut has_lf = false;
        let mut chunks_left = look_bytes(settings) / WINDOW as u64 + 1;
        while !has_lf && let Some(chunk) = scout.next_chunk()? {
            chunks_left -= 1;
            has_lf = chunk.contains('\n') || chunks_left == 0;
        }
        Self::start(scout.source, charset, !has_lf).map(Some)
    }

    fn start(mut source: R, charset: Charset, cr_ends_lines: bool) -> io::Result<Self> {
        source.seek(SeekFrom::Start(charset.bom as u64))?;
        Ok(Self {
            source,
            charset,
            decoder: charset.encoding.new_decoder_without_bom_handling(),
            cr_ends_lines,
            has_crlf: None,
            held_cr: false,
            ended: false,
            raw: Vec::with_capacity(WINDOW),
            text: String::new(),
            served: 0,
        })
    }
}

impl<R: Read> TextStream<R> {
    pub(crate) fn next_chunk(&mut self) -> io::Result<Option<&str>> {
        if self.ended {
            return Ok(None);
        }
        self.raw.clear();
        fill(&mut self.source, &mut self.raw)?;
        self.ended = self.raw.len() < WINDOW;

        self.text.clear();
        self.served = 0;
        if std::mem::take(&mut self.held_cr) {
            self.text.push('\r');
        }
        // No byte decodes to more than three, and the decoder holds back at most a few.
        self.text.reserve(3 * WINDOW + 16);
        let _ = self.decoder.decode_to_string(&self.raw, &mut self.text, self.ended);

        self.has_crlf = self.has_crlf.or_else(|| starts_with_crlf_line(&self.text));
        if self.cr_ends_lines {
            self.text = self.text.replace('\r', "\n");
        } else if self.text.contains('\r') {
            self.text = self.text.replace("\r\n", "\n");
            self.held_cr = !self.ended && self.text.ends_with('\r');
            if self.held_cr {
                self.text.pop();
            }
        }
        Ok(Some(&self.text))
    }
}

impl<R: Read> Read for TextStream<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.served == self.text.len() {
            if self.next_chunk()?.is_none() {
                return Ok(0);
            }
        }
        let count = (&self.text.as_bytes()[self.served..]).read(buffer)?;
        self.served += count;
        Ok(count)
    }
}

/// Reads until `window` is full or `source` ends.
pub(crate) fn fill(source: &mut impl Read, window: &mut Vec<u8>) -> io::Result<()> {
    source.take((WINDOW - window.len()) as u64).read_to_end(window).map(drop)
}

pub(crate) fn detect(source: &mut impl Read, settings: &Settings) -> io::Result<Option<Charset>> {
    let source = &mut source.take(look_bytes(settings));
    let mut head = Vec::with_capacity(WINDOW);
    fill(source, &mut head)?;
    if Charset::from_windows(&head, &[], settings).is_none() {
        return Ok(None);
    }
    let mut evidence = head.clone();
    while !evidence.is_empty() && evidence.is_ascii() {
        evidence.clear();
        fill(source, &mut evidence)?;
    }
    evidence.drain(..Encoding::ascii_valid_up_to(&evidence));
    fill(source, &mut evidence)?;
    Ok(Charset::from_windows(&head, &evidence, settings))
}
