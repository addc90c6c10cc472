//! Git's index, in versions 2 to 4, as far as it takes to set a flag on some of its entries.

use std::collections::BTreeSet;

use sha1::{Digest, Sha1};
use sha2::Sha256;

/// The times, ids, mode and size that an entry starts with. The mode is at `MODE`.
const STAT_BYTES: usize = 40;
const MODE: std::ops::Range<usize> = 24..28;
const HAS_MORE_FLAGS: u16 = 0x4000;
const SKIP_WORKTREE: u16 = 0x4000;
/// Version 4 stores each name as a change to the last, so a small file could stand for any amount.
const MAX_NAME_BYTES: usize = 256 << 20;

pub(crate) struct Index<'a> {
    version: u8,
    hash_bytes: usize,
    entries: Vec<Entry<'a>>,
    extensions: Vec<&'a [u8]>,
}

struct Entry<'a> {
    /// The stat data and the object's hash.
    head: &'a [u8],
    flags: u16,
    more_flags: u16,
    /// The name as it is stored, with the NUL that ends it.
    stored_name: &'a [u8],
    name: Vec<u8>,
}

fn take_u16(rest: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?))
}

fn take_varint(rest: &mut &[u8]) -> Option<usize> {
    let mut byte = *rest.split_off_first()?;
    let mut value = usize::from(byte & 0x7f);
    while byte & 0x80 != 0 {
        byte = *rest.split_off_first()?;
        value = value.checked_add(1)?.checked_mul(128)? | usize::from(byte & 0x7f);
    }
    Some(value)
}

impl<'a> Index<'a> {
    /// Gives `None` for anything else, and for a split index, whose names are in another file.
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        // It does not say whether its hashes are SHA-1 or SHA-256.
        [20, 32].into_iter().find_map(|hash_bytes| Self::parse_with(bytes, hash_bytes))
    }

    fn parse_with(bytes: &'a [u8], hash_bytes: usize) -> Option<Self> {
        let mut rest = bytes.get(..bytes.len().checked_sub(hash_bytes)?)?;
        let &[b'D', b'I', b'R', b'C', 0, 0, 0, version @ 2..=4, a, b, c, d] =
            rest.split_off(..12)?
        else {
            return None;
        };
        let (mut entries, mut name, mut name_bytes) = (Vec::new(), Vec::new(), 0);
        for _ in 0..u32::from_be_bytes([a, b, c, d]) {
            let start = rest.len();
            let head = rest.split_off(..STAT_BYTES + hash_bytes)?;
            let flags = take_u16(&mut rest)?;
            let more_flags = if flags & HAS_MORE_FLAGS == 0 { 0 } else { take_u16(&mut rest)? };
            let stored = rest;
            let kept =
                if version == 4 { name.len().checked_sub(take_varint(&mut rest)?)? } else { 0 };
            name.truncate(kept);
            name.extend(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
            rest.split_off_first()?;
            let stored_name = &stored[..stored.len() - rest.len()];
            if version != 4 {
                let length = start - rest.len();
                rest.split_off(..length.next_multiple_of(8) - length)?;
            }
            name_bytes += name.len();
            if name_bytes > MAX_NAME_BYTES || usize::from(flags & 0xfff) != name.len().min(0xfff) {
                return None;
            }
            entries.push(Entry { head, flags, more_flags, stored_name, name: name.clone() });
        }
        let mut extensions = Vec::new();
        while !rest.is_empty() {
            let size = u32::from_be_bytes(rest.get(4..8)?.try_into().ok()?);
            let extension = rest.split_off(..usize::try_from(size).ok()?.checked_add(8)?)?;
            match &extension[..4] {
                b"link" => return None,
                // These hold offsets, which a rewrite moves. Git does without them.
                b"EOIE" | b"IEOT" => {}
                _ => extensions.push(extension),
            }
        }
        Some(Self { version, hash_bytes, entries, extensions })
    }

    /// The names that git expects to find in the work tree.
    pub(crate) fn unskipped(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().filter(|it| it.more_flags & SKIP_WORKTREE == 0).map(|it| &it.name[..])
    }

    /// Names what is staged, apart from how the files looked when git last saw them.
    pub(crate) fn staged(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for Entry { head, flags, more_flags, name, .. } in &self.entries {
            hasher.update(&head[MODE]).update(&head[STAT_BYTES..]).update(name);
            hasher.update(&(flags & !HAS_MORE_FLAGS).to_be_bytes());
            hasher.update(&(more_flags & !SKIP_WORKTREE).to_be_bytes());
        }
        hasher.finalize()
    }

    /// The index in which git does or does not skip `names`.
    pub(crate) fn with_skip(&self, names: &BTreeSet<Vec<u8>>, skips: bool) -> Vec<u8> {
        let mut bytes = b"DIRC\0\0\0".to_vec();
        bytes.push(self.version.max(3));
        bytes.extend((self.entries.len() as u32).to_be_bytes());
        for entry in &self.entries {
            let more_flags = match (names.contains(&entry.name), skips) {
                (true, true) => entry.more_flags | SKIP_WORKTREE,
                (true, false) => entry.more_flags & !SKIP_WORKTREE,
                (false, _) => entry.more_flags,
            };
            let start = bytes.len();
            bytes.extend(entry.head);
            if more_flags == 0 {
                bytes.extend((entry.flags & !HAS_MORE_FLAGS).to_be_bytes());
            } else {
                bytes.extend((entry.flags | HAS_MORE_FLAGS).to_be_bytes());
                bytes.extend(more_flags.to_be_bytes());
            }
            bytes.extend(entry.stored_name);
            if self.version != 4 {
                bytes.resize(start + (bytes.len() - start).next_multiple_of(8), 0);
            }
        }
        bytes.extend(self.extensions.concat());
        match self.hash_bytes {
            20 => bytes.extend(Sha1::digest(&bytes)),
            _ => bytes.extend(Sha256::digest(&bytes)),
        }
        bytes
    }
}
