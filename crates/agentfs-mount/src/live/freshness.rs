//! Making the kernel ask again about every name, as it must when a command begins.
//!
//! Linux 6.16 has one notice for all names, the epoch. But that drops each name rather than asking
//! about it, and with it the file's cached content and whatever is mounted there.

use std::{
    collections::VecDeque,
    sync::Mutex,
    time::{Duration, Instant},
};

use agentfs_core::VirtualPath;
use fuser::{INodeNo, Notifier};

use super::inodes::Ino;
use crate::lock;

/// How long the kernel may go by what it was told of a name, so how late another writer's change
/// may show.
pub(crate) const FRESH_FOR: Duration = Duration::from_secs(1);
/// The kernel counts from a little later than we do.
const REMEMBERED_FOR: Duration = FRESH_FOR.saturating_add(Duration::from_millis(50));

#[derive(Default)]
pub(crate) struct Freshness {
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

    /// Makes the kernel ask again about each name that it may have cached. The cost grows with what
    /// programs have asked in the last second, and not with the tree.
    pub(crate) fn expire(&self, kernel: &Notifier) {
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
