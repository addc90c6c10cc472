//! Bloom filters of trigrams, with which a store rules files out of a search.

use agentfs_core::Bytes;

use crate::{
    charset::Kind,
    trigrams::{self, fold_to_ascii},
};

const MIN_BYTES: usize = 8;
const MAX_BYTES: usize = 64 << 10;

/// A Bloom filter of the byte trigrams of one file's case-folded text.
///
/// Its length is a power of two. A trigram sets the one bit `hash % (8 * length)`, where bit 0 is
/// the lowest of byte 0. An empty signature belongs to a binary file, and admits no search.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature(Bytes);

impl Signature {
    /// The version of the scheme. Store it beside each signature, and treat a file whose signature
    /// has another as one with none.
    pub const SCHEME: u8 = 1;

    /// The signature of a file, or `None` if it must always be searched.
    ///
    /// That is so for a legacy encoding, whose text depends on a guess and on the reader's
    /// settings, and for a binary file that may be text, which a search must name.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let text = match Kind::of(bytes) {
            Kind::Binary => return Some(Self(Bytes::new())),
            Kind::Unicode(charset) => charset.decode(bytes),
            Kind::MaybeText | Kind::Legacy => return None,
        };
        let text = fold_to_ascii(&text);
        let mut filter = vec![0_u8; text.len().clamp(MIN_BYTES, MAX_BYTES).next_power_of_two()];
        add_trigrams(&mut filter, &text);
        // Halving a filter is the same as having built it at half the size.
        while filter.len() > MIN_BYTES {
            let (low, high) = filter.split_at(filter.len() / 2);
            let halved: Vec<u8> = low.iter().zip(high).map(|(low, high)| low | high).collect();
            let ones: usize = halved.iter().map(|byte| byte.count_ones() as usize).sum();
            // Stop before more than 40% of the bits are set.
            if ones * 10 > halved.len() * 8 * 4 {
                break;
            }
            filter = halved;
        }
        Some(Self(filter.into()))
    }

    /// A stored signature with the trigrams of `text` added, unless it is that of a binary file.
    pub(crate) fn extend(stored: &[u8], text: &str) -> Option<Self> {
        if !stored.len().is_power_of_two() {
            return None;
        }
        let mut filter = stored.to_vec();
        add_trigrams(&mut filter, &fold_to_ascii(text));
        Some(Self(filter.into()))
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The length of `filter` is a power of two.
fn add_trigrams(filter: &mut [u8], folded: &str) {
    let mask = filter.len() - 1;
    for hash in trigrams::hashes(folded) {
        filter[(hash >> 3) as usize & mask] |= 1 << (hash & 7);
    }
}
