//! What has been made of ignore files and of git's index. Beside an indexed search, parsing those
//! again would take most of the time.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

/// Each key must stand for the whole of what was parsed.
pub(crate) struct ParseCache<T> {
    kept: Mutex<Kept<T>>,
    max_weight: usize,
}

struct Kept<T> {
    by_key: HashMap<Vec<u8>, Arc<T>>,
    weight: usize,
}

impl<T> ParseCache<T> {
    pub(crate) fn new(max_weight: usize) -> Self {
        Self { kept: Mutex::new(Kept { by_key: HashMap::new(), weight: 0 }), max_weight }
    }

    /// When it is full, it starts again from nothing.
    pub(crate) fn get_or_parse(
        &self,
        key: &[u8],
        weight: usize,
        parse: impl FnOnce() -> T,
    ) -> Arc<T> {
        if let Some(known) = self.kept.lock().by_key.get(key) {
            return known.clone();
        }
        let new = Arc::new(parse());
        if weight <= self.max_weight {
            let mut kept = self.kept.lock();
            if kept.weight + weight > self.max_weight {
                *kept = Kept { by_key: HashMap::new(), weight: 0 };
            }
            kept.by_key.insert(key.to_vec(), new.clone());
            kept.weight += weight;
        }
        new
    }
}
