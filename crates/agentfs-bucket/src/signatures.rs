//! The signatures of the objects that searches have fetched. One is used only for the ETag that a
//! listing has just given, so it is never stale (rule S6).

use std::{fmt, path::PathBuf, sync::Arc};

use agentfs_core::{Bytes, Version};
use agentfs_kit::{Probe, Signature};
use parking_lot::Mutex;
use quick_cache::Weighter;

use crate::saved::{Saved, SavedSignature};

/// Enough for some 4 GB of text.
const MAX_BYTES: u64 = 256 << 20;

/// With no signature, the object must always be searched.
type Signed = (Version, Option<Bytes>);

pub(crate) struct Signatures {
    by_key: quick_cache::sync::Cache<String, Signed, BySize>,
    /// Its file is read before the first search.
    saved: Option<Mutex<Saved>>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, Signed> for BySize {
    fn weight(&self, key: &String, (_, signature): &Signed) -> u64 {
        (key.len() + signature.as_ref().map_or(0, Bytes::len) + 192) as u64
    }
}

impl Signatures {
    pub(crate) fn new(dir: Option<PathBuf>) -> Arc<Self> {
        let by_key = quick_cache::sync::Cache::with_weighter(1024, MAX_BYTES, BySize);
        Arc::new(Self { by_key, saved: dir.map(|dir| Mutex::new(Saved::new(&dir))) })
    }

    /// The outer `None` is for a version that has not been seen, and the inner for one that has no
    /// signature.
    fn of(&self, key: &str, version: Option<&Version>) -> Option<Option<Bytes>> {
        self.by_key.get(key).filter(|(own, _)| Some(own) == version).map(|(_, signature)| signature)
    }

    pub(crate) fn has(&self, key: &str, version: Option<&Version>) -> bool {
        self.of(key, version).is_some()
    }

    pub(crate) fn admits(&self, key: &str, version: Option<&Version>, probe: &Probe) -> bool {
        self.of(key, version).flatten().is_none_or(|signature| probe.admits(&signature))
    }

    pub(crate) fn remove(&self, key: &str) {
        self.by_key.remove(key);
    }

    /// It blocks. The file keeps the records of deleted objects too, so all of it goes.
    pub(crate) fn clear(&self) -> std::io::Result<()> {
        self.by_key.clear();
        let Some(saved) = &self.saved else { return Ok(()) };
        saved.lock().remove()
    }

    pub(crate) fn is_saved(&self) -> bool {
        self.saved.is_some()
    }

    /// It blocks. Each object is a key, a version and its bytes.
    pub(crate) fn add(&self, objects: Vec<(String, Version, Bytes)>) {
        let sign = |(key, version, bytes): (_, _, Bytes)| {
            let signature = Signature::of(&bytes).map(|it| Bytes::copy_from_slice(it.as_bytes()));
            SavedSignature { key, version, signature }
        };
        let records: Vec<_> = objects.into_iter().map(sign).collect();
        for record in &records {
            self.keep(record.clone());
        }
        self.with_saved(|saved| saved.append(&records));
    }

    /// It blocks. The first call reads what other processes have saved, and gives its keys.
    pub(crate) fn load(&self) -> Vec<String> {
        let mut keys = Vec::new();
        self.with_saved(|saved| {
            saved.read_once(|record| {
                keys.push(record.key.clone());
                self.keep(record);
            })
        });
        keys
    }

    fn keep(&self, record: SavedSignature) {
        self.by_key.insert(record.key, (record.version, record.signature));
    }

    /// Works on the file, if there is one, and then rewrites it if it is mostly outdated. A cache
    /// that fails costs only time, so that is no failure of the search.
    fn with_saved(&self, work: impl FnOnce(&mut Saved) -> std::io::Result<()>) {
        let Some(saved) = &self.saved else { return };
        let saved = &mut *saved.lock();
        let worked = work(saved).and_then(|()| {
            if !saved.is_wasteful(self.by_key.weight()) {
                return Ok(());
            }
            let record = |(key, (version, signature))| SavedSignature { key, version, signature };
            saved.rewrite(self.by_key.iter().map(record))
        });
        if let Err(error) = worked {
            saved.give_up(&error);
        }
    }
}

impl fmt::Debug for Signatures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signatures").field("bytes", &self.by_key.weight()).finish()
    }
}
