//! The larger files that were last read or written, so that an edit sends only what it changes.
//!
//! Nothing here is believed without a version that the remote machine has just given, or will
//! check.

use agentfs_core::{Bytes, Download, Entry, Precondition, Version, VirtualPath};
use agentfs_kit::Put;
use quick_cache::{Weighter, sync::Cache};

/// Content up to this size goes in the request that stores it, and more is uploaded first.
pub(super) const INLINE_PUT_BYTES: usize = 32 << 10;
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone)]
struct BySize;

impl Weighter<VirtualPath, (Version, Bytes)> for BySize {
    fn weight(&self, _: &VirtualPath, (_, bytes): &(Version, Bytes)) -> u64 {
        bytes.len() as u64
    }
}

#[derive(Debug)]
pub(crate) struct Recent(Cache<VirtualPath, (Version, Bytes), BySize>);

impl Default for Recent {
    fn default() -> Self {
        // So few items make one shard, in which a file may take most of the room.
        Self(Cache::with_weighter(16, MAX_BYTES, BySize))
    }
}

impl Recent {
    pub(crate) fn keep(&self, path: &VirtualPath, version: &Version, bytes: &Bytes) {
        // A smaller file goes whole in the request that stores it.
        if bytes.len() > INLINE_PUT_BYTES {
            self.0.insert(path.clone(), (version.clone(), bytes.clone()));
        }
    }

    fn bytes(&self, path: &VirtualPath, version: &Version) -> Option<Bytes> {
        self.0.get(path).filter(|(kept, _)| kept == version).map(|(_, bytes)| bytes)
    }

    pub(crate) fn file(&self, entry: &Entry) -> Option<Download> {
        Some(Download::new(entry.clone(), self.bytes(&entry.path, entry.version.as_ref()?)?))
    }

    /// How many bytes at the start and at the end of a file are known to stay as they are.
    pub(crate) fn common_ends(&self, put: &Put) -> (usize, usize) {
        let Precondition::Matches(version) = &put.precondition else { return (0, 0) };
        let Some(old) = self.bytes(&put.path, version) else { return (0, 0) };
        let is_same = |(a, b): &(&u8, &u8)| a == b;
        let head = old.iter().zip(&put.bytes[..]).take_while(is_same).count();
        let ends = old[head..].iter().rev().zip(put.bytes[head..].iter().rev());
        (head, ends.take_while(is_same).count())
    }
}
