//! Media in a message history, stored once by hash (rule O4).

use agentfs_core::{
    BackendExt, Bytes, DownloadOptions, Error, ErrorKind, Result, Upload, UploadOptions,
};
use agentfs_kit::unblock;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};

use crate::{Tools, offload::Area};

/// The key that stands in a block in place of `base64`. Its value is the BLAKE3 hash of the bytes.
const REFERENCE: &str = "agentfs_blob";

/// The media blocks anywhere in `history` that have a string under `key`.
fn blocks<'a>(history: &'a mut Value, key: &str) -> Vec<&'a mut Map<String, Value>> {
    let is_media = |block: &Map<String, Value>| {
        matches!(
            block.get("type").and_then(Value::as_str),
            Some("image" | "audio" | "video" | "file")
        ) && block.get(key).is_some_and(Value::is_string)
    };
    let mut pending = vec![history];
    let mut found = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(block) => {
                if is_media(block) {
                    found.push(block);
                } else {
                    pending.extend(block.values_mut());
                }
            }
            _ => {}
        }
    }
    found
}

fn text_at(block: &Map<String, Value>, key: &str) -> String {
    block.get(key).and_then(Value::as_str).unwrap_or_default().to_owned()
}

impl Tools {
    /// Moves the bytes of each `{type, base64, mime_type}` block in `history` to `/blobs/`, and
    /// leaves a reference. A block changes only once its bytes are stored.
    pub async fn offload_media(&self, history: &mut Value) -> Result<()> {
        for block in blocks(history, "base64") {
            let base64 = text_at(block, "base64");
            let decode =
                move || Ok(STANDARD.decode(base64).ok().map(|bytes| (blake3::hash(&bytes), bytes)));
            // Only canonical base64 decodes, and only that could be put back as it was.
            let Some((hash, bytes)) = unblock(decode).await? else { continue };
            let path = self.dir(Area::Blobs)?.join(&hash.to_hex())?;
            let bytes = Bytes::from(bytes);
            let context = self.exempt_context(Area::Blobs)?;
            // The model can write here too, so the name alone proves nothing.
            let stored = self
                .backend
                .download_one(&path, DownloadOptions::new().context(context.clone()))
                .await;
            if !stored.is_ok_and(|file| file.bytes == bytes) {
                self.backend
                    .upload_one(Upload::new(path, bytes), UploadOptions::new().context(context))
                    .await?;
            }
            block.shift_remove("base64");
            block.insert(REFERENCE.to_owned(), hash.to_string().into());
        }
        Ok(())
    }

    /// Undoes [`offload_media`](Self::offload_media). Call it on a copy, before each model call.
    pub async fn restore_media(&self, history: &mut Value) -> Result<()> {
        for block in blocks(history, REFERENCE) {
            let hash = blake3::Hash::from_hex(text_at(block, REFERENCE)).map_err(|error| {
                Error::new(ErrorKind::InvalidInput, "a media reference is not a hash")
                    .with_source(error)
            })?;
            let path = self.dir(Area::Blobs)?.join(&hash.to_hex())?;
            let options = DownloadOptions::new().context(self.exempt_context(Area::Blobs)?);
            let bytes = self.backend.download_one(&path, options).await?.bytes;
            let encode = move || {
                if blake3::hash(&bytes) != hash {
                    let why = "has changed since it was stored";
                    return Err(Error::new(ErrorKind::Incompatible, why).at(&path));
                }
                Ok(STANDARD.encode(bytes))
            };
            block.insert("base64".to_owned(), unblock(encode).await?.into());
            block.shift_remove(REFERENCE);
        }
        Ok(())
    }
}
