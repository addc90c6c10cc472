//! Content that has been fetched, by key. It is used only once the store has confirmed its ETag.

use std::{fmt, sync::Arc};

use agentfs_core::Bytes;
use quick_cache::Weighter;

use crate::interface::Object;

type Objects = quick_cache::sync::Cache<String, (Object, Bytes), BySize>;

const LARGE_BYTES: usize = 1 << 20;

/// Large files have an eighth of the room. A request saved counts for little beside their transfer,
/// and one search over them would fill the whole cache and push the small ones out.
#[derive(Clone)]
pub(crate) struct Cache {
    small: Arc<Objects>,
    large: Arc<Objects>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, (Object, Bytes)> for BySize {
    fn weight(&self, key: &String, (_, bytes): &(Object, Bytes)) -> u64 {
        (bytes.len() + 2 * key.len() + 256) as u64
    }
}

impl Cache {
    pub(crate) fn new(bytes: u64) -> Self {
        let part = |count, bytes| Arc::new(Objects::with_weighter(count, bytes, BySize));
        // So small a count keeps it in one shard, where a single file can take all the room.
        Self { small: part(1024, bytes - bytes / 8), large: part(16, bytes / 8) }
    }

    pub(crate) fn get(&self, key: &str) -> Option<(Object, Bytes)> {
        self.small.get(key).or_else(|| self.large.get(key))
    }

    pub(crate) fn insert(&self, key: String, object: Object, bytes: &[u8]) {
        self.remove(&key);
        let part = if bytes.len() > LARGE_BYTES { &self.large } else { &self.small };
        if bytes.len() as u64 <= part.capacity() {
            // The bytes may be a slice of a far larger buffer, which the cache would pin.
            part.insert(key, (object, Bytes::copy_from_slice(bytes)));
        }
    }

    pub(crate) fn remove(&self, key: &str) {
        self.small.remove(key);
        self.large.remove(key);
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("bytes", &(self.small.weight() + self.large.weight()))
            .finish()
    }
}
