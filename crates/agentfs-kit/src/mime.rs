//! The type of a binary file, from its content.

const UNKNOWN: &str = "application/octet-stream";

pub(crate) fn mime_type(bytes: &[u8]) -> &'static str {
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
