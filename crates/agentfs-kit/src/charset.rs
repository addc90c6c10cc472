//! Text or binary, and in which encoding (rule T2).
//!
//! The decision looks at two bounded windows, so a file that is streamed and one that is held
//! whole get the same answer: its head, and the *evidence*, which starts at its first non-ASCII
//! byte.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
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
}

/// What a file holds, before any legacy encoding is guessed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Binary,
    Unicode(Charset),
    /// About half valid as UTF-8. So, by chance, is many a short text in GBK.
    Doubtful,
    Legacy,
}

impl Kind {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::from_windows(window(bytes), evidence(bytes))
    }

    fn from_windows(head: &[u8], evidence: &[u8]) -> Self {
        match Encoding::for_bom(head) {
            Some((encoding, bom)) if encoding != UTF_8 => {
                // A NUL unit also catches UTF-32LE, whose BOM starts like this one.
                let has_nul = head.chunks_exact(2).any(|unit| unit == [0, 0]);
                if has_nul { Self::Binary } else { Self::Unicode(Charset { encoding, bom }) }
            }
            _ if memchr(0, head).is_some() || head.starts_with(b"%PDF-") => Self::Binary,
            Some((encoding, bom)) => Self::Unicode(Charset { encoding, bom }),
            None if simdutf8::basic::from_utf8(evidence).is_ok() => Self::Unicode(Charset::UTF_8),
            None => match count_sequences(evidence) {
                (_, 0) => Self::Unicode(Charset::UTF_8),
                _ if looks_binary(head) => Self::Binary,
                (valid, invalid) if valid >= 2 * invalid => Self::Unicode(Charset::UTF_8),
                (valid, invalid) if valid >= invalid => Self::Doubtful,
                _ => Self::Legacy,
            },
        }
    }
}

impl Charset {
    const UTF_8: Self = Self { encoding: &encoding_rs::UTF_8_INIT, bom: 0 };

    /// The charset of a whole file, or `None` if it is binary.
    pub(crate) fn detect(bytes: &[u8], settings: &Settings) -> Option<Self> {
        Self::from_windows(window(bytes), evidence(bytes), settings)
    }

    pub(crate) fn from_windows(head: &[u8], evidence: &[u8], settings: &Settings) -> Option<Self> {
        match Kind::from_windows(head, evidence) {
            Kind::Binary => None,
            Kind::Unicode(charset) => Some(charset),
            kind => {
                let encoding = settings.legacy_encoding.unwrap_or_else(|| guess(evidence));
                // Any bytes fit a single-byte encoding, so only a multi-byte one proves anything.
                let fits = || {
                    !encoding.is_single_byte() && !encoding.decode_without_bom_handling(evidence).1
                };
                Some(if matches!(kind, Kind::Legacy) || fits() {
                    Self { encoding, bom: 0 }
                } else {
                    Self::UTF_8
                })
            }
        }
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

/// Counts the valid multi-byte UTF-8 sequences in the evidence, and the invalid ones.
fn count_sequences(evidence: &[u8]) -> (usize, usize) {
    let mut valid = 0;
    let mut invalid = 0;
    let mut seen = 0;
    for chunk in evidence.utf8_chunks() {
        seen += chunk.valid().len() + chunk.invalid().len();
        valid += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        // The window may end inside a character, which is no fault of the file.
        invalid += usize::from(!chunk.invalid().is_empty() && seen < WINDOW);
    }
    (valid, invalid)
}

/// Whether a head that has no NUL, and is not UTF-8, is binary all the same.
fn looks_binary(head: &[u8]) -> bool {
    let is_odd = |byte: &&u8| matches!(**byte, 1..=7 | 0x0e..=0x19 | 0x1c..=0x1f | 0x7f);
    // An ASCII magic number proves little: a bitmap's is "BM".
    let has_magic = head.first().is_some_and(|byte| !byte.is_ascii()) && infer::get(head).is_some();
    has_magic || head.iter().filter(is_odd).count() * 32 > head.len()
}

fn guess(evidence: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(evidence, evidence.len() < WINDOW);
    detector.guess(None, Utf8Detection::Deny)
}
