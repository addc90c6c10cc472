//! Content that has been fetched, by key. It is used only once the store has confirmed its ETag.

use std::{fmt, ops::Deref, sync::Arc};

use agentfs_core::Bytes;
use quick_cache::Weighter;

use crate::driver::Object;

type Objects = quick_cache::sync::Cache<String, (Object, Bytes), BySize>;

#[derive(Clone)]
pub(crate) struct Cache(Arc<Objects>);

#[derive(Clone)]
pub(crate) struct BySize;

impl Weighter<String, (Object, Bytes)> for BySize {
    fn weight(&self, key: &String, (_, bytes): &(Object, Bytes)) -> u64 {
        (bytes.len() + 2 * key.len() + 256) as u64
    }
}

impl Cache {
    pub(crate) fn new(bytes: u64) -> Self {
        Self(Arc::new(Objects::with_weighter(1024, bytes, BySize)))
    }
}

impl Deref for Cache {
    type Target = Objects;

    fn deref(&self) -> &Objects {
        &self.0
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("bytes", &self.weight()).finish()
    }
}
