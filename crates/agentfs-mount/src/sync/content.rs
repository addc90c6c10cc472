//! Carrying the bytes of files, in batches. Some real files go by way of `handles` instead.

use std::collections::BTreeMap;

use agentfs_core::{
    Action, Bytes, DownloadOptions, NodeChange, Opening, Outcome, Precondition, Result, Upload,
    UploadOptions, VirtualPath, Written,
};

use super::{
    carry::{Carrier, Change, change_mode},
    extras::mode_in_copy,
    handles::{not_copied, replace_start},
    pairs::{Fingerprint, Side},
    survey::Item,
};
use crate::conflict::{self, Resolution};

const BATCH_FILES: usize = 256;
/// A real file that is larger than a batch is never held in memory.
pub(super) const BATCH_BYTES: u64 = 16 << 20;
const WRITABLE: u32 = 0o200;

/// A file that has been read from the source.
struct Fetched<'p> {
    path: &'p VirtualPath,
    item: Item,
    bytes: Bytes,
    content: Fingerprint,
    /// The mode that it is to have in the target, if the source has modes.
    mode: Option<u32>,
}

impl Carrier<'_> {
    pub(super) fn write_files(&mut self, files: &[Change<'_>]) {
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        for &(path, item) in files {
            match self.stream(path, item) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => {
                    self.fail(path, Some(item.clone()), error);
                    continue;
                }
            }
            if batch.len() == BATCH_FILES || batch_bytes + item.size > BATCH_BYTES {
                self.write_batch(&std::mem::take(&mut batch));
                batch_bytes = 0;
            }
            batch.push((path, item));
            batch_bytes += item.size;
        }
        self.write_batch(&batch);
    }

    fn write_batch(&mut self, batch: &[Change<'_>]) {
        let mut uploads = Vec::new();
        let mut sent = Vec::new();
        for file in self.fetch(batch) {
            match self.write_unless_uploaded(&file) {
                Ok(Some(upload)) => {
                    uploads.push(upload);
                    sent.push(file);
                }
                done => self.conclude(file, done.map(drop)),
            }
        }
        if uploads.is_empty() {
            return;
        }
        let options = UploadOptions::new().context(self.target.context());
        let answers = self.target.block_on(self.target.backend.upload(uploads, options));
        for (file, written) in sent.into_iter().zip(answers) {
            let done = written.and_then(|written| self.note_upload(&file, written));
            self.conclude(file, done);
        }
    }

    fn fetch<'p>(&mut self, batch: &[Change<'p>]) -> Vec<Fetched<'p>> {
        if batch.is_empty() {
            return Vec::new();
        }
        let paths: Vec<_> = batch.iter().map(|(path, _)| (*path).clone()).collect();
        let options = DownloadOptions::new().context(self.source.context());
        let answers = self.source.block_on(self.source.backend.download(&paths, options));
        let modes_in_copy = self.modes_in_copy(&paths);
        let mut fetched = Vec::new();
        for (&(path, item), answer) in batch.iter().zip(answers) {
            match (answer, &modes_in_copy) {
                (Ok(file), Ok(modes_in_copy)) => {
                    // It may have changed since the survey.
                    let item = match Item::of_entry(&file.entry) {
                        Some(newer) if item.mode.is_none() => newer,
                        _ => item.clone(),
                    };
                    let content = Fingerprint::of(&file.bytes);
                    let mode = item.mode.or(modes_in_copy.get(path).copied());
                    fetched.push(Fetched { path, item, bytes: file.bytes, content, mode });
                }
                (Err(error), _) => self.fail(path, Some(item.clone()), error),
                (_, Err(error)) => self.fail(path, Some(item.clone()), error.clone()),
            }
        }
        fetched
    }

    /// The modes that commands on another machine have given these files, if the tree can keep them.
    fn modes_in_copy(&self, files: &[VirtualPath]) -> Result<BTreeMap<VirtualPath, u32>> {
        let mut modes = BTreeMap::new();
        let Some(extras) = self.extras else { return Ok(modes) };
        if self.from == Side::Tree
            || !files.iter().any(|file| self.target.capabilities.has_real_files_at(file))
        {
            return Ok(modes);
        }
        for (path, mode) in self.source.block_on(extras.modes(files))? {
            let old = self.in_target(&path).and_then(|old| old.mode);
            if old.map(mode_in_copy) != Some(mode) {
                modes.insert(path, mode);
            }
        }
        Ok(modes)
    }

    /// Notes the mode that a file should have in a copy that has no real files.
    fn want_mode(&mut self, path: &VirtualPath, mode: Option<u32>) {
        if let Some(mode) = mode
            && self.from == Side::Tree
        {
            self.file_modes.entry(mode_in_copy(mode)).or_default().push(path.clone());
        }
    }

    /// Deals with a file that needs no upload. For any other it gives the upload.
    fn write_unless_uploaded(&mut self, file: &Fetched<'_>) -> Result<Option<Upload>> {
        if self.pairs.content(file.path) == Some(file.content) {
            self.touch(file)?;
            return Ok(None);
        }
        let mut unchanged = self.unchanged(file.path)?;
        let old = if unchanged == Precondition::Absent {
            None
        } else {
            self.in_target(file.path).cloned()
        };
        // A disk will not write over a read-only file, where a program just replaces it.
        if let Some(mode) = old.as_ref().and_then(|old| old.mode)
            && mode & WRITABLE == 0
        {
            self.act(file.path, change_mode(mode | WRITABLE))?;
            unchanged = Precondition::unchanged(self.target.version(file.path)?);
        }
        if self.from == Side::Tree
            && old.is_some_and(|old| old.inode().is_some())
            && self.overwrite(file)?
        {
            return Ok(None);
        }
        Ok(Some(Upload::new(file.path.clone(), file.bytes.clone()).precondition(unchanged)))
    }

    /// Writes a file of the copy where it lies, since a job may have it open as its log. Says
    /// whether it could: a running program cannot be written to, and a hard link must not be.
    fn overwrite(&mut self, file: &Fetched<'_>) -> Result<bool> {
        let write = Action::Open(Opening::default().read(true).write(true));
        let Ok(Some(Outcome::Opened(old, now))) = self.target.perform(file.path, write) else {
            return Ok(false);
        };
        if now.links != 1 {
            return Ok(false);
        }
        let old_size = self.in_target(file.path).map_or(now.size, |old| old.size);
        replace_start(&old, old_size, &file.bytes).map_err(|error| not_copied(file.path, error))?;
        let in_copy = self.act(file.path, Action::Change(self.attributes(file)))?;
        // If a job has added to it already, it must still show as changed.
        let is_ours = |now: &Item| now.size == file.bytes.len() as u64;
        let in_copy = in_copy.filter(is_ours).or_else(|| self.in_target(file.path).cloned());
        self.agree(file.path, &file.item, in_copy, Some(file.content));
        Ok(true)
    }

    /// The mode and the time that the target's file should have.
    fn attributes(&self, file: &Fetched<'_>) -> NodeChange {
        let script_mode =
            (self.from == Side::Tree && file.bytes.starts_with(b"#!")).then_some(0o755);
        let mut change = NodeChange::default();
        change.mode =
            file.mode.or(script_mode).or(self.in_target(file.path).and_then(|old| old.mode));
        // Another machine's clock is no guide for the tree.
        if self.from == Side::Tree || file.item.mode.is_some() {
            change.modified = file.item.modified;
        }
        change
    }

    /// Carries a change of attributes alone. It gives way to another writer's content.
    fn touch(&mut self, file: &Fetched<'_>) -> Result<()> {
        let Fetched { path, item, .. } = file;
        let old = self.in_target(file.path).cloned();
        let differs = |old: &Item| {
            old.mode.is_some() && (old.mode, old.modified) != (file.mode, item.modified)
        };
        if old.as_ref().is_some_and(|old| old.mode.is_none()) {
            self.want_mode(path, file.mode);
        }
        let mut in_target = old.clone();
        if file.mode.is_some() && old.as_ref().is_some_and(differs) && self.unchanged(path).is_ok()
        {
            match self.act(path, Action::Change(self.attributes(file))) {
                // Git often rewrites its settings as they were. Only their time is not kept.
                Err(_) if old.is_some_and(|old| old.mode == file.mode) => {}
                changed => in_target = changed?,
            }
        }
        self.agree(path, item, in_target, Some(file.content));
        Ok(())
    }

    /// A real file gets its attributes, and is then known by how it looks, unless another writer
    /// has come since. One that is known by its version shows as changed in the next survey.
    fn note_upload(&mut self, file: &Fetched<'_>, written: Written) -> Result<()> {
        let path = file.path;
        let change = self.attributes(file);
        let is_real = self.act(path, Action::Describe)?.is_some();
        let mut in_target = None;
        if is_real && self.target.version(path)?.as_ref() == Some(&written.version) {
            in_target =
                self.act(path, Action::Change(change))?.filter(|now| now.size == written.size);
        } else if !is_real {
            self.want_mode(path, change.mode);
            if self.from == Side::Copy {
                self.occupy(path);
            }
        }
        let in_target = in_target.unwrap_or_else(|| Item::stored(written.size, written.version));
        self.agree(path, &file.item, Some(in_target), Some(file.content));
        Ok(())
    }

    /// What the target has at `path` now. It is `None` if there is nothing, or it cannot be asked.
    pub(super) fn look_at_target(&self, path: &VirtualPath) -> Option<Item> {
        let real = self.act(path, Action::Describe).ok()?;
        real.or_else(|| Item::of_entry(&self.target.stat(path).ok()??))
    }

    /// Deals with the outcome of writing one file. A conflict in the tree is resolved, and any
    /// other failure is told.
    fn conclude(&mut self, file: Fetched<'_>, done: Result<()>) {
        let done = match done {
            Err(error) if error.is_conflict() && self.from == Side::Copy => self.resolve(&file),
            done => done,
        };
        if let Err(error) = done {
            self.fail(file.path, Some(file.item), error);
        }
    }

    /// Keeps both the program's bytes and the other writer's. The copy then gets what came of it.
    fn resolve(&mut self, file: &Fetched<'_>) -> Result<()> {
        let Fetched { path, item, bytes, content, .. } = file;
        // Replacing one name of a file gives it a new version under its others.
        if self.in_target(path).is_some_and(|old| old.inode().is_some() && !old.has_one_name())
            && let Ok(unchanged) = self.unchanged(path)
        {
            let again = Upload::new((*path).clone(), bytes.clone()).precondition(unchanged);
            if let Ok(version) = self.target.upload(again) {
                return self.note_upload(file, Written::new(version, bytes.len() as u64));
            }
        }
        // The other writer may be an earlier try of ours, whose reply was lost.
        if !self.target.download(path).is_ok_and(|theirs| theirs.bytes == bytes) {
            let old = self.pairs.content(path).filter(|old| old.starts(bytes));
            let appended_from = old.map(|old| old.size as u64);
            let resolution = conflict::resolve(
                self.target,
                path,
                bytes.clone(),
                appended_from,
                self.why_conflict(path),
            )?;
            if let Resolution::KeptBeside(told) = resolution {
                self.target.keep_refusal(told);
                self.pairs.take_back(path, Some(item.clone()));
                return Ok(());
            }
        }
        self.pairs.merge(path, item.clone(), *content);
        Ok(())
    }
}
