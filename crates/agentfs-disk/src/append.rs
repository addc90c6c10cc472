//! Adding to a file where it lies, and not by replacing it (rules W1 and W2).
//!
//! Linux copies a write into one page at a time, and moves the file's end after each. A write that
//! stays within one page is therefore all or nothing, to a reader, to a kill and to a full disk. Any
//! other append replaces the whole file, unless a program has it open. That program would be left
//! with the old file, and all that it wrote from then on would be lost.

use std::{
    fs::File,
    io::{self, Seek, Write},
    os::{fd::OwnedFd, unix::fs::FileExt},
    time::SystemTime,
};

use agentfs_core::{Result, VirtualPath, Written};
use agentfs_kit::{
    Ends, Settings, Traffic, append_by_ends, appends_as_utf8, has_other_openers, has_writers,
};
use rustix::fs::{Mode, OFlags, Stat, fstat, openat};

use crate::{Disk, dir, errors::At, place::Place};

/// No Linux has smaller pages.
const PAGE_BYTES: u64 = 4096;

/// A file that may be added to where it lies. Its directory is locked.
pub(crate) struct InPlace<'a> {
    disk: &'a Disk,
    locked: &'a OwnedFd,
    place: &'a Place,
    path: &'a VirtualPath,
    seen: &'a Stat,
    reader: File,
}

impl Disk {
    /// Gives `None` if the file can only be replaced.
    pub(crate) fn in_place<'a>(
        &'a self,
        locked: &'a OwnedFd,
        place: &'a Place,
        path: &'a VirtualPath,
    ) -> Option<InPlace<'a>> {
        // Another hard link may be outside the root, and must not be written through.
        let seen =
            place.stat.as_ref().filter(|it| cfg!(target_os = "linux") && it.st_nlink == 1)?;
        let reader = dir::open_file(locked, &place.name).ok()?;
        let is_it = dir::is_same(&fstat(&reader).ok()?, seen);
        is_it.then_some(InPlace { disk: self, locked, place, path, seen, reader })
    }
}

/// Each method gives `None`, and changes nothing, if the file must be replaced instead.
impl InPlace<'_> {
    /// Appends to a large file without reading all of it.
    pub(crate) fn append_text(&self, text: &str, settings: &Settings) -> Result<Option<Written>> {
        let size = self.size();
        if size <= Traffic::FREE_BYTES {
            return Ok(None);
        }
        let ends = ends_of(&self.reader, size);
        let Some((text, form)) = ends.and_then(|[first, last]| append_by_ends(&first, &last, text))
        else {
            return Ok(None);
        };
        if !self.suits(text.len()) || !appends_as_utf8(&self.reader, settings).at(self.path)? {
            return Ok(None);
        }
        let written = self.add(text.as_bytes())?;
        Ok(written.map(|written| agentfs_kit::with_old_form(written, Some(form))))
    }

    /// Appends bytes that are in the file's own encoding.
    pub(crate) fn append(&self, bytes: &[u8]) -> Result<Option<Written>> {
        if self.suits(bytes.len()) { self.add(bytes) } else { Ok(None) }
    }

    /// Makes `whole` the content of a file that is being written, if that only adds to it. An append
    /// that was made to a copy comes back in this form.
    pub(crate) fn grow_to(&self, whole: &[u8]) -> Result<Option<Written>> {
        let size = usize::try_from(self.size()).unwrap_or(usize::MAX);
        let Some((start, added @ [_, ..])) = whole.split_at_checked(size) else { return Ok(None) };
        if has_writers(&self.reader) != Some(true) {
            return Ok(None);
        }
        let mut old = vec![0; size];
        let read = self.reader.read_exact_at(&mut old, 0);
        if read.is_ok() && old == start { self.add(added) } else { Ok(None) }
    }

    fn size(&self) -> u64 {
        dir::entry(self.path, self.seen).size
    }

    fn suits(&self, added: usize) -> bool {
        let fits_page = self.size() % PAGE_BYTES + added as u64 <= PAGE_BYTES;
        fits_page || has_other_openers(&self.reader) == Some(true)
    }

    fn add(&self, bytes: &[u8]) -> Result<Option<Written>> {
        let Self { disk, locked, place, path, seen, .. } = *self;
        disk.settings.check_size(path, self.size() + bytes.len() as u64)?;
        let flags =
            OFlags::WRONLY | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(file) = dir::past_leases(|| openat(locked, &place.name, flags, Mode::empty()))
        else {
            return Ok(None);
        };
        let file = File::from(file);
        if !dir::is_same(&fstat(&file).at(path)?, seen) {
            return Ok(None);
        }
        append_whole(&file, bytes).at(path)?;
        // Only the owner may set a time. The new size makes the version new either way.
        let _ = file.set_modified(SystemTime::now());
        if disk.sync {
            file.sync_all().at(path)?;
        }
        let now = fstat(&file).at(path)?;
        Ok(Some(Written::new(dir::version(&now), dir::entry(path, &now).size)))
    }
}

/// Takes back the part that fitted on a full disk, unless another program has written after it.
fn append_whole(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let count = file.write(bytes)?;
    let start = file.stream_position()?.saturating_sub(count as u64);
    file.write_all(&bytes[count..]).inspect_err(|_| {
        let end = file.stream_position().ok();
        let is_all_ours = end.is_some_and(|end| end - start < bytes.len() as u64);
        if is_all_ours && file.metadata().ok().map(|it| it.len()) == end {
            let _ = file.set_len(start);
        }
    })
}

fn ends_of(file: &File, size: u64) -> Option<[[u8; Ends::BYTES]; 2]> {
    let mut first = [0; Ends::BYTES];
    let mut last = [0; Ends::BYTES];
    file.read_exact_at(&mut first, 0).ok()?;
    file.read_exact_at(&mut last, size - Ends::BYTES as u64).ok()?;
    Some([first, last])
}
