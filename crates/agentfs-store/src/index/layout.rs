//! A segment's bytes, which `docs/formats.md` describes.
//!
//! Each block has a sketch. They are stored transposed: *slice* `n` has bit `n` of every block. The
//! slices, and then the last path of each block, are cut into *parts* of about a kilobyte.

use agentfs_kit::Sketch;

const SKETCH_BITS: usize = 16_384;
/// One more slice has the blocks with a file whose text is not in the sketch.
pub(super) const UNREAD_SLICE: usize = SKETCH_BITS;

/// A part's key is its segment's id times this, plus its number.
pub(crate) const PARTS_PER_SEGMENT: i64 = 1 << 16;
const PART_BYTES: usize = 1024;
const PATHS_PER_PART: usize = 16;

/// A sketch takes 2 KiB, so this keeps the index under a quarter of what it is about.
const MIN_BLOCK_BYTES: u64 = 12 << 10;
/// What a file's row counts for, besides its content.
const ROW_BYTES: u64 = 128;
/// Files that are all alike never fill a sketch.
const ENOUGH_FILES: usize = 48;

pub(super) fn slice_of(bit: u32) -> usize {
    bit as usize % SKETCH_BITS
}

/// Some neighbouring files.
pub(super) struct Block {
    sketch: Sketch,
    has_unread: bool,
    files: usize,
    bytes: u64,
    pub(super) last_path: String,
}

impl Block {
    pub(super) fn new() -> Self {
        let sketch = Sketch::new(SKETCH_BITS);
        Self { sketch, has_unread: false, files: 0, bytes: 0, last_path: String::new() }
    }

    pub(super) fn add(&mut self, path: &str, size: u64, content: Option<&[u8]>) {
        self.sketch.add_path(path);
        let is_in_sketch = match content {
            Some(bytes) => self.sketch.add_content(bytes),
            None => false,
        };
        self.has_unread |= !is_in_sketch;
        self.files += 1;
        self.bytes += size + ROW_BYTES;
        path.clone_into(&mut self.last_path);
    }

    pub(super) fn is_complete(&self) -> bool {
        self.bytes >= MIN_BLOCK_BYTES && (self.files >= ENOUGH_FILES || self.sketch.is_full())
    }
}

/// A segment that is ready to be stored. It starts where the one that it replaces does.
pub(crate) struct Built {
    pub(crate) high: String,
    pub(crate) blocks: usize,
    pub(crate) files: usize,
    /// In the order of their numbers.
    pub(crate) parts: Vec<Vec<u8>>,
}

/// Where things are in a segment of so many blocks.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) blocks: usize,
}

impl Layout {
    pub(super) fn slice_bytes(self) -> usize {
        self.blocks.div_ceil(8).max(1)
    }

    fn slices_per_part(self) -> usize {
        (PART_BYTES / self.slice_bytes()).max(1)
    }

    pub(super) fn part_of_slice(self, slice: usize) -> usize {
        slice / self.slices_per_part()
    }

    pub(super) fn slice_in(self, part: &[u8], slice: usize) -> Option<&[u8]> {
        part.chunks_exact(self.slice_bytes()).nth(slice % self.slices_per_part())
    }

    pub(super) fn part_of_last_path(self, block: usize) -> usize {
        self.part_of_slice(UNREAD_SLICE) + 1 + block / PATHS_PER_PART
    }

    pub(super) fn last_path_in(part: &[u8], block: usize) -> Option<&str> {
        std::str::from_utf8(part).ok()?.split('\n').nth(block % PATHS_PER_PART)
    }
}

pub(super) fn encode(blocks: &[Block], high: String) -> Built {
    let layout = Layout { blocks: blocks.len() };
    let width = layout.slice_bytes();
    let mut slices = vec![0_u8; (UNREAD_SLICE + 1) * width];
    for (index, block) in blocks.iter().enumerate() {
        let mut set = |slice: usize| slices[slice * width + index / 8] |= 1 << (index % 8);
        block.sketch.for_each_one(&mut set);
        if block.has_unread {
            set(UNREAD_SLICE);
        }
    }
    let mut parts = Vec::new();
    if !blocks.is_empty() {
        parts.extend(slices.chunks(width * layout.slices_per_part()).map(<[u8]>::to_vec));
    }
    for some in blocks.chunks(PATHS_PER_PART) {
        let paths: Vec<_> = some.iter().map(|block| &block.last_path[..]).collect();
        parts.push(paths.join("\n").into_bytes());
    }
    let files = blocks.iter().map(|block| block.files).sum();
    Built { high, blocks: blocks.len(), files, parts }
}
