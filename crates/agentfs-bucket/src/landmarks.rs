//! Listing several pages at once.
//!
//! A page's token comes only with the page before it. But a sorted store can start after any key, so
//! the keys at which the last listing's pages ended let the next ask for all of them together. They
//! are called landmarks, and the keys between two are a stretch. Landmarks are only hints: each
//! stretch is listed until it meets the next.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use agentfs_core::{Error, ErrorKind, Result};
use futures::future::try_join_all;
use parking_lot::Mutex;

use crate::interface::{Keys, List};

const AT_ONCE: usize = 16;
/// A page has up to 1,000 keys. The rest is room for a stretch to grow.
const SPACING: usize = 900;
/// A stretch is asked for with this many keys more than it had, in case it has grown.
const SLACK: usize = 32;
/// A shorter stretch is not worth a request of its own.
const MIN_SPACING: usize = 100;
const MAX_REQUESTS_IN_A_STRETCH: usize = 4;
const MAX_LANDMARKS: usize = 10_000;

/// The two kinds of token that [`Landmarks::list`] gives.
const AFTER_KEY: &str = "key ";
const STORES_OWN: &str = "own ";

#[derive(Debug, Default)]
pub(crate) struct Landmarks {
    /// Each with how many keys there were since the one before.
    all: Mutex<BTreeMap<String, usize>>,
    /// Not every service that speaks S3 keeps its order.
    has_met_disorder: AtomicBool,
}

/// A key with a control character cannot be sent, and one that was not UTF-8 has lost its bytes.
fn can_start_after(key: &str) -> bool {
    !key.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER)
}

impl Landmarks {
    fn set(&self, key: &str, keys_before: usize) {
        let mut all = self.all.lock();
        if can_start_after(key) && (all.len() < MAX_LANDMARKS || all.contains_key(key)) {
            all.insert(key.to_owned(), keys_before);
        }
    }

    /// Takes its first hints from keys that were once in the store.
    pub(crate) fn guess_from(&self, mut keys: Vec<String>) {
        if self.all.lock().is_empty() {
            keys.sort_unstable();
            keys.dedup();
            for key in keys.iter().skip(SPACING - 1).step_by(SPACING) {
                self.set(key, SPACING);
            }
        }
    }

    /// The next few landmarks under `prefix` that come after `key`.
    fn after(&self, prefix: &str, key: Option<&str>) -> Vec<(String, usize)> {
        if self.has_met_disorder.load(SeqCst) {
            return Vec::new();
        }
        let all = self.all.lock();
        let later = all.range::<str, _>((Bound::Excluded(key.unwrap_or(prefix)), Bound::Unbounded));
        let within = later.take_while(|(key, _)| key.starts_with(prefix));
        within.take(AT_ONCE).map(|(key, count)| (key.clone(), *count)).collect()
    }

    /// The next keys from a sorted store. The token in `wanted` is one that this has given.
    pub(crate) async fn list<F: Future<Output = Result<Keys>>>(
        &self,
        request: &impl Fn(List) -> F,
        wanted: List,
    ) -> Result<Keys> {
        let token = |kind| Some(wanted.token.as_ref()?.strip_prefix(kind)?.to_owned());
        let first = List { token: token(STORES_OWN), after: token(AFTER_KEY), ..wanted.clone() };
        if first.token.is_some() || first.max_keys.is_some() {
            return self.stretch(request, first, None).await;
        }
        let prefix = &first.prefix;
        let mut after = first.after.clone();
        let mut ends: Vec<_> = self.after(prefix, after.as_deref()).into_iter().map(Some).collect();
        if ends.len() < AT_ONCE {
            ends.push(None);
        }
        let mut stretches = Vec::new();
        for end in ends {
            let start = std::mem::replace(&mut after, end.as_ref().map(|(key, _)| key.clone()));
            stretches.push(self.stretch(request, List { after: start, ..first.clone() }, end));
        }
        let mut all = Keys::default();
        for mut keys in try_join_all(stretches).await? {
            all.objects.append(&mut keys.objects);
            all.next = keys.next;
            // Only a stretch that has met its end is followed by the next.
            if !all.next.as_ref().is_some_and(|next| next.starts_with(AFTER_KEY)) {
                break;
            }
        }
        Ok(all)
    }

    /// Lists up to `end`, or one page if there is none.
    async fn stretch<F: Future<Output = Result<Keys>>>(
        &self,
        request: &impl Fn(List) -> F,
        mut list: List,
        end: Option<(String, usize)>,
    ) -> Result<Keys> {
        // The first stretch of a directory starts anywhere, so it says nothing of the spacing.
        let is_whole = list.after.is_some();
        let expected = end.as_ref().map_or(SPACING, |(_, count)| count.min(&SPACING) + SLACK);
        let mut found = Keys::default();
        let mut since_landmark = 0;
        list.max_keys.get_or_insert(expected);
        let max_requests = if end.is_some() { MAX_REQUESTS_IN_A_STRETCH } else { 1 };
        for _ in 0..max_requests {
            let mut page = request(list.clone()).await?;
            let keys = list.after.iter().chain(page.objects.iter().map(|object| &object.key));
            if !keys.filter(|key| can_start_after(key)).is_sorted() {
                self.has_met_disorder.store(true, SeqCst);
                if end.is_some() {
                    let message = "the object store has listed its keys out of order. Try again";
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
            }
            if let Some((end, _)) = &end
                && page.objects.last().is_some_and(|last| last.key >= *end)
            {
                page.objects.retain(|object| object.key <= *end);
                let count = since_landmark + page.objects.len();
                if is_whole && count < MIN_SPACING {
                    self.all.lock().remove(end);
                } else if is_whole {
                    self.set(end, count);
                }
                found.objects.append(&mut page.objects);
                found.next = Some(format!("{AFTER_KEY}{end}"));
                break;
            }
            since_landmark += page.objects.len();
            if since_landmark >= SPACING
                && let Some(last) = page.objects.last()
            {
                self.set(&last.key, since_landmark);
                since_landmark = 0;
            }
            found.objects.append(&mut page.objects);
            found.next = page.next.as_ref().map(|token| format!("{STORES_OWN}{token}"));
            list.token = page.next;
            list.after = None;
            list.max_keys = Some(SPACING);
            if list.token.is_none() {
                break;
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        collections::BTreeSet,
        sync::atomic::{AtomicUsize, Ordering::SeqCst},
        time::UNIX_EPOCH,
    };

    use super::*;
    use crate::interface::Object;

    /// Some pages are short or empty, as a real store's are.
    fn page(keys: &BTreeSet<String>, list: &List, is_odd: bool) -> Keys {
        let after = list.token.clone().or(list.after.clone()).unwrap_or_default();
        let later = keys.iter().filter(|key| **key > after && key.starts_with(&list.prefix));
        let count = if is_odd {
            list.max_keys.unwrap_or(1000) % 3 * 200
        } else {
            list.max_keys.unwrap_or(1000)
        };
        let object = |key: &String| Object {
            key: key.clone(),
            size: 0,
            etag: String::new(),
            modified: UNIX_EPOCH,
            generation: None,
            stamp: None,
            attributes: None,
            metadata_bytes: 0,
        };
        let objects = Vec::from_iter(later.clone().take(count).map(object));
        let last = objects.last().map_or(after.clone(), |last| last.key.clone());
        Keys { next: (later.count() > count).then_some(last), objects, prefixes: Vec::new() }
    }

    /// Gives how many pages it took, one after another.
    fn list_all(
        landmarks: &Landmarks,
        keys: &BTreeSet<String>,
        prefix: &str,
        has_odd_pages: bool,
    ) -> usize {
        let mut listed = Vec::new();
        let mut token = None;
        let requests = AtomicUsize::new(0);
        let request = |list: List| {
            let is_odd = has_odd_pages && requests.fetch_add(1, SeqCst).is_multiple_of(3);
            std::future::ready(Ok(page(keys, &list, is_odd)))
        };
        for pages in 1.. {
            let list = List { prefix: prefix.to_owned(), token, ..List::default() };
            let page =
                futures::FutureExt::now_or_never(landmarks.list(&request, list)).unwrap().unwrap();
            listed.extend(page.objects.into_iter().map(|object| object.key));
            token = page.next;
            if token.is_none() {
                assert!(listed.iter().eq(keys.iter().filter(|key| key.starts_with(prefix))));
                return pages;
            }
        }
        0
    }

    #[test]
    fn s6_a_store_that_lists_out_of_order_is_listed_by_its_tokens() {
        let keys = BTreeSet::from_iter((0..3000).map(|n| n.to_string()));
        let landmarks = Landmarks::default();
        landmarks.guess_from(Vec::from_iter(keys.clone()));
        let backwards = |list| {
            let mut page = page(&keys, &list, false);
            page.objects.reverse();
            std::future::ready(Ok(page))
        };
        let first_page =
            || futures::FutureExt::now_or_never(landmarks.list(&backwards, List::default()));
        assert!(first_page().unwrap().unwrap_err().is_retryable());
        assert!(first_page().unwrap().unwrap().next.unwrap().starts_with(STORES_OWN));
    }

    #[test]
    fn s6_a_listing_has_each_key_once_whatever_has_changed_since_the_last() {
        let mut keys = BTreeSet::from_iter((0..9000).map(|n| format!("{}/{n}", n % 3)));
        let landmarks = Landmarks::default();
        assert_eq!([(); 2].map(|()| list_all(&landmarks, &keys, "", false)), [10, 1]);
        for round in 0..6 {
            keys.extend((0..round * 900).map(|n| format!("{}/5{round}\u{7}{n}", round % 3)));
            keys.retain(|key| !key.contains(&format!("/{round}")));
            for prefix in ["", "1/", "none/"] {
                list_all(&landmarks, &keys, prefix, round % 2 == 1);
            }
        }
    }
}
