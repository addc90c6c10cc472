//! The paths that a git repository tracks, from its index (rule K4).
//!
//! Only the names are wanted, and they take a page of code. `gix-index` would bring in several dozen
//! crates, and opens host paths where we have handles.

use std::{iter, ops::Range};

/// The times, ids, mode and size that an entry starts with.
const STAT_BYTES: usize = 40;
/// The index does not say whether its hashes are SHA-1 or SHA-256.
const HASH_BYTES: [usize; 2] = [20, 32];
/// Version 4 stores each name as a change to the last, so a small file could stand for any amount.
const MAX_NAME_BYTES: usize = 256 << 20;

/// The names in an index.
#[derive(Debug, Default)]
pub struct GitIndex {
    text: Vec<u8>,
    /// Where each path is in `text`, in the byte order of the paths.
    paths: Vec<Range<usize>>,
    link: Option<Link>,
}

/// With `core.splitIndex`, an index holds only the changes to another.
#[derive(Debug)]
struct Link {
    file_name: String,
    /// A compressed bit for each name in that file.
    deleted: Vec<u8>,
}

impl GitIndex {
    /// Gives `None` for anything but an index of version 2, 3 or 4.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        HASH_BYTES.into_iter().find_map(|hash_bytes| Self::parse_with(bytes, hash_bytes))
    }

    /// The name of the file beside this index that has the rest of its paths, if it is split.
    pub fn shared_name(&self) -> Option<&str> {
        self.link.as_ref().map(|link| &link.file_name[..])
    }

    /// Adds the rest of a split index's paths. `read` gives the file of [that name](Self::shared_name).
    #[must_use]
    pub fn with_shared(mut self, read: impl FnOnce(&str) -> Option<Vec<u8>>) -> Self {
        let Some(link) = self.link.take() else { return self };
        let shared = read(&link.file_name).and_then(|it| Self::parse(&it)).unwrap_or_default();
        let mut deleted = bits(&link.deleted);
        for range in shared.paths {
            if deleted.next() != Some(true) {
                self.push(&shared.text[range]);
            }
        }
        self.paths.sort_by_key(|range| &self.text[range.clone()]);
        self
    }

    /// The tracked paths that are UTF-8.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().filter_map(|range| std::str::from_utf8(&self.text[range.clone()]).ok())
    }

    /// Whether the file at the relative `path` is tracked, or for a directory, anything in it. The path
    /// is as the disk has it, not escaped.
    pub fn tracks(&self, path: impl AsRef<[u8]>, is_dir: bool) -> bool {
        let path = path.as_ref();
        let first_from = |wanted: &[u8]| {
            let at = self.paths.partition_point(|range| &self.text[range.clone()] < wanted);
            self.paths.get(at).map_or(&[][..], |range| &self.text[range.clone()])
        };
        let prefix = [path, b"/"].concat();
        // A submodule is a directory that is tracked as one path.
        first_from(path) == path || is_dir && first_from(&prefix).starts_with(&prefix)
    }

    fn parse_with(bytes: &[u8], hash_bytes: usize) -> Option<Self> {
        let mut rest = bytes.strip_prefix(b"DIRC")?;
        let version = u32::from_be_bytes(take(&mut rest)?);
        let count = u32::from_be_bytes(take(&mut rest)?);
        if !(2..=4).contains(&version) {
            return None;
        }
        let mut index = Self::default();
        let mut name = Vec::new();
        for _ in 0..count {
            let before = rest.len();
            rest.split_off(..STAT_BYTES + hash_bytes)?;
            let flags = u16::from_be_bytes(take(&mut rest)?);
            if flags & 0x4000 != 0 {
                take::<2>(&mut rest)?;
            }
            let kept = if version == 4 { name.len().checked_sub(varint(&mut rest)?)? } else { 0 };
            name.truncate(kept);
            name.extend(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
            let padding = if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 };
            rest.split_off(..padding)?;
            // The flags repeat the name's length, which tells a wrong guess of the hash's.
            if usize::from(flags & 0xfff) != name.len().min(0xfff)
                || index.text.len() > MAX_NAME_BYTES
            {
                return None;
            }
            // An entry with no name only updates one of the shared index.
            if !name.is_empty() {
                index.push(&name);
            }
        }
        while rest.len() > hash_bytes {
            let extension = take(&mut rest)?;
            let length = u32::from_be_bytes(take(&mut rest)?);
            let body = rest.split_off(..length as usize)?;
            if &extension == b"link" {
                index.link = Link::parse(body, hash_bytes);
            }
        }
        Some(index)
    }

    fn push(&mut self, path: &[u8]) {
        self.paths.push(self.text.len()..self.text.len() + path.len());
        self.text.extend(path);
    }
}

impl Link {
    fn parse(mut rest: &[u8], hash_bytes: usize) -> Option<Self> {
        let hash =
            String::from_iter(rest.split_off(..hash_bytes)?.iter().map(|it| format!("{it:02x}")));
        let _bit_count = take::<4>(&mut rest);
        let words = take(&mut rest).map_or(0, u32::from_be_bytes) as usize;
        let deleted = rest.get(..words.checked_mul(8)?)?.to_vec();
        Some(Self { file_name: format!("sharedindex.{hash}"), deleted })
    }
}

/// Unpacks an EWAH bitmap. Each marker word gives a run of equal bits, and how many plain words follow.
fn bits(mut rest: &[u8]) -> impl Iterator<Item = bool> {
    let words = iter::from_fn(move || {
        let marker = u64::from_be_bytes(take(&mut rest)?);
        let run = iter::repeat_n((marker & 1) * u64::MAX, (marker >> 1) as u32 as usize);
        let (plain, _) = rest.split_off(..((marker >> 33) as usize).checked_mul(8)?)?.as_chunks();
        Some(run.chain(plain.iter().copied().map(u64::from_be_bytes)))
    });
    words.flatten().flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// Git's own encoding, in which each further byte also adds one to what came before.
fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let [byte] = take(rest)?;
        value += usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
