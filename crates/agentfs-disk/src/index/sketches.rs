//! Files' sketches, stored so that one word answers for 64 of them.
//!
//! A sketch is a set of bits that rules a file out of a search. Sketches of one size are kept in
//! groups of 64, in which each has a *lane*: the same bit of every word.

use std::collections::HashMap;

use agentfs_core::VirtualPath;
use agentfs_kit::Sketch;

const LANES: usize = 64;

/// Where the sketches of one file's parts are.
pub(super) type Slots = Box<[Slot]>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    group: u32,
    lane: u8,
}

/// Sketches of one size. Word `n` has bit `n` of each.
struct Group {
    words: Vec<u64>,
    taken: u64,
    /// The lanes that still have the bits of a sketch that has gone.
    soiled: u64,
    /// The directory of each lane's file.
    dirs: Vec<VirtualPath>,
}

impl Group {
    fn bytes_for(bits: usize) -> usize {
        bits * size_of::<u64>() + LANES * size_of::<VirtualPath>()
    }

    /// Those of `lanes` that have all the bits of at least one list.
    fn matching(&self, lanes: u64, lists: &[Vec<u32>]) -> u64 {
        let mut found = 0;
        for bits in lists {
            let mut left = lanes & !found;
            for bit in bits {
                if left == 0 {
                    break;
                }
                left &= self.words[*bit as usize & (self.words.len() - 1)];
            }
            found |= left;
        }
        found
    }
}

#[derive(Default)]
pub(super) struct Sketches {
    groups: Vec<Group>,
    /// The groups that have a free lane, by their size.
    with_room: HashMap<usize, Vec<usize>>,
    pub(super) bytes: usize,
}

impl Sketches {
    /// Adds those of one file. Gives `None` if that would take more than `room` further bytes.
    pub(super) fn add(
        &mut self,
        sketches: &[Sketch],
        dir: &VirtualPath,
        room: usize,
    ) -> Option<Slots> {
        let most = self.bytes + room;
        let add = |sketch| self.add_one(sketch, dir, most - self.bytes);
        let slots: Slots = sketches.iter().map_while(add).collect();
        if slots.len() < sketches.len() {
            self.remove(Some(slots));
            return None;
        }
        Some(slots)
    }

    fn add_one(&mut self, sketch: &Sketch, dir: &VirtualPath, room: usize) -> Option<Slot> {
        let with_room = self.with_room.entry(sketch.size()).or_default();
        if with_room.is_empty() {
            let bytes = Group::bytes_for(sketch.size());
            if bytes > room {
                return None;
            }
            self.bytes += bytes;
            with_room.push(self.groups.len());
            let words = vec![0; sketch.size()];
            let dirs = vec![dir.clone(); LANES];
            self.groups.push(Group { words, taken: 0, soiled: 0, dirs });
        }
        let index = *with_room.last()?;
        let group = &mut self.groups[index];
        let lane = group.taken.trailing_ones();
        if group.soiled >> lane & 1 == 1 {
            let soiled = std::mem::take(&mut group.soiled);
            group.words.iter_mut().for_each(|word| *word &= !soiled);
        }
        sketch.for_each_one(|bit| group.words[bit] |= 1 << lane);
        group.taken |= 1 << lane;
        group.dirs[lane as usize] = dir.clone();
        if group.taken == u64::MAX {
            with_room.pop();
        }
        Some(Slot { group: index as u32, lane: lane as u8 })
    }

    pub(super) fn remove(&mut self, slots: Option<Slots>) {
        let Some(slots) = slots else { return };
        for slot in slots {
            self.remove_one(slot);
        }
    }

    fn remove_one(&mut self, slot: Slot) {
        let group = &mut self.groups[slot.group as usize];
        if group.taken == u64::MAX {
            self.with_room.entry(group.words.len()).or_default().push(slot.group as usize);
        }
        group.taken &= !(1 << slot.lane);
        group.soiled |= 1 << slot.lane;
    }

    pub(super) fn matches(&self, slots: &Slots, lists: &[Vec<u32>]) -> bool {
        slots.iter().any(|it| self.groups[it.group as usize].matching(1 << it.lane, lists) != 0)
    }

    /// Calls `visit` with the directory of each file that may match.
    pub(super) fn for_each_match(&self, lists: &[Vec<u32>], mut visit: impl FnMut(&VirtualPath)) {
        for group in &self.groups {
            let mut lanes = group.matching(group.taken, lists);
            while lanes != 0 {
                visit(&group.dirs[lanes.trailing_zeros() as usize]);
                lanes &= lanes - 1;
            }
        }
    }
}
