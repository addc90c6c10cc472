use std::{
    io::{self, Read, Seek},
    time::Instant,
};

use agentfs_core::{
    Binary, Bytes, Content, Entry, Error, ErrorKind, ReadOptions, ReadResult, Result,
};

use crate::{
    CallContextExt, Cancel, Settings,
    charset::{Charset, starts_with_crlf_line, with_lf},
    line_window::LineWindow,
    mime::mime_type,
    text_stream::{TextStream, fill},
};

/// How much text after the lines that were asked for is read just to count the rest.
const MAX_COUNTED_BYTES: u64 = 1 << 30;

/// Answers a `read` from a whole file's bytes (rules R1 and R2).
pub fn read(
    entry: Entry,
    bytes: Bytes,
    options: &ReadOptions,
    settings: &Settings,
) -> Result<ReadResult> {
    let settings = &settings.reading(options.context.encoding());
    let content = match Charset::detect(&bytes, settings) {
        Some(charset) => {
            let mut window = LineWindow::new(options, usize::MAX);
            let text = charset.decode(&bytes);
            let has_crlf = starts_with_crlf_line(&text) == Some(true);
            window.feed(&with_lf(text));
            Content::Text(window.finish(charset, has_crlf).map_err(|e| e.at(&entry.path))?)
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
/// It blocks on `source`, which must be at its start, for no longer than the settings' timeout. If
/// the lines have been read by then, or 1 GiB follows them, the total is left partial.
pub fn read_stream(
    entry: Entry,
    source: impl Read + Seek,
    options: &ReadOptions,
    settings: &Settings,
) -> Result<ReadResult> {
    let settings = &settings.reading(options.context.encoding());
    let path = entry.path.clone();
    let failed = |error: io::Error| {
        let failure = match error.kind() {
            io::ErrorKind::TimedOut => {
                let message = "is too large for that line to be reached in time";
                Error::new(ErrorKind::TooLarge, message)
            }
            kind => Error::new(ErrorKind::Other, format!("could not be read: {kind}")),
        };
        failure.at(&path).with_source(error)
    };
    let deadline = Instant::now().checked_add(settings.timeout);
    let mut source = Cancel::default().until(deadline).reader(source);
    if let Some(mut text) = TextStream::open(&mut source, settings).map_err(failed)? {
        let max_bytes = usize::try_from(settings.max_file_bytes).unwrap_or(usize::MAX);
        let mut window = LineWindow::new(options, max_bytes);
        let reached_end = feed(&mut window, &mut text, settings).map_err(failed)?;
        let mut window =
            window.finish(text.charset, text.has_crlf == Some(true)).map_err(|e| e.at(&path))?;
        window.total_is_partial = !reached_end;
        return Ok(ReadResult::new(entry, Content::Text(window)));
    }
    let mut bytes = Vec::new();
    source.rewind().and_then(|()| fill(&mut source, &mut bytes)).map_err(failed)?;
    check_binary_size(&entry, mime_type(&bytes), options, settings)?;
    source.take(settings.max_file_bytes).read_to_end(&mut bytes).map_err(failed)?;
    read(entry, bytes.into(), options, settings)
}

/// Says whether the whole text went through the window.
fn feed(
    window: &mut LineWindow,
    text: &mut TextStream<impl Read>,
    settings: &Settings,
) -> io::Result<bool> {
    let mut counted = 0;
    while counted <= MAX_COUNTED_BYTES.max(settings.max_file_bytes) {
        let is_counting = window.has_passed_its_lines();
        match text.next_chunk() {
            Ok(Some(chunk)) => {
                window.feed(chunk);
                if is_counting {
                    counted += chunk.len() as u64;
                }
            }
            Ok(None) => return Ok(true),
            Err(error) if is_counting && error.kind() == io::ErrorKind::TimedOut => break,
            Err(error) => return Err(error),
        }
    }
    Ok(false)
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
