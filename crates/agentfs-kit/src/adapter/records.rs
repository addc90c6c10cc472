//! The small files in which a store keeps modes, links and empty directories (rule P7).
//!
//! A directory's records are in a hidden directory inside it, so they go wherever it goes. A
//! namespace that has only plain files has none. docs/formats.md describes them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use agentfs_core::{
    Bytes, Download, Error, ErrorKind, Filter, PathFilter, Precondition, Result, Upload,
    VirtualPath,
};

use super::StorageBackend;
use crate::Get;

/// The name of the hidden directories in which a store keeps modes, links and empty directories.
/// In each, it is also the name of the record of the directory above.
pub const RECORDS: &str = ".agentfs-entry";
/// A link is a file with this before its target, so it holds its name as any file does.
const LINK_START: &str = "!<agentfs link>";
const MAX_BYTES: u64 = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Record {
    Mode(u32),
    /// It counts only while the file has a link's content.
    Link,
}

impl Record {
    fn encode(self) -> String {
        match self {
            Self::Mode(mode) => format!("1 mode {:o}\n", mode & 0o1777),
            Self::Link => "1 link\n".to_owned(),
        }
    }

    fn decode(file: &Download) -> Result<Self> {
        let record = match str::from_utf8(&file.bytes).unwrap_or_default().trim_end() {
            "1 link" => Some(Self::Link),
            text => text
                .strip_prefix("1 mode ")
                .and_then(|it| u32::from_str_radix(it, 8).ok())
                .map(Self::Mode),
        };
        let message = "has a record that this release cannot read. Upgrade agentfs";
        record.ok_or_else(|| {
            Error::new(ErrorKind::Incompatible, message).at(&owner(&file.entry.path).0)
        })
    }
}

pub(super) fn is_record(path: &VirtualPath) -> bool {
    path.as_str().contains(RECORDS) && path.segments().any(|name| name == RECORDS)
}

/// Where the record of a file, a link or a directory is. A path that is too long has none.
pub(super) fn record_of(path: &VirtualPath, is_dir: bool) -> Result<VirtualPath> {
    let (dir, name) = match path.parent() {
        Some(dir) if !is_dir => (dir, path.name()),
        _ => (path.clone(), RECORDS),
    };
    dir.join(&format!("{RECORDS}/{name}")).map_err(|error| {
        let message = "has too long a path for a store to keep more than its bytes";
        Error::new(ErrorKind::InvalidPath, message).at(path).with_source(error)
    })
}

/// The path that a record is about, and whether that is a directory.
pub(super) fn owner(record: &VirtualPath) -> (VirtualPath, bool) {
    let names = Vec::from_iter(record.segments().filter(|name| *name != RECORDS));
    let path = VirtualPath::root().join(&names.join("/")).unwrap_or_else(|_| record.clone());
    (path, record.name() == RECORDS)
}

/// Holds each record to the filter of what it is about.
#[derive(Debug)]
pub(super) struct ByOwner(pub(super) Filter);

impl PathFilter for ByOwner {
    fn admits(&self, path: &VirtualPath) -> bool {
        match is_record(path).then(|| owner(path)) {
            Some((dir, true)) => self.0.enters(&dir),
            Some((file, false)) => self.0.admits(&file),
            None => self.0.admits(path),
        }
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        dir.name() == RECORDS || self.0.enters(dir)
    }

    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.0.admits_all_under(dir)
    }
}

pub(super) fn link_content(target: &Path) -> Bytes {
    format!("{LINK_START}{}", VirtualPath::escape_os(target)).into()
}

/// Where a file with this content leads, if its record says that it is a link.
pub(super) fn link_target(content: &[u8]) -> Option<PathBuf> {
    let target = str::from_utf8(content.strip_prefix(LINK_START.as_bytes())?).ok()?;
    Some(VirtualPath::unescape_os(target).into_owned().into())
}

impl StorageBackend {
    /// The same store, with its records shown as the files that they are.
    pub(super) fn raw(&self) -> Self {
        Self { keeps_records: false, ..self.clone() }
    }

    pub(super) fn hides(&self, path: &VirtualPath) -> bool {
        self.keeps_records && is_record(path)
    }

    /// Whether the namespace has ever had a record, so that the store's own counts may be too high.
    pub(super) async fn may_have_records(&self) -> Result<bool> {
        let mark = record_of(&VirtualPath::root(), true)?;
        Ok(self.keeps_records && self.head(&mark).await?.is_some())
    }

    /// The content of those of some small files that are there.
    pub(super) async fn fetch_small(&self, paths: Vec<VirtualPath>) -> Result<Vec<Download>> {
        let gets = Vec::from_iter(paths.into_iter().map(|path| Get::new(path, MAX_BYTES)));
        let mut files = Vec::new();
        for batch in gets.chunks(self.batch_files()) {
            for file in self.ask(&batch[0].path, || self.storage.get_many(batch)).await? {
                files.extend(file?);
            }
        }
        Ok(files)
    }

    /// Those of some records that are there, each by what it is about.
    pub(super) async fn fetch_records(
        &self,
        paths: Vec<VirtualPath>,
    ) -> Result<HashMap<(VirtualPath, bool), Record>> {
        let files = self.fetch_small(paths).await?;
        files.iter().map(|file| Ok((owner(&file.entry.path), Record::decode(file)?))).collect()
    }

    /// The record of the file at `path`.
    pub(super) async fn record(&self, path: &VirtualPath) -> Result<Option<Record>> {
        let at = Vec::from_iter(record_of(path, false).ok().filter(|_| self.keeps_records));
        Ok(self.fetch_records(at).await?.into_values().next())
    }

    pub(super) async fn set_record(
        &self,
        path: &VirtualPath,
        is_dir: bool,
        record: Option<Record>,
    ) -> Result<()> {
        let at = record_of(path, is_dir)?;
        let Some(record) = record else {
            return self
                .send(path, || self.storage.delete(&at, &Precondition::Any))
                .await
                .map(drop);
        };
        // The root's own record marks the namespace, and so comes first.
        if !self.may_have_records().await? {
            let mark = record_of(&VirtualPath::root(), true)?;
            self.store(Upload::new(mark, Record::Mode(0o755).encode())).await?;
        }
        self.store(Upload::new(at, record.encode())).await.map(drop).map_err(|it| it.at(path))
    }

    /// Deletes the record of a file that has gone. That change stands, whether or not this fails.
    pub(super) async fn drop_record(&self, path: &VirtualPath) {
        if let Err(error) = self.set_record(path, false, None).await {
            crate::log_failure(&error);
        }
    }

    /// Fails if `file` is a link, whose content is not for the tools to read or to change.
    pub(super) async fn check_not_link(&self, file: &Download) -> Result<()> {
        let path = &file.entry.path;
        match link_target(&file.bytes) {
            Some(target) if self.record(path).await? == Some(Record::Link) => {
                let message = format!(
                    "is a link to {}, which only commands follow in a store. Use the path that it \
                     leads to",
                    target.display()
                );
                Err(Error::new(ErrorKind::Unsupported, message).at(path))
            }
            _ => Ok(()),
        }
    }
}
