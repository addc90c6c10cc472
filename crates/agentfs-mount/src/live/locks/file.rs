//! One file's locks of one style: those among programs in the mount, and their sum on the real file.

use std::{collections::HashSet, fs::File, io, sync::Arc};

use super::{
    Style, real,
    table::{END, Lock, Table},
};

pub(super) struct FileLocks {
    style: Style,
    table: Table,
    /// The open real file that holds a lock on every byte that the table has one on.
    mirror: Option<Arc<File>>,
    /// The handles for which the mirror holds all of the file instead, whatever the table has.
    claimed_for: HashSet<u64>,
    /// Whether a lock has been granted since the claim was made.
    is_claim_used: bool,
}

/// What came of asking for a lock.
pub(super) enum Verdict {
    HeldInside,
    HeldOutside,
    /// No program outside the mount can have changed the file since the last one was.
    Granted,
    /// What the kernel has cached of the file may be from before another program's change.
    GrantedAfterOthers,
}

fn whole(handle: u64, is_exclusive: bool) -> Lock {
    Lock { owner: 0, handle, pid: 0, first: 0, last: END, is_exclusive }
}

impl FileLocks {
    pub(super) fn new(style: Style) -> Self {
        let (table, claimed_for) = Default::default();
        Self { style, table, mirror: None, claimed_for, is_claim_used: false }
    }

    pub(super) fn is_unused(&self) -> bool {
        self.table.locks().is_empty() && !self.is_claimed()
    }

    fn is_claimed(&self) -> bool {
        !self.claimed_for.is_empty()
    }

    /// Keeps all programs outside the mount from locking `file`, until `handle` is released. Says
    /// `false` if one has a lock already. A handle that cannot write only makes sure that none has.
    pub(super) fn claim(&mut self, handle: u64, file: &Arc<File>) -> io::Result<bool> {
        if !self.is_claimed() {
            let all = whole(handle, true);
            if !real::is_writable(file) {
                let file = self.mirror.as_ref().unwrap_or(file);
                return Ok(real::in_the_way_of(file, &all)?.is_none());
            }
            if !self.lock_real(file, &all)? {
                return Ok(false);
            }
            self.is_claim_used = false;
        }
        self.claimed_for.insert(handle);
        Ok(true)
    }

    pub(super) fn in_the_way_of(
        &self,
        wanted: &Lock,
        file: Option<&Arc<File>>,
    ) -> io::Result<Option<Lock>> {
        match (self.table.in_the_way_of(wanted), self.mirror.as_ref().or(file)) {
            (None, Some(file)) => real::in_the_way_of(file, wanted),
            (inside, _) => Ok(inside),
        }
    }

    pub(super) fn try_lock(&mut self, lock: Lock, file: Option<&Arc<File>>) -> io::Result<Verdict> {
        let is_other_kind = |held: &Lock| held.owner == lock.owner && held.kind() != lock.kind();
        // As in Linux, or two programs that both made a shared lock exclusive would wait for ever.
        if self.style == Style::Flock && self.table.locks().iter().any(is_other_kind) {
            self.unlock(lock);
        }
        if self.table.in_the_way_of(&lock).is_some() {
            return Ok(Verdict::HeldInside);
        }
        let follows_others = match file {
            None => false,
            Some(_) if self.is_claimed() => !std::mem::replace(&mut self.is_claim_used, true),
            Some(file) if self.lock_real(file, &lock)? => true,
            Some(_) => return Ok(Verdict::HeldOutside),
        };
        self.table.insert(lock);
        Ok(if follows_others { Verdict::GrantedAfterOthers } else { Verdict::Granted })
    }

    fn lock_real(&mut self, file: &Arc<File>, lock: &Lock) -> io::Result<bool> {
        let is_too_weak = |mirror: &Arc<File>| {
            self.style == Style::Record && lock.is_exclusive && !real::is_writable(mirror)
        };
        if self.mirror.as_ref().is_none_or(is_too_weak) {
            self.move_mirror_to(file)?;
        }
        real::try_lock(self.mirror.as_ref().unwrap_or(file), self.style, lock)
    }

    /// The old mirror's locks are all shared, so both can hold them for a moment.
    fn move_mirror_to(&mut self, file: &Arc<File>) -> io::Result<()> {
        if let Some(old) = &self.mirror {
            for held in self.table.locks() {
                if !real::try_lock(file, self.style, held)? {
                    real::unlock(file, self.style, &whole(0, false));
                    return Err(rustix::io::Errno::NOLCK.into());
                }
            }
            real::unlock(old, self.style, &whole(0, false));
        }
        self.mirror = Some(file.clone());
        Ok(())
    }

    pub(super) fn unlock(&mut self, span: Lock) {
        self.table.remove(&span);
        if let Some(mirror) = self.mirror.as_ref().filter(|_| !self.is_claimed()) {
            for part in self.table.free_parts(span) {
                real::unlock(mirror, self.style, &part);
            }
        }
    }

    /// Lets go of all that is held through a handle.
    pub(super) fn release(&mut self, handle: u64) {
        let through = self.table.locks().iter().filter(|held| held.handle == handle);
        for held in Vec::from_iter(through.copied()) {
            self.unlock(held);
        }
        if self.claimed_for.remove(&handle) {
            // No program has this owner, so only what the claim held is freed.
            self.unlock(whole(handle, true));
        }
    }
}
