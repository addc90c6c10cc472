//! The locks of one kind that programs in the mount hold on one file.

use nix::libc::{F_RDLCK, F_WRLCK};

/// The last byte that a lock can cover.
pub(crate) const END: u64 = i64::MAX.cast_unsigned();

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Lock {
    /// The kernel's number for the process, or the open file, that holds it.
    pub(crate) owner: u64,
    /// The handle that it was taken through.
    pub(crate) handle: u64,
    pub(crate) pid: u32,
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) is_exclusive: bool,
}

impl Lock {
    /// Its `l_type`.
    pub(crate) fn kind(&self) -> i32 {
        if self.is_exclusive { F_WRLCK } else { F_RDLCK }
    }

    fn meets(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The parts of it that lie before and after `other`.
    fn outside(self, other: &Self) -> impl Iterator<Item = Self> + use<> {
        let before = (self.first < other.first)
            .then(|| Self { last: self.last.min(other.first - 1), ..self });
        let after = (self.last > other.last)
            .then(|| Self { first: self.first.max(other.last + 1), ..self });
        before.into_iter().chain(after)
    }
}

/// One owner's locks never overlap.
#[derive(Debug, Default)]
pub(super) struct Table(Vec<Lock>);

impl Table {
    pub(super) fn locks(&self) -> &[Lock] {
        &self.0
    }

    pub(super) fn in_the_way_of(&self, wanted: &Lock) -> Option<Lock> {
        let conflicts = |held: &&Lock| {
            held.owner != wanted.owner
                && held.meets(wanted)
                && (held.is_exclusive || wanted.is_exclusive)
        };
        self.0.iter().find(conflicts).copied()
    }

    /// It takes the place of what its owner had there.
    pub(super) fn insert(&mut self, lock: Lock) {
        self.remove(&lock);
        self.0.push(lock);
    }

    /// Takes the bytes of `span` out of its owner's locks.
    pub(super) fn remove(&mut self, span: &Lock) {
        let met = self.0.extract_if(.., |held| held.owner == span.owner && held.meets(span));
        let rest = Vec::from_iter(met.flat_map(|held| held.outside(span)));
        self.0.extend(rest);
    }

    /// The parts of `span` that nobody has locked.
    pub(super) fn free_parts(&self, span: Lock) -> Vec<Lock> {
        self.0.iter().fold(vec![span], |parts, held| {
            parts.into_iter().flat_map(|part| part.outside(held)).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(owner: u64, first: u64, last: u64, is_exclusive: bool) -> Lock {
        Lock { owner, handle: 0, pid: 0, first, last, is_exclusive }
    }

    #[test]
    fn an_unlock_frees_only_the_bytes_that_nobody_else_holds() {
        let mut table = Table::default();
        table.insert(lock(1, 0, END, false));
        table.insert(lock(2, 12, 14, false));
        let span = lock(1, 10, 19, false);
        table.remove(&span);
        assert_eq!(table.free_parts(span), [lock(1, 10, 11, false), lock(1, 15, 19, false)]);
        let holder = |byte| table.in_the_way_of(&lock(3, byte, byte, true)).map(|it| it.owner);
        assert_eq!([9, 10, 13, 19, 20].map(holder), [Some(1), None, Some(2), None, Some(1)]);
    }

    #[test]
    fn an_owner_changes_the_kind_of_its_own_lock() {
        let mut table = Table::default();
        table.insert(lock(1, 0, 9, true));
        assert_eq!(table.in_the_way_of(&lock(1, 0, 4, false)), None);
        table.insert(lock(1, 0, 4, false));
        assert_eq!(table.in_the_way_of(&lock(2, 0, 4, false)), None);
        assert_eq!(table.in_the_way_of(&lock(2, 0, 5, false)), Some(lock(1, 5, 9, true)));
    }
}
