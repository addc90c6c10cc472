//! An ordered map of files that is cheap to copy.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::{Arc, OnceLock},
};

use agentfs_core::{Bytes, Entry, Error, ErrorKind, Precondition, Result, Version, VirtualPath};
use agentfs_kit::{Page, Probe, Put, Scan, Signature, Transfer};
use imbl::{OrdMap, ordmap::DiffItem};

/// How many files one page looks at, which bounds how long it holds the thread.
const FILES_PER_PAGE: usize = 8192;

#[derive(Debug)]
pub(crate) struct File {
    pub(crate) entry: Entry,
    /// The content, or nothing if that is in a blob.
    pub(crate) bytes: Bytes,
    /// The part of a checkpoint that has the bytes, for a file whose bytes are not kept in memory.
    pub(crate) blob: Option<VirtualPath>,
    /// It is not known until the bytes have been seen.
    pub(crate) signature: OnceLock<Option<Signature>>,
}

impl File {
    pub(crate) fn new(entry: Entry, bytes: Bytes) -> Arc<Self> {
        Arc::new(Self { entry, signature: Signature::of(&bytes).into(), bytes, blob: None })
    }

    pub(crate) fn in_blob(
        entry: Entry,
        blob: VirtualPath,
        signature: OnceLock<Option<Signature>>,
    ) -> Arc<Self> {
        Arc::new(Self { entry, bytes: Bytes::new(), blob: Some(blob), signature })
    }

    pub(crate) fn known_signature(&self) -> Option<&Signature> {
        self.signature.get()?.as_ref()
    }
}

/// Versions do not repeat, so equal entries mean equal bytes.
impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        self.entry == other.entry
    }
}

/// Files that were written, and with `None`, deleted.
pub(crate) type Changes = BTreeMap<VirtualPath, Option<Arc<File>>>;

#[derive(Debug, Clone, Default)]
pub(crate) struct FileMap {
    files: OrdMap<VirtualPath, Arc<File>>,
    /// The size of all the files together.
    bytes: u64,
}

impl FileMap {
    pub(crate) fn get(&self, path: &VirtualPath) -> Option<&Arc<File>> {
        self.files.get(path)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn between(&self, start: &str, end: &str) -> impl Iterator<Item = &File> {
        let range = (Bound::Included(start), Bound::Excluded(end));
        self.files.range::<_, str>(range).map(|(_, file)| &**file)
    }

    pub(crate) fn is_dir(&self, path: &VirtualPath) -> bool {
        let range = Scan::new(path.clone(), 1).range();
        self.between(&range.start, &range.end).next().is_some()
    }

    pub(crate) fn list(&self, scan: &Scan, probe: Option<&Probe>) -> Page {
        let range = scan.range();
        let mut page = Page::default();
        for (file, seen) in self.between(&range.start, &range.end).zip(1..) {
            let path = file.entry.path.as_str();
            let may_match = match (probe, file.known_signature()) {
                (Some(probe), Some(signature)) => probe.admits(signature.as_bytes()),
                _ => true,
            };
            if may_match && scan.containing.as_deref().is_none_or(|text| path.contains(text)) {
                page.entries.push(file.entry.clone());
            }
            if page.entries.len() >= scan.limit || seen == FILES_PER_PAGE {
                page.next = Some(path.to_owned());
                break;
            }
        }
        page
    }

    /// Steps from child to child, over whatever each subdirectory holds.
    pub(crate) fn children(&self, scan: &Scan) -> Page {
        let mut scan = scan.clone();
        let mut page = Page::default();
        while page.entries.len() < scan.limit {
            let range = scan.children_range();
            let Some(file) = self.between(&range.start, &range.end).next() else { break };
            page.push_child(&scan, file.entry.clone());
            scan.after = page.entries.last().map(Entry::listed_name);
        }
        page
    }

    /// Refuses to grow the tree past `max_bytes`.
    pub(crate) fn put(&mut self, put: &Put, max_bytes: u64) -> Result<Version> {
        let old = self.get(&put.path).map(|file| &file.entry);
        put.precondition.check(&put.path, old.and_then(|old| old.version.as_ref()))?;
        let growth = (put.bytes.len() as u64).saturating_sub(old.map_or(0, |old| old.size));
        if growth > 0 && self.bytes + growth > max_bytes {
            return Err(full(max_bytes, &put.path));
        }
        let entry = put.entry().created(old.and_then(|old| old.created).unwrap_or(put.time));
        let file = File {
            entry,
            bytes: put.bytes.clone(),
            blob: None,
            signature: put.signature.clone().into(),
        };
        self.insert(Arc::new(file))?;
        Ok(put.version.clone())
    }

    /// Gives `None` if a file's bytes are in a checkpoint, which keeps them under its old version.
    pub(crate) fn transfer(&mut self, transfer: &Transfer, max_bytes: u64) -> Result<Option<u64>> {
        let destination = &transfer.destination;
        if !transfer.overwrite && (self.get(destination).is_some() || self.is_dir(destination)) {
            return Err(Precondition::Absent.failure(destination));
        }
        let mut after = self.clone();
        let mut count = 0;
        for step in &transfer.files {
            let Some(file) = self.get(&step.from.path) else { continue };
            if file.blob.is_some() {
                return Ok(None);
            }
            let mut entry = file.entry.clone();
            entry.path = step.to.clone();
            entry.version = Some(step.version.clone());
            if transfer.is_move {
                after.remove(&step.from.path);
            } else {
                entry = entry.created(transfer.time).modified(transfer.time);
            }
            let bytes = file.bytes.clone();
            let signature = file.signature.clone();
            after.insert(Arc::new(File { entry, bytes, blob: None, signature }))?;
            count += 1;
        }
        if count == 0 {
            return Err(Error::not_found(&transfer.source.path));
        }
        if after.bytes > self.bytes.max(max_bytes) {
            return Err(full(max_bytes, destination));
        }
        *self = after;
        Ok(Some(count))
    }

    fn insert(&mut self, file: Arc<File>) -> Result<()> {
        let path = &file.entry.path;
        if path.is_root() || self.is_dir(path) {
            return Err(Error::is_a_directory(path));
        }
        if path.ancestors().any(|parent| self.files.contains_key(&parent)) {
            return Err(Error::parent_is_a_file(path));
        }
        self.bytes += file.entry.size;
        let old = self.files.insert(path.clone(), file);
        self.bytes -= old.map_or(0, |old| old.entry.size);
        Ok(())
    }

    /// Says whether there was such a file.
    pub(crate) fn remove(&mut self, path: &VirtualPath) -> bool {
        let Some(old) = self.files.remove(path) else { return false };
        self.bytes -= old.entry.size;
        true
    }

    pub(crate) fn delete(
        &mut self,
        path: &VirtualPath,
        precondition: &Precondition,
    ) -> Result<bool> {
        let Some(file) = self.get(path) else { return Ok(false) };
        precondition.check(path, file.entry.version.as_ref())?;
        Ok(self.remove(path))
    }

    pub(crate) fn delete_prefix(&mut self, dir: &VirtualPath) -> u64 {
        let range = Scan::new(dir.clone(), 1).range();
        let before = self.clone();
        let mut removed = 0;
        for file in before.between(&range.start, &range.end) {
            self.remove(&file.entry.path);
            removed += 1;
        }
        removed
    }

    /// What turns `older` into this tree. It costs what differs, not what the trees hold.
    pub(crate) fn changes_since(&self, older: &Self) -> Changes {
        let change = |item| match item {
            DiffItem::Add(path, file) | DiffItem::Update { new: (path, file), .. } => {
                (VirtualPath::clone(path), Some(Arc::clone(file)))
            }
            DiffItem::Remove(path, _) => (VirtualPath::clone(path), None),
        };
        older.files.diff(&self.files).map(change).collect()
    }

    /// This tree with `changes` made, unless a path would be both a file and a directory.
    pub(crate) fn with(&self, changes: &Changes) -> Result<Self> {
        let mut tree = self.clone();
        for (path, _) in changes.iter().filter(|(_, file)| file.is_none()) {
            tree.remove(path);
        }
        for file in changes.values().flatten() {
            tree.insert(file.clone())?;
        }
        Ok(tree)
    }
}

fn full(max_bytes: u64, path: &VirtualPath) -> Error {
    let message = format!(
        "would pass the {max_bytes} bytes that may be kept in memory. Delete something first"
    );
    Error::new(ErrorKind::NoSpace, message).at(path)
}
