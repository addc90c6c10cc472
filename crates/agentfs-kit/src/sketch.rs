//! The filters that an index is made of.
//!
//! An index stores many of them side by side, bit by bit, so a search reads only the bits that it
//! asks about. A sketch can therefore be several times larger than a signature, and wrong less often.

use crate::{
    Probe,
    charset::{Kind, WINDOW},
    trigrams::{self, fold_to_ascii},
};

const MIN_BITS: usize = 256;
const MAX_BITS: usize = 1 << 20;
const PART_BYTES: usize = 128 << 10;
/// Keeps a name's trigrams apart from the same ones in a text.
const NAME_SALT: u32 = 0x5555_5555;

/// A Bloom filter in which each trigram sets two bits.
#[derive(Debug, Clone)]
pub struct Sketch(Vec<u64>);

/// The two bits that a trigram sets. Each is taken modulo the sketch's size.
fn bits_of(hash: u32) -> [u32; 2] {
    [hash, hash.wrapping_mul(0x9e37_79b1) >> 11]
}

impl Sketch {
    /// How much of a file [`is_binary`](Self::is_binary) needs.
    pub const HEAD_BYTES: usize = WINDOW;

    /// An empty one of at least this many bits.
    pub fn new(bits: usize) -> Self {
        Self(vec![0; bits.clamp(MIN_BITS, MAX_BITS).next_power_of_two() / 64])
    }

    /// One for each part of a file, or `None` if the file must always be searched. A binary file has
    /// no parts. A large file has most trigrams somewhere, but a match has all of its own in one line.
    pub fn of_parts(bytes: &[u8]) -> Option<Vec<Self>> {
        let text = match Kind::of(bytes) {
            Kind::Binary => return Some(Vec::new()),
            Kind::Unicode(charset) => charset.decode(bytes),
            Kind::MaybeText | Kind::Legacy => return None,
        };
        let mut rest = &fold_to_ascii(&text)[..];
        let mut sketches = Vec::new();
        while !rest.is_empty() {
            let beyond = rest.as_bytes().get(PART_BYTES..).unwrap_or_default();
            let end = memchr::memchr(b'\n', beyond).map_or(rest.len(), |at| PART_BYTES + at + 1);
            let (part, later) = rest.split_at(end);
            sketches.push(Self::smallest(part));
            rest = later;
        }
        Some(sketches)
    }

    /// The smallest that is not full.
    fn smallest(folded: &str) -> Self {
        let mut sketch = Self::new(folded.len().saturating_mul(8));
        sketch.add(trigrams::hashes(folded));
        // Halving a filter is the same as having built it at half the size.
        while sketch.size() > MIN_BITS {
            let (low, high) = sketch.0.split_at(sketch.0.len() / 2);
            let halved = Self(low.iter().zip(high).map(|(low, high)| low | high).collect());
            if halved.is_full() {
                break;
            }
            sketch = halved;
        }
        sketch
    }

    /// Whether a file that starts so is never searched, whatever follows.
    pub fn is_binary(head: &[u8]) -> bool {
        memchr::memchr(0, head).is_some() && matches!(Kind::of(head), Kind::Binary)
    }

    /// Says no, and adds nothing, for a file whose text depends on a guess of its encoding.
    #[must_use]
    pub fn add_content(&mut self, bytes: &[u8]) -> bool {
        match Kind::of(bytes) {
            Kind::Binary => {}
            Kind::Unicode(charset) => {
                self.add(trigrams::hashes(&fold_to_ascii(&charset.decode(bytes))));
            }
            Kind::MaybeText | Kind::Legacy => return false,
        }
        true
    }

    /// Adds a path, for [`bits_for_path`](Self::bits_for_path) to find.
    pub fn add_path(&mut self, path: &str) {
        self.add(trigrams::hashes(path).map(|hash| hash ^ NAME_SALT));
    }

    fn add(&mut self, hashes: impl Iterator<Item = u32>) {
        let mask = self.0.len() - 1;
        let words = &mut self.0[..];
        for hash in hashes {
            for bit in bits_of(hash) {
                words[(bit / 64) as usize & mask] |= 1 << (bit % 64);
            }
        }
    }

    /// Lists of bits, such that a sketch of a text with a match has all of at least one. The start
    /// of a list tells the most, since it has one bit of each trigram.
    pub fn bits_for_text(probe: &Probe) -> Vec<Vec<u32>> {
        let bits = |hashes: &Vec<u32>| {
            let nth = |n: usize| hashes.iter().map(move |hash| bits_of(*hash)[n]);
            nth(0).chain(nth(1)).collect()
        };
        probe.in_full.iter().map(bits).collect()
    }

    /// The bits that a sketch has if one of its paths holds `text`.
    pub fn bits_for_path(text: &str) -> Vec<u32> {
        let hashes = trigrams::sample(&[text], Probe::MAX_HASHES);
        hashes.into_iter().flat_map(|hash| bits_of(hash ^ NAME_SALT)).collect()
    }

    /// How many bits it has, which is a power of two.
    pub fn size(&self) -> usize {
        self.0.len() * 64
    }

    /// Whether over a quarter of its bits are set.
    pub fn is_full(&self) -> bool {
        self.0.iter().map(|word| word.count_ones() as usize).sum::<usize>() > self.size() / 4
    }

    /// Calls `visit` with each bit that is set.
    pub fn for_each_one(&self, mut visit: impl FnMut(usize)) {
        for (index, word) in self.0.iter().enumerate() {
            let mut rest = *word;
            while rest != 0 {
                visit(index * 64 + rest.trailing_zeros() as usize);
                rest &= rest - 1;
            }
        }
    }
}
