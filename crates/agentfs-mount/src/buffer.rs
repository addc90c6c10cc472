//! An open file that is held whole, and saved whole on the condition that nobody has changed it
//! (rule F3).

use std::{
    io::{self, Read, Seek, SeekFrom, Write},
    time::SystemTime,
};

use agentfs_core::{
    BackendExt, Bytes, Download, DownloadOptions, Error, ErrorKind, Precondition, Upload,
    UploadOptions, Version, VirtualPath,
};
use fuser::Errno;
use tempfile::SpooledTempFile;

use crate::{failure::Answer, tree::Tree};

/// A larger file goes to a temporary one with no name.
const MEMORY_BYTES: usize = 1 << 20;
/// How often an append starts again because another writer came between.
const ATTEMPTS: usize = 16;

pub(crate) struct Buffer {
    bytes: SpooledTempFile,
    pub(crate) size: u64,
    pub(crate) modified: SystemTime,
    /// The version that it was loaded or last saved at. A new file has none.
    pub(crate) base: Option<Version>,
    pub(crate) state: State,
    /// The size of the base, for as long as every change since has been an append.
    appended_from: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum State {
    Saved,
    /// It has been created or emptied, and not written to. A shell closes one copy of its handle at
    /// this point, and saving then would put an empty file in the place of a whole one.
    Emptied,
    Written,
}

impl Buffer {
    pub(crate) fn empty(base: Option<Version>) -> Self {
        let (bytes, modified) = (SpooledTempFile::new(MEMORY_BYTES), SystemTime::now());
        Self { bytes, size: 0, modified, base, state: State::Emptied, appended_from: Some(0) }
    }

    pub(crate) fn load(tree: &Tree, path: &VirtualPath, modified: SystemTime) -> Answer<Self> {
        let file = download(tree, path)?;
        let mut buffer = Self::empty(file.entry.version);
        buffer.fill(&file.bytes)?;
        Ok(Self { modified, state: State::Saved, ..buffer })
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
        self.appended_from = self.appended_from.filter(|_| offset.is_none());
        (self.modified, self.state) = (SystemTime::now(), State::Written);
        Ok(())
    }

    pub(crate) fn resize(&mut self, size: u64) -> io::Result<()> {
        self.bytes.set_len(size)?;
        (self.size, self.appended_from, self.modified) = (size, None, SystemTime::now());
        self.state = if size == 0 { State::Emptied } else { State::Written };
        Ok(())
    }

    pub(crate) fn save(&mut self, tree: &Tree, path: &VirtualPath) -> Answer<()> {
        for _ in 0..ATTEMPTS {
            let bytes = Bytes::from(self.read(0, u64::MAX)?);
            let unchanged = Precondition::unchanged(self.base.clone());
            let error = match upload(
                tree,
                Upload::new(path.clone(), bytes.clone()).precondition(unchanged),
            ) {
                Ok(version) => {
                    let attributes = tree.stored.saved(path, version.clone(), self.modified);
                    // On a disk, setting them makes a new version.
                    let is_real = tree.restore_attributes(path, attributes);
                    self.base = if is_real {
                        tree.stored.stat(path)?.and_then(|it| it.version)
                    } else {
                        Some(version)
                    };
                    (self.state, self.appended_from) = (State::Saved, Some(self.size));
                    return Ok(());
                }
                Err(error) => error,
            };
            if !matches!(error.kind(), ErrorKind::PreconditionFailed | ErrorKind::AlreadyExists) {
                return Err(tree.line.refuse(error));
            }
            if !self.catch_up(tree, path, &bytes)? {
                return Err(self.save_beside(tree, path, bytes));
            }
        }
        Err(Errno::EBUSY)
    }

    /// Puts what was appended on the end of the file as it is now. It says no to any other change.
    fn catch_up(&mut self, tree: &Tree, path: &VirtualPath, ours: &[u8]) -> Answer<bool> {
        let Some(added) = self.appended_from.and_then(|from| ours.get(from as usize..)) else {
            return Ok(false);
        };
        let (base, theirs) = match download(tree, path) {
            Err(Errno::ENOENT) => (None, Bytes::new()),
            file => file.map(|file| (file.entry.version, file.bytes))?,
        };
        self.fill(&theirs)?;
        self.base = base;
        self.write(None, added)?;
        Ok(true)
    }

    /// Keeps both the other writer's file and this one.
    fn save_beside(&mut self, tree: &Tree, path: &VirtualPath, bytes: Bytes) -> Errno {
        let beside =
            VirtualPath::parse(&format!("{path}.conflict-{:06x}", fastrand::u32(..1 << 24)));
        let saved = beside.and_then(|beside| {
            upload(tree, Upload::new(beside.clone(), bytes).precondition(Precondition::Absent))
                .map(|_| beside)
        });
        let what_became = match saved {
            Ok(beside) => {
                self.state = State::Saved;
                format!("What the program wrote is in {beside}")
            }
            Err(error) => {
                format!("What the program wrote could not be kept beside it: {}", error.message())
            }
        };
        let message =
            format!("was changed by another writer while a program had it open. {what_became}");
        tree.line.refuse(Error::new(ErrorKind::PreconditionFailed, message).at(path))
    }
}

fn download(tree: &Tree, path: &VirtualPath) -> Answer<Download> {
    let options = DownloadOptions::new().context(tree.line.context());
    tree.line.wait(tree.line.backend.download_one(path, options))
}

fn upload(tree: &Tree, file: Upload) -> Result<Version, Error> {
    let options = UploadOptions::new().context(tree.line.context());
    Ok(tree.line.block_on(tree.line.backend.upload_one(file, options))?.version)
}
