//! Making the kernel ask again: about every name when a command begins, and about one file when it
//! is found to have changed.
//!
//! Linux 6.16 has one notice for all names, the epoch. But that drops each name rather than asking
//! about it, and with it the file's cached content and whatever is mounted there.

use std::{
    collections::VecDeque,
    sync::{Mutex, OnceLock},
    time::{Duration, Instant},
};

use agentfs_core::VirtualPath;
use agentfs_kit::database;
use fuser::{INodeNo, Notifier};

use super::inodes::Ino;
use crate::lock;

/// How long the kernel may go by what it was told of a name, so how late another writer's change
/// may show.
pub(crate) const FRESH_FOR: Duration = Duration::from_secs(1);
/// The kernel counts from a little later than we do.
const REMEMBERED_FOR: Duration = FRESH_FOR.saturating_add(Duration::from_millis(50));

/// How long the kernel may go by what it is told of `name`. SQLite looks for a journal once it has
/// its lock, and an old answer would have it miss one, or roll back one that has gone.
pub(crate) fn fresh_for(name: &str) -> Duration {
    if database::beside(name).is_some() { Duration::ZERO } else { FRESH_FOR }
}

#[derive(Default)]
pub(crate) struct Freshness {
    /// It is set as soon as there is a mount.
    pub(crate) kernel: OnceLock<Notifier>,
    /// The names that the kernel may still go by, oldest first.
    told: Mutex<VecDeque<(Instant, Ino, String)>>,
}

impl Freshness {
    /// Notes that the kernel is being told of this name, and so may cache it.
    pub(crate) fn tell(&self, parent: Ino, name: &str) {
        let mut told = lock(&self.told);
        while told.front().is_some_and(|(time, ..)| time.elapsed() > REMEMBERED_FOR) {
            told.pop_front();
        }
        told.push_back((Instant::now(), parent, name.to_owned()));
    }

    /// Makes the kernel ask again for a file's size and times. It never waits.
    pub(crate) fn forget_attributes(&self, ino: Ino) {
        self.forget(ino, -1);
    }

    /// The same for its content too. It may wait for other requests to be answered.
    pub(crate) fn forget_content(&self, ino: Ino) {
        self.forget(ino, 0);
    }

    fn forget(&self, ino: Ino, from: i64) {
        // It fails only if the kernel has forgotten the file already.
        let _ = self.kernel.get().map(|kernel| kernel.inval_inode(INodeNo(ino), from, 0));
    }

    /// Makes the kernel ask again about each name that it may have cached. The cost grows with what
    /// programs have asked in the last second, and not with the tree.
    pub(crate) fn expire(&self) {
        let Some(kernel) = self.kernel.get() else { return };
        let told = std::mem::take(&mut *lock(&self.told));
        for (time, parent, name) in told.iter().rev() {
            let Some(left) = REMEMBERED_FOR.checked_sub(time.elapsed()) else { return };
            // Before Linux 6.2 a name can only be removed, which would take a running program's
            // working directory from under it. So the time is waited out.
            let expired = kernel.expire_entry(INodeNo(*parent), &VirtualPath::unescape_os(name));
            if expired.is_err_and(|error| error.kind() == std::io::ErrorKind::Unsupported) {
                std::thread::sleep(left);
                return;
            }
        }
    }
}
