//! The type of a binary file, from its content.

const UNKNOWN: &str = "application/octet-stream";

/// The part that makes a zip an Office file, and the type that it then has.
const OFFICE_PARTS: [(&str, &str); 3] = [
    (
        "ppt/presentation.xml",
        "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ),
    (
        "word/document.xml",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ),
    ("xl/workbook.xml", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
];

/// `infer` looks only at the first few parts, and libraries write them in any order.
fn office_type(bytes: &[u8]) -> Option<&'static str> {
    const ENTRY: &[u8] = b"PK\x01\x02";
    const NAME_LENGTH_AT: usize = 28;
    const NAME_AT: usize = 46;
    const DIRECTORY_AT: usize = 16;
    // Only the directory is read, since a document that is stored inside has one of its own.
    let end = memchr::memmem::rfind(bytes, b"PK\x05\x06")?;
    let start = u32::from_le_bytes(*bytes.get(end + DIRECTORY_AT..)?.first_chunk()?);
    let bytes = bytes.get(usize::try_from(start).ok()?..end)?;
    memchr::memmem::find_iter(bytes, ENTRY).find_map(|at| {
        let length = u16::from_le_bytes(*bytes.get(at + NAME_LENGTH_AT..)?.first_chunk()?);
        let name = bytes.get(at + NAME_AT..)?.get(..length.into())?;
        OFFICE_PARTS.iter().find(|(part, _)| part.as_bytes() == name).map(|(_, mime)| *mime)
    })
}

pub(crate) fn mime_type(bytes: &[u8]) -> &'static str {
    if bytes.starts_with(b"PK\x03\x04")
        && let Some(office) = office_type(bytes)
    {
        return office;
    }
    // `infer` does not tell these brands of the MP4 container apart.
    match bytes.get(4..12) {
        Some([b'f', b't', b'y', b'p', b'3', b'g', _, _]) => return "video/3gpp",
        Some(b"ftypheic" | b"ftypheix") => return "image/heic",
        Some(b"ftypmif1" | b"ftypmsf1") if !infer::image::is_avif(bytes) => return "image/heif",
        _ => {}
    }
    let Some(found) = infer::get(bytes) else { return UNKNOWN };
    match found.mime_type() {
        _ if found.matcher_type() == infer::MatcherType::Text => UNKNOWN,
        // The names that model providers accept.
        "audio/x-wav" => "audio/wav",
        "audio/x-aiff" => "audio/aiff",
        "audio/x-flac" => "audio/flac",
        "audio/opus" => "audio/ogg",
        "audio/m4a" => "audio/mp4",
        "video/x-m4v" => "video/mp4",
        other => other,
    }
}
