//! Old content, by its hash: compressed, or else the deleted file itself.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use agentfs_changes::{ContentId, MAX_FILE_BYTES};
use agentfs_core::{Bytes, ErrorKind, Precondition, Result, VirtualPath};

use super::{CONTENTS, Journal, TRASH, path_of};
use crate::lines;
use crate::unless_missing;

/// What follows the hash in the name of a file that is kept as it was.
const WHOLE: &str = ".whole";

/// The hash in a content's name.
pub(super) fn hash_in(name: &str) -> &str {
    name.strip_suffix(WHOLE).unwrap_or(name)
}

/// Wherever some content may be. What a trim has set aside may still be needed, if it was killed
/// before it put that back.
fn places_of(id: &ContentId) -> impl Iterator<Item = Result<VirtualPath>> {
    let forms = [(CONTENTS, ""), (CONTENTS, WHOLE), (TRASH, ""), (TRASH, WHOLE)];
    id.hash()
        .into_iter()
        .flat_map(move |hash| forms.map(|(dir, end)| path_of(&format!("{dir}/{hash}{end}"))))
}

/// Gives `None` for what is not whole.
fn unpack(packed: &[u8]) -> Option<Bytes> {
    let (size, _) = lz4_flex::block::uncompressed_size(packed).ok()?;
    if size as u64 > MAX_FILE_BYTES {
        return None;
    }
    lz4_flex::decompress_size_prepended(packed).ok().map(Bytes::from)
}

impl Journal {
    /// Says whether it is kept. It takes what it stores out of `room`.
    ///
    /// The record that names the content must be written first, or a trim could take it away.
    pub(crate) async fn save(&self, hash: &str, bytes: Bytes, room: &AtomicU64) -> Result<bool> {
        let path = path_of(&format!("{CONTENTS}/{hash}"))?;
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

    /// As [`save`](Self::save), where `link` puts a file of `size` bytes at the host path that it is
    /// given, and says whether it could. It blocks.
    pub(crate) fn save_by_link(
        &self,
        hash: &str,
        size: u64,
        room: &AtomicU64,
        link: impl FnOnce(PathBuf) -> bool,
    ) -> bool {
        // A link is not compressed, so the last of a step's room is left for what is.
        let has_room = room.load(SeqCst).saturating_sub(size) >= self.max_bytes / 8;
        let Some(dir) = self.shared.host_dir.as_ref().filter(|_| has_room) else { return false };
        // The first content is compressed, which makes the directory.
        let is_kept = link(dir.join(format!("{CONTENTS}/{hash}{WHOLE}")));
        if is_kept {
            let _ = room.fetch_update(SeqCst, SeqCst, |room| Some(room.saturating_sub(size)));
            self.shared.growth.add_bytes(size);
        }
        is_kept
    }

    pub(crate) async fn has_content(&self, id: &ContentId) -> Result<bool> {
        for path in places_of(id) {
            if self.tree.describe(&path?).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) async fn content(&self, id: &ContentId) -> Result<Option<Bytes>> {
        for path in places_of(id) {
            let path = path?;
            let Some(bytes) = unless_missing(lines::download(&self.tree, &path).await)? else {
                continue;
            };
            let (id, is_packed) = (id.clone(), !path.name().ends_with(WHOLE));
            let check = move || {
                let bytes = if is_packed { unpack(&bytes) } else { Some(bytes) };
                Ok(bytes.filter(|bytes| ContentId::of(bytes) == id))
            };
            if let Some(bytes) = self.tree.blocking(&path, check).await? {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }
}
