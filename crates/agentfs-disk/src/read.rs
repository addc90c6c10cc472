use std::{fs::File, io::Read};

use agentfs_core::{Download, Entry, Error, Filter, ReadOptions, ReadResult, Result, VirtualPath};
use agentfs_kit::{Cancel, Traffic};
use rustix::fs::{FileType, fstat};

use crate::{
    Disk, dir,
    disk::WHOLE_FILE_BYTES,
    errors::{At, not_regular},
    place::Place,
};

impl Disk {
    /// Gives `None` for a file that needs room in the budget.
    pub(crate) fn read_small_file(
        &self,
        path: &VirtualPath,
        options: &ReadOptions,
    ) -> Result<Option<ReadResult>> {
        let (file, entry) = open(&self.locate_file(path, &options.context.filter)?, path)?;
        if entry.size > Traffic::FREE_BYTES {
            return Ok(None);
        }
        self.read_open(file, entry, options, &Cancel::default()).map(Some)
    }

    pub(crate) fn read_file(
        &self,
        path: &VirtualPath,
        options: &ReadOptions,
        cancel: &Cancel,
    ) -> Result<ReadResult> {
        let (file, entry) = open(&self.locate_file(path, &options.context.filter)?, path)?;
        self.read_open(file, entry, options, cancel)
    }

    fn read_open(
        &self,
        file: File,
        entry: Entry,
        options: &ReadOptions,
        cancel: &Cancel,
    ) -> Result<ReadResult> {
        if entry.size > self.settings.max_file_bytes.min(WHOLE_FILE_BYTES as u64) {
            let file = cancel.reader(file.take(entry.size));
            return agentfs_kit::read_stream(entry, file, options, &self.settings);
        }
        let bytes = self.read_whole(file, &entry)?;
        agentfs_kit::read(entry, bytes.into(), options, &self.settings)
    }

    pub(crate) fn download_file(&self, path: &VirtualPath, filter: &Filter) -> Result<Download> {
        let (file, entry) = open(&self.locate_file(path, filter)?, path)?;
        let bytes = self.read_whole(file, &entry)?;
        Ok(Download::new(entry, bytes.into()))
    }

    pub(crate) fn read_whole(&self, file: File, entry: &Entry) -> Result<Vec<u8>> {
        self.settings.check_size(&entry.path, entry.size)?;
        let mut bytes = Vec::with_capacity(usize::try_from(entry.size).unwrap_or_default());
        // What has been appended since is not of this version. The kernel's own files claim to be
        // empty, whatever they hold.
        let most = match entry.size {
            0 => self.settings.max_file_bytes.saturating_add(1),
            size => size,
        };
        file.take(most).read_to_end(&mut bytes).at(&entry.path)?;
        self.settings.check_size(&entry.path, bytes.len() as u64)?;
        Ok(bytes)
    }
}

/// Opens a file, and describes the very file that was opened.
pub(crate) fn open(place: &Place, path: &VirtualPath) -> Result<(File, Entry)> {
    if place.stat.is_none() {
        return Err(Error::not_found(path));
    }
    let file = dir::open_file(place.dir(), &place.name).at(path)?;
    let stat = fstat(&file).at(path)?;
    if dir::kind(&stat) != FileType::RegularFile {
        return Err(not_regular(path));
    }
    Ok((file, dir::entry(path, &stat)))
}
