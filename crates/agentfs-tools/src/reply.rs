use agentfs_core::VirtualPath;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// What a tool gives back to the model.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Reply {
    /// The content blocks, in order.
    pub content: Vec<Block>,
    /// Whether the call failed. The text then says what to try next.
    pub is_error: bool,
    #[serde(skip)]
    pub(crate) saved_as: Option<VirtualPath>,
}

/// Two replies are equal if the model sees the same in both.
impl PartialEq for Reply {
    fn eq(&self, other: &Self) -> bool {
        self.content == other.content && self.is_error == other.is_error
    }
}

impl Eq for Reply {}

impl Reply {
    /// A success made of these blocks.
    pub fn new(content: impl IntoIterator<Item = Block>) -> Self {
        Self { content: content.into_iter().collect(), is_error: false, saved_as: None }
    }

    /// A success that is only text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new([Block::Text(text.into())])
    }

    /// A failure.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// The file that holds the whole text, if that was too large for the reply and could be saved.
    pub fn saved_as(&self) -> Option<&VirtualPath> {
        self.saved_as.as_ref()
    }

    /// The blocks as lines of text, with `<mime/type>` standing for each piece of media.
    pub fn to_text(&self) -> String {
        let lines = self.content.iter().map(|block| match block {
            Block::Text(text) => text.clone(),
            Block::Media(media) => format!("<{}>", media.mime_type),
            Block::Other(value) => value.to_string(),
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

/// One block of content. It serialises as `{type: "text", text}` or `{type, base64, mime_type}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Block {
    /// Text.
    Text(String),
    /// An image, a recording or a document (rule M5).
    Media(Media),
    /// A block of some other tool's, which offloading passes through as it is.
    Other(Value),
}

impl Serialize for Block {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => json!({"type": "text", "text": text}).serialize(serializer),
            Self::Media(media) => media.serialize(serializer),
            Self::Other(value) => value.serialize(serializer),
        }
    }
}

/// A file that a model can look at or listen to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Media {
    /// What sort of block it is.
    #[serde(rename = "type")]
    pub kind: MediaKind,
    /// The bytes, in standard base64.
    pub base64: String,
    /// Their type.
    pub mime_type: String,
}

impl Media {
    /// A block of media.
    pub fn new(kind: MediaKind, base64: impl Into<String>, mime_type: impl Into<String>) -> Self {
        Self { kind, base64: base64.into(), mime_type: mime_type.into() }
    }
}

/// The `type` of a media block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MediaKind {
    /// PNG, JPEG, GIF, WebP, HEIC or HEIF.
    Image,
    /// WAV, MP3, AIFF, AAC, Ogg or FLAC.
    Audio,
    /// MP4, MPEG, QuickTime, AVI, FLV, WebM, WMV or 3GPP.
    Video,
    /// PDF or PowerPoint.
    File,
}

impl MediaKind {
    /// The block for a MIME type, if models take that type.
    pub(crate) fn of(mime_type: &str) -> Option<Self> {
        match mime_type.split_once('/')? {
            ("image", "png" | "jpeg" | "gif" | "webp" | "heic" | "heif") => Some(Self::Image),
            ("audio", "wav" | "mpeg" | "aiff" | "aac" | "mp4" | "ogg" | "flac") => {
                Some(Self::Audio)
            }
            ("video", "mp4" | "mpeg" | "quicktime" | "webm" | "3gpp")
            | ("video", "x-msvideo" | "x-flv" | "x-ms-wmv") => Some(Self::Video),
            ("application", "pdf" | "vnd.ms-powerpoint")
            | ("application", "vnd.openxmlformats-officedocument.presentationml.presentation") => {
                Some(Self::File)
            }
            _ => None,
        }
    }
}
