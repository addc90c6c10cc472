use std::io::{self, Read, Seek};

use agentfs_core::{
    Binary, Bytes, Content, Entry, Error, ErrorKind, ReadOptions, ReadResult, Result,
};

use crate::{
    Settings,
    charset::{Charset, with_lf},
    line_window::LineWindow,
    mime::mime_type,
    text_stream::{TextStream, fill},
};

/// Answers a `read` from a whole file's bytes (rules R1 and R2).
pub fn read(
    entry: Entry,
    bytes: Bytes,
    options: &ReadOptions,
    settings: &Settings,
) -> Result<ReadResult> {
    let content = match Charset::detect(&bytes, settings) {
        Some(charset) => {
            let mut window = LineWindow::new(options, usize::MAX);
            window.feed(&with_lf(charset.decode(&bytes)));
            Content::Text(window.finish(charset.encoding.name()).map_err(|e| e.at(&entry.path))?)
        }
        None => {
            let mime_type = mime_type(&bytes);
            check_binary_size(&entry, mime_type, options, settings)?;
            Content::Binary(Binary::new(bytes, mime_type))
        }
    };
    Ok(ReadResult::new(entry, content))
}

/// Answers a `read` as [`read`] does, from a file of any size, in bounded memory (rule T4).
///
/// It blocks on `source`, which must be at its start.
pub fn read_stream(
    entry: Entry,
    mut source: impl Read + Seek,
    options: &ReadOptions,
    settings: &Settings,
) -> Result<ReadResult> {
    let path = entry.path.clone();
    let failed = |error: io::Error| {
        let message = format!("could not be read: {}", error.kind());
        Error::new(ErrorKind::Other, message).at(&path).with_source(error)
    };
    if let Some(mut text) = TextStream::open(&mut source, settings).map_err(failed)? {
        let max_bytes = usize::try_from(settings.max_file_bytes).unwrap_or(usize::MAX);
        let mut window = LineWindow::new(options, max_bytes);
        while let Some(chunk) = text.next_chunk().map_err(failed)? {
            window.feed(chunk);
        }
        let window = window.finish(text.charset.encoding.name()).map_err(|e| e.at(&path))?;
        return Ok(ReadResult::new(entry, Content::Text(window)));
    }
    let mut bytes = Vec::new();
    source.rewind().and_then(|()| fill(&mut source, &mut bytes)).map_err(failed)?;
    check_binary_size(&entry, mime_type(&bytes), options, settings)?;
    source.take(settings.max_file_bytes).read_to_end(&mut bytes).map_err(failed)?;
    read(entry, bytes.into(), options, settings)
}

fn check_binary_size(
    entry: &Entry,
    mime_type: &str,
    options: &ReadOptions,
    settings: &Settings,
) -> Result<()> {
    let limit = options.max_binary_bytes.unwrap_or(u64::MAX).min(settings.max_file_bytes);
    if entry.size <= limit {
        return Ok(());
    }
    let size = entry.size;
    let message = format!("is {mime_type} of {size} bytes, over the limit of {limit} bytes");
    Err(Error::new(ErrorKind::TooLarge, message).at(&entry.path))
}
