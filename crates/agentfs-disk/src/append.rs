//! Appending to a large file where it lies, in the cases where that is atomic (rules W1 and W2).
//!
//! Linux copies a write into one page at a time, and moves the file's end after each. A write that
//! stays within one page is therefore all or nothing, to a reader, to a kill and to a full disk. Any
//! other append replaces the whole file, so for a log of short lines that is one in some dozens.

use std::{
    fs::File,
    io::Write,
    os::{fd::OwnedFd, unix::fs::FileExt},
    time::SystemTime,
};

use agentfs_core::{Result, VirtualPath, Written};
use agentfs_kit::{Ends, Settings, Traffic, append_by_ends, appends_as_utf8};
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
        settings: &Settings,
    ) -> Result<Option<Written>> {
        let Some(seen) = &place.stat else { return Ok(None) };
        let size = dir::entry(path, seen).size;
        // Another hard link may be outside the root, and must not be written through.
        if !cfg!(target_os = "linux") || size <= Traffic::FREE_BYTES || seen.st_nlink != 1 {
            return Ok(None);
        }
        let flags =
            OFlags::RDWR | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(file) = openat(locked, &place.name, flags, Mode::empty()) else { return Ok(None) };
        let mut file = File::from(file);
        let is_as_seen =
            |file: &File| fstat(file).is_ok_and(|now| dir::version(&now) == dir::version(seen));
        if !is_as_seen(&file) {
            return Ok(None);
        }
        let ends = ends_of(&file, size);
        let Some((text, form)) = ends.and_then(|[first, last]| append_by_ends(&first, &last, text))
        else {
            return Ok(None);
        };
        let added = text.len() as u64;
        let fits_page = size % PAGE_BYTES + added <= PAGE_BYTES;
        if !fits_page || !appends_as_utf8(&file, settings).at(path)? {
            return Ok(None);
        }
        self.settings.check_size(path, size + added)?;
        file.write_all(text.as_bytes()).at(path)?;
        // Only the owner may set a time. The new size makes the version new either way.
        let _ = file.set_modified(SystemTime::now());
        if self.sync {
            file.sync_all().at(path)?;
        }
        let now = dir::entry(path, &fstat(&file).at(path)?);
        Ok(now
            .version
            .map(|version| agentfs_kit::with_old_form(Written::new(version, now.size), Some(form))))
    }
}

fn ends_of(file: &File, size: u64) -> Option<[[u8; Ends::BYTES]; 2]> {
    let mut first = [0; Ends::BYTES];
    let mut last = [0; Ends::BYTES];
    file.read_exact_at(&mut first, 0).ok()?;
    file.read_exact_at(&mut last, size - Ends::BYTES as u64).ok()?;
    Some([first, last])
}
