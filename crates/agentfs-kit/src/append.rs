//! Telling when text can go on the end of a large file without the rest being read (rule W1).

use std::io::{self, Read, Seek};

use encoding_rs::{Encoding, UTF_8};

use crate::{Ends, Settings, Signature, text_stream};

/// Whether an append to the file in `source` adds just the text's own UTF-8 bytes.
///
/// If not, [`write`](crate::write()) must work it out from the whole file. It blocks.
pub fn appends_as_utf8(mut source: impl Read + Seek, settings: &Settings) -> io::Result<bool> {
    let charset = text_stream::detect(&mut source, settings)?;
    Ok(charset.is_some_and(|charset| charset.encoding == UTF_8))
}

/// The file's signature once `text` is on its end, or `None` if the file may not be UTF-8.
pub(crate) fn signature_after(ends: &Ends, text: &str) -> Option<Signature> {
    // Only Unicode text has a signature that is not empty, and UTF-16 always has a BOM.
    let is_utf16 = Encoding::for_bom(&ends.first).is_some_and(|(encoding, _)| encoding != UTF_8);
    if is_utf16 {
        return None;
    }
    // The last bytes are there for the trigrams that span the join.
    let joined = String::from_utf8_lossy(&ends.last) + text;
    Signature::extend(ends.signature.as_deref()?, &joined)
}
