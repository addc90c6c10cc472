//! Syncing each directory once for a batch of files, rather than after each of them.

use std::{
    collections::{HashMap, hash_map::Entry},
    os::fd::OwnedFd,
};

use parking_lot::Mutex;
use rustix::{fs, io::Errno};

use crate::dir;

/// Each is held open.
const MAX_DIRS: usize = 32;

/// The directories whose new names must reach the device before the batch is acknowledged.
#[derive(Debug, Default)]
pub(crate) struct UnsyncedDirs(Mutex<HashMap<(u64, u64), OwnedFd>>);

impl UnsyncedDirs {
    pub(crate) fn add(&self, locked: &OwnedFd) -> Result<(), Errno> {
        if self.0.lock().len() >= MAX_DIRS {
            self.sync()?;
        }
        let stat = fs::fstat(locked)?;
        #[allow(clippy::unnecessary_cast, reason = "these types differ between systems")]
        if let Entry::Vacant(place) = self.0.lock().entry((stat.st_dev as u64, stat.st_ino as u64))
        {
            // A copy of the handle would keep its lock.
            place.insert(dir::open_dir(locked, ".")?);
        }
        Ok(())
    }

    pub(crate) fn sync(&self) -> Result<(), Errno> {
        let mut dirs = self.0.lock();
        dirs.values().try_for_each(fs::fsync)?;
        dirs.clear();
        Ok(())
    }
}
