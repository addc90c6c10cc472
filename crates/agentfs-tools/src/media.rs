//! Which media to give a model (rule M5). One block that an API refuses stays in the conversation,
//! and fails every later request.

use agentfs_core::{Binary, Error, ErrorKind, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use memchr::memmem;

use crate::{Media, MediaKind, ToolOptions};

/// The block for a file, or why there is none. It blocks.
pub(crate) fn block(file: Binary, options: &ToolOptions) -> Result<Media> {
    let Binary { bytes, mime_type, .. } = file;
    let refuse = |kind, why: &str| {
        Error::new(kind, format!("is a binary file ({mime_type}, {} bytes) {why}", bytes.len()))
    };
    let Some(kind) = MediaKind::of(&mime_type) else {
        let why = if agentfs_kit::is_maybe_text(&bytes) {
            "for its NUL bytes. If it is text, set encoding to utf-8 or utf-16le"
        } else {
            "that cannot be shown"
        };
        return Err(refuse(ErrorKind::NotText, why));
    };
    if !options.offers_media(&mime_type) {
        return Err(refuse(
            ErrorKind::NotText,
            "of a type that the setting media_types leaves out",
        ));
    }
    if is_cut_off(&mime_type, &bytes) {
        return Err(refuse(ErrorKind::NotText, "that is cut off or damaged, so it is not shown"));
    }
    if kind == MediaKind::Image {
        let most_bytes = options.max_image_bytes;
        let most_pixels = options.max_image_pixels;
        if bytes.len() as u64 > most_bytes {
            let why = format!("over the limit of {most_bytes} for an image. Make a smaller copy");
            return Err(refuse(ErrorKind::TooLarge, &why));
        }
        if let Ok(size) = imagesize::blob_size(&bytes)
            && size.width.max(size.height) as u64 > most_pixels
        {
            let why = format!(
                "of {} by {} pixels, over the limit of {most_pixels} a side. Make a smaller copy",
                size.width, size.height
            );
            return Err(refuse(ErrorKind::TooLarge, &why));
        }
    }
    Ok(Media::new(kind, STANDARD.encode(&bytes), mime_type))
}

/// Whether the file lacks the end that its format has. Cameras and editors add data after that.
fn is_cut_off(mime_type: &str, bytes: &[u8]) -> bool {
    let lacks = |end: &[u8]| memmem::rfind(bytes, end).is_none();
    match mime_type {
        "application/pdf" => lacks(b"%%EOF"),
        "image/png" => lacks(b"\0\0\0\0IEND\xae\x42\x60\x82"),
        // Two bytes turn up by chance, so only padding may follow them.
        "image/gif" => memmem::rfind(bytes, b"\0;").is_none_or(|at| {
            !bytes[at + 2..].iter().all(|byte| *byte == 0 || byte.is_ascii_whitespace())
        }),
        "image/jpeg" => jpeg_scan(bytes).is_none_or(|it| memmem::find(it, b"\xff\xd9").is_none()),
        "image/webp" => {
            let size =
                bytes.get(4..).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
            size.is_none_or(|size| u64::from(size) + 8 > bytes.len() as u64)
        }
        _ => false,
    }
}

/// What follows a JPEG's headers. Those may hold a thumbnail, which has an end of its own.
fn jpeg_scan(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes.get(2..)?;
    loop {
        rest = match *rest {
            [0xff, 0xda, ..] => return Some(rest),
            [0xff, 0x01..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?
            }
            // Decoders pass over padding between segments.
            _ => rest.get(1..)?,
        };
    }
}
