//! Old content, compressed, once for each hash.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use agentfs_changes::{ContentId, MAX_FILE_BYTES};
use agentfs_core::{Bytes, ErrorKind, Precondition, Result, VirtualPath};

use super::{CONTENTS, Journal, TRASH, path_of};
use crate::lines;
use crate::unless_missing;

fn content_path(dir: &str, hash: &str) -> Result<VirtualPath> {
    path_of(&format!("{dir}/{hash}"))
}

/// Gives `None` for what is not whole.
fn unpack(packed: &[u8], id: &ContentId) -> Option<Bytes> {
    let (size, _) = lz4_flex::block::uncompressed_size(packed).ok()?;
    if size as u64 > MAX_FILE_BYTES {
        return None;
    }
    let bytes = lz4_flex::decompress_size_prepended(packed).ok()?;
    if ContentId::of(&bytes) != *id {
        return None;
    }
    Some(bytes.into())
}

impl Journal {
    /// Says whether it is kept. It takes what it stores out of `room`.
    ///
    /// The record that names the content must be written first, or a trim could take it away.
    pub(crate) async fn save(&self, hash: &str, bytes: Bytes, room: &AtomicU64) -> Result<bool> {
        let path = content_path(CONTENTS, hash)?;
        let pack = move || Ok(lz4_flex::compress_prepend_size(&bytes));
        let packed = self.tree.blocking(&path, pack).await?;
        // A kill or a power cut can leave a file short.
        let size = packed.len() as u64;
        let found = self.tree.describe(&path).await?;
        if found.is_some_and(|found| found.size == size) {
            return Ok(true);
        }
        let reserved = room.fetch_update(SeqCst, SeqCst, |room| room.checked_sub(size));
        if reserved.is_err() {
            return Ok(false);
        }
        self.shared.growth.add_bytes(size);
        // On a disk, this costs half as much as a write that is whole or not at all.
        if let Ok(Some(file)) = lines::open_to_append(&self.tree, &path, true).await {
            return lines::append_to_open(&self.tree, &path, &file, packed).await.map(|()| true);
        }
        match self.tree.upload(&path, packed.into(), Precondition::Any).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => Ok(false),
            stored => stored.map(|()| true),
        }
    }

    pub(crate) async fn has_content(&self, id: &ContentId) -> Result<bool> {
        let Some(hash) = id.hash() else { return Ok(false) };
        for dir in [CONTENTS, TRASH] {
            if self.tree.describe(&content_path(dir, hash)?).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What a trim has set aside may still be needed, if it was killed before it put that back.
    pub(crate) async fn content(&self, id: &ContentId) -> Result<Option<Bytes>> {
        let Some(hash) = id.hash() else { return Ok(None) };
        for dir in [CONTENTS, TRASH] {
            let path = content_path(dir, hash)?;
            if let Some(packed) = unless_missing(lines::download(&self.tree, &path).await)? {
                let id = id.clone();
                return self.tree.blocking(&path, move || Ok(unpack(&packed, &id))).await;
            }
        }
        Ok(None)
    }
}
