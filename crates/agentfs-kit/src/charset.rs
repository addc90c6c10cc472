//! Text or binary, and in which encoding (rule T2).
//!
//! The decision looks at two bounded windows, so a file that is streamed and one that is held
//! whole get the same answer: its head, and the *evidence*, which starts at its first non-ASCII
//! byte.

use std::borrow::Cow;

use compact_enc_det::{DetectHints, detect_encoding};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use memchr::memchr;

use crate::Settings;

/// The size of the head and of the evidence.
pub(crate) const WINDOW: usize = 64 << 10;

/// How the bytes of a text file spell its characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Charset {
    pub(crate) encoding: &'static Encoding,
    /// The length of the byte order mark.
    pub(crate) bom: usize,
    /// Neither the bytes nor a setting made it certain.
    pub(crate) is_guess: bool,
}

/// What a file holds, before any legacy encoding is guessed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Binary,
    /// Text but for its NULs, as a log is after a crash, or UTF-16 with no BOM. It counts as binary
    /// until a Unicode encoding is named for it.
    MaybeText,
    Unicode(Charset),
    /// Text that is not valid UTF-8.
    Legacy,
}

impl Kind {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::from_windows(window(bytes), evidence(bytes))
    }

    fn from_windows(head: &[u8], evidence: &[u8]) -> Self {
        let unicode = |encoding, bom| Self::Unicode(Charset { encoding, bom, is_guess: false });
        match Encoding::for_bom(head) {
            Some((encoding, bom)) if encoding != UTF_8 => {
                // A NUL unit also catches UTF-32LE, whose BOM starts like this one.
                let has_nul = head.chunks_exact(2).any(|unit| unit == [0, 0]);
                match (has_nul, is_maybe_text(head)) {
                    (false, _) => unicode(encoding, bom),
                    (true, true) => Self::MaybeText,
                    (true, false) => Self::Binary,
                }
            }
            _ if head.starts_with(b"%PDF-") => Self::Binary,
            _ if is_maybe_text(head) => Self::MaybeText,
            _ if memchr(0, head).is_some() => Self::Binary,
            Some((encoding, bom)) => unicode(encoding, bom),
            None if is_utf8(evidence) => unicode(UTF_8, 0),
            None if looks_binary(head) => Self::Binary,
            None => Self::Legacy,
        }
    }
}

impl Charset {
    /// The charset of a whole file, or `None` if it is binary.
    pub(crate) fn detect(bytes: &[u8], settings: &Settings) -> Option<Self> {
        Self::from_windows(window(bytes), evidence(bytes), settings)
    }

    pub(crate) fn from_windows(head: &[u8], evidence: &[u8], settings: &Settings) -> Option<Self> {
        let named =
            settings.legacy_encoding.map(|encoding| Self { encoding, bom: 0, is_guess: false });
        match Kind::from_windows(head, evidence) {
            Kind::Binary => None,
            Kind::MaybeText => named.filter(|it| it.encoding == UTF_8 || it.is_utf16()),
            Kind::Unicode(charset) => Some(charset),
            Kind::Legacy => Some(named.unwrap_or_else(|| Self::guess(evidence))),
        }
    }

    /// The detector answers UTF-8 for text with a stray byte. It also knows encodings that nothing
    /// saves today, and that we cannot decode.
    fn guess(evidence: &[u8]) -> Self {
        let label = detect_encoding(evidence, DetectHints::default()).mime_name;
        let encoding = Encoding::for_label(label.as_bytes()).filter(|it| it.is_ascii_compatible());
        Self { encoding: encoding.unwrap_or(WINDOWS_1252), bom: 0, is_guess: true }
    }

    pub(crate) fn is_utf16(self) -> bool {
        self.encoding == UTF_16LE || self.encoding == UTF_16BE
    }

    /// The text of a whole file, with its own line ends. Bad bytes become U+FFFD.
    pub(crate) fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        let body = bytes.get(self.bom..).unwrap_or_default();
        if self.encoding == UTF_8
            && let Ok(text) = simdutf8::basic::from_utf8(body)
        {
            return Cow::Borrowed(text);
        }
        self.encoding.decode_without_bom_handling(body).0
    }

    /// The bytes that spell `text`, or the first character that has none.
    pub(crate) fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, char> {
        if self.encoding == UTF_8 {
            return Ok(Cow::Borrowed(text.as_bytes()));
        }
        if self.is_utf16() {
            let order = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(text.encode_utf16().flat_map(order).collect());
        }
        // The round trip also catches a silent substitute, such as `\` for `¥` in Shift-JIS.
        let holds = |text: &str| self.decode(&self.encoding.encode(text).0) == text;
        if holds(text) {
            return Ok(self.encoding.encode(text).0);
        }
        let culprit = text.chars().find(|c| !holds(c.encode_utf8(&mut [0; 4])));
        Err(culprit.unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

/// Shows every line end in a whole file's text as LF (rule T3).
pub(crate) fn with_lf(text: Cow<'_, str>) -> Cow<'_, str> {
    match memchr(b'\r', text.as_bytes()) {
        None => text,
        Some(_) if text.contains('\n') => Cow::Owned(text.replace("\r\n", "\n")),
        Some(_) => Cow::Owned(text.replace('\r', "\n")),
    }
}

/// Whether the first line ends in CRLF, if there is an LF at all.
pub(crate) fn starts_with_crlf_line(text: &str) -> Option<bool> {
    text.split_once('\n').map(|(line, _)| line.ends_with('\r'))
}

fn window(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(WINDOW)]
}

fn evidence(bytes: &[u8]) -> &[u8] {
    window(&bytes[Encoding::ascii_valid_up_to(bytes)..])
}

/// A full window may end inside a character, which is no fault of the file.
fn is_utf8(evidence: &[u8]) -> bool {
    simdutf8::compat::from_utf8(evidence)
        .map_or_else(|error| error.error_len().is_none() && evidence.len() == WINDOW, |_| true)
}

/// Whether a file that starts so has NULs, and would be text without them.
pub fn is_maybe_text(bytes: &[u8]) -> bool {
    let head = window(bytes);
    let is_text_format = |format: infer::Type| format.matcher_type() == infer::MatcherType::Text;
    memchr(0, head).is_some() && infer::get(head).is_none_or(is_text_format) && !looks_binary(head)
}

/// Whether a head is binary, for some other reason than its NULs.
fn looks_binary(head: &[u8]) -> bool {
    // An ASCII magic number proves little: a bitmap's is "BM".
    let has_magic = head.first().is_some_and(|byte| !byte.is_ascii()) && infer::get(head).is_some();
    let is_odd = |byte| matches!(byte, 1..=7 | 0x0e..=0x19 | 0x1c..=0x1f | 0x7f);
    has_magic || count(head, is_odd) * 32 >= count(head, |byte| byte != 0)
}

/// A sum has no branch, so the compiler takes many bytes at a time.
fn count(head: &[u8], test: impl Fn(u8) -> bool) -> u32 {
    head.iter().map(|byte| u32::from(test(*byte))).sum()
}
