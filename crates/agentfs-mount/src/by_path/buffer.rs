//! An open file that is held whole, and saved whole on the condition that nobody has changed it
//! (rule F3).

use std::{
    io::{self, Read, Seek, SeekFrom, Write},
    time::SystemTime,
};

use agentfs_core::{Bytes, Precondition, Upload, Version, VirtualPath};
use tempfile::SpooledTempFile;

use super::{failure::Answer, tree::Tree};
use crate::by_path::conflict::{self, Resolution};

/// A larger file goes to a temporary one with no name.
const MEMORY_BYTES: usize = 1 << 20;

pub(crate) struct Buffer {
    bytes: SpooledTempFile,
    pub(crate) size: u64,
    pub(crate) modified: SystemTime,
    /// The version that it was loaded or last saved at. A new file has none.
    pub(crate) base: Option<Version>,
    pub(crate) state: SaveState,
    /// The size of the base, for as long as every change since has been an append.
    appended_from: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum SaveState {
    Saved,
    /// It has been created or emptied, and not written to. A shell closes one copy of its handle at
    /// this point, and saving then would put an empty file in the place of a whole one.
    Emptied,
    Written,
    /// It could not be saved, and would be refused again until it changes.
    Refused,
}

impl Buffer {
    pub(crate) fn empty(base: Option<Version>) -> Self {
        let bytes = SpooledTempFile::new(MEMORY_BYTES);
        let modified = SystemTime::now();
        Self { bytes, size: 0, modified, base, state: SaveState::Emptied, appended_from: Some(0) }
    }

    pub(crate) fn load(tree: &Tree, path: &VirtualPath, modified: SystemTime) -> Answer<Self> {
        let file = tree.blocking.answer(tree.blocking.download(path))?;
        let mut buffer = Self::empty(file.entry.version);
        buffer.fill(&file.bytes)?;
        Ok(Self { modified, state: SaveState::Saved, ..buffer })
    }

    fn fill(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes = SpooledTempFile::new(MEMORY_BYTES);
        self.bytes.write_all(bytes)?;
        self.size = bytes.len() as u64;
        self.appended_from = Some(self.size);
        Ok(())
    }

    pub(crate) fn read(&mut self, offset: u64, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.bytes.seek(SeekFrom::Start(offset))?;
        (&mut self.bytes).take(size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// With no offset, it appends.
    pub(crate) fn write(&mut self, offset: Option<u64>, bytes: &[u8]) -> io::Result<()> {
        let start = offset.unwrap_or(self.size);
        self.bytes.seek(SeekFrom::Start(start))?;
        self.bytes.write_all(bytes)?;
        self.size = self.size.max(start + bytes.len() as u64);
        if offset.is_some() {
            self.appended_from = None;
        }
        self.modified = SystemTime::now();
        self.state = SaveState::Written;
        Ok(())
    }

    pub(crate) fn resize(&mut self, size: u64) -> io::Result<()> {
        self.bytes.set_len(size)?;
        self.size = size;
        self.appended_from = None;
        self.modified = SystemTime::now();
        self.state = if size == 0 { SaveState::Emptied } else { SaveState::Written };
        Ok(())
    }

    /// Uploads the whole file. Says whether the backend has kept it as a real file on a disk.
    pub(crate) fn save(&mut self, tree: &Tree, path: &VirtualPath) -> Answer<bool> {
        let bytes = Bytes::from(self.read(0, u64::MAX)?);
        let implied_mode = agentfs_changes::implied_mode(&bytes);
        let unchanged = Precondition::unchanged(self.base.clone());
        let file = Upload::new(path.clone(), bytes.clone()).precondition(unchanged);
        let saved = match tree.blocking.upload(file) {
            Err(error) if error.is_conflict() => {
                match conflict::resolve(&tree.blocking, path, bytes, self.appended_from) {
                    Ok(Resolution::Merged(bytes, version)) => {
                        self.fill(&bytes)?;
                        Ok(version)
                    }
                    Ok(Resolution::KeptBeside(told)) => {
                        self.state = SaveState::Saved;
                        return Err(tree.blocking.refuse(told));
                    }
                    Err(error) => Err(error),
                }
            }
            saved => saved,
        };
        if saved.as_ref().is_err_and(|error| !error.is_retryable()) {
            self.state = SaveState::Refused;
        }
        let version = tree.blocking.answer(saved)?;
        let attributes = tree.stored.saved(path, version.clone(), self.modified);
        // On a disk, setting them makes a new version.
        let is_real = tree.restore_attributes(path, attributes, implied_mode);
        self.base = if is_real { tree.stored.version(path)? } else { Some(version) };
        self.state = SaveState::Saved;
        self.appended_from = Some(self.size);
        Ok(is_real)
    }
}
