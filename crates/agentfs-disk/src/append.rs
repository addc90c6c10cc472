//! Appending to a large file where it lies, in the cases where that is atomic (rules W1 and W2).
//!
//! Linux copies a write into one page at a time, and moves the file's end after each. A write that
//! stays within one page is therefore all or nothing, to a reader, to a kill and to a full disk. Any
//! other append replaces the whole file, so for a log of short lines that is one in some dozens.

use std::{fs::File, io::Write, os::fd::OwnedFd, time::SystemTime};

use agentfs_core::{Result, VirtualPath, Written};
use agentfs_kit::{Traffic, appends_as_utf8};
use rustix::fs::{Mode, OFlags, fstat, openat};

use crate::{Disk, dir, errors::At, place::Place};

/// No Linux has smaller pages.
const PAGE_BYTES: u64 = 4096;

impl Disk {
    /// Gives `None`, and changes nothing, if the file must be replaced instead.
    pub(crate) fn append_in_place(
        &self,
        locked: &OwnedFd,
        place: &Place,
        path: &VirtualPath,
        text: &str,
    ) -> Result<Option<Written>> {
        let Some(seen) = &place.stat else { return Ok(None) };
        let (size, added) = (dir::entry(path, seen).size, text.len() as u64);
        let fits_page = cfg!(target_os = "linux") && size % PAGE_BYTES + added <= PAGE_BYTES;
        // Another hard link may be outside the root, and must not be written through.
        if size <= Traffic::FREE_BYTES || !fits_page || seen.st_nlink != 1 {
            return Ok(None);
        }
        self.settings.check_size(path, size + added)?;
        let flags =
            OFlags::RDWR | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(file) = openat(locked, &place.name, flags, Mode::empty()) else { return Ok(None) };
        let mut file = File::from(file);
        let is_as_seen =
            |file: &File| fstat(file).is_ok_and(|now| dir::version(&now) == dir::version(seen));
        if !is_as_seen(&file) || !appends_as_utf8(&file, &self.settings).at(path)? {
            return Ok(None);
        }
        file.write_all(text.as_bytes()).at(path)?;
        // Only the owner may set a time. The new size makes the version new either way.
        let _ = file.set_modified(SystemTime::now());
        if self.sync {
            file.sync_all().at(path)?;
        }
        let now = dir::entry(path, &fstat(&file).at(path)?);
        Ok(now.version.map(|version| Written::new(version, now.size)))
    }
}
