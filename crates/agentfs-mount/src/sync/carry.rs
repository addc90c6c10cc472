//! Making one side's changes on the other. The bytes of files go by way of `content`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use agentfs_core::{
    Action, DeleteOptions, Error, ErrorKind, NodeChange, NodeKind, Outcome, Precondition, Result,
    VirtualPath,
};
use agentfs_kit::with_note;

use super::{
    extras::ModesAndLinks,
    pairs::{Fingerprint, Pairs, Side},
    survey::{Item, Stamp, Survey},
};
use crate::{
    blocking::{BlockingBackend, system_cause, unless_missing},
    conflict,
};

/// What a directory must allow its owner, for it to be filled or emptied.
pub(super) const OWNER: u32 = 0o700;

/// Something that is new or has changed.
pub(super) type Change<'s> = (&'s VirtualPath, &'s Item);

/// Makes the changes of one side on the other, for one directory, and records them in the pairs.
pub(super) struct Carrier<'a> {
    pub(super) from: Side,
    pub(super) source: &'a BlockingBackend,
    pub(super) target: &'a BlockingBackend,
    pub(super) pairs: &'a mut Pairs,
    pub(super) extras: Option<&'a dyn ModesAndLinks>,
    /// The files of the copy that are to get each mode by way of `extras`.
    pub(super) file_modes: BTreeMap<u32, Vec<VirtualPath>>,
    failures: Vec<(VirtualPath, ErrorKind)>,
    /// The modes that directories get at the end. Until then they are open to their owner.
    dir_modes: BTreeMap<VirtualPath, u32>,
}

impl<'a> Carrier<'a> {
    pub(super) fn new(
        tree: &'a BlockingBackend,
        copy: &'a BlockingBackend,
        extras: Option<&'a dyn ModesAndLinks>,
        from: Side,
        pairs: &'a mut Pairs,
    ) -> Self {
        let (source, target) = if from == Side::Tree { (tree, copy) } else { (copy, tree) };
        Self {
            from,
            source,
            target,
            pairs,
            extras,
            file_modes: BTreeMap::new(),
            failures: Vec::new(),
            dir_modes: BTreeMap::new(),
        }
    }

    /// What the source had at `path` when the two sides last agreed, which may not be what it has
    /// now.
    pub(super) fn in_source(&self, path: &VirtualPath) -> Option<&Item> {
        self.pairs.item(self.from, path)
    }

    /// The same for the target.
    pub(super) fn in_target(&self, path: &VirtualPath) -> Option<&Item> {
        self.pairs.item(self.from.other(), path)
    }

    /// Whether the copy must be given the tree's state of `path`, even if that has not changed.
    fn must_restore(&self, path: &VirtualPath) -> bool {
        self.from == Side::Tree && self.pairs.is_behind(path)
    }

    pub(super) fn agree(
        &mut self,
        path: &VirtualPath,
        item: &Item,
        in_target: Option<Item>,
        content: Option<Fingerprint>,
    ) {
        self.pairs.agree(path, (self.from, item.clone()), in_target, content);
    }

    /// Tells of a failure. A transient one leaves the pair as it was, so the change is tried again.
    pub(super) fn fail(&mut self, path: &VirtualPath, in_source: Option<Item>, error: Error) {
        let kind = error.kind();
        // It has gone since the survey, and the next survey will find that.
        if kind == ErrorKind::NotFound && matches!(self.source.stat(path), Ok(None)) {
            return;
        }
        let is_transient = is_transient(kind);
        match self.from {
            // A job in the background has changed the copy, and that is sent back first.
            Side::Tree if error.is_conflict() => return,
            Side::Tree => {
                self.source.keep_refusal(with_note(error, "Commands may not see it as it is"));
                if !is_transient {
                    self.pairs.pass_over(path, in_source);
                }
            }
            Side::Copy if is_transient => {
                self.target.keep_refusal(with_note(error, "The next command tries it again"))
            }
            Side::Copy => {
                self.target.keep_refusal(with_note(error, "The change was not kept"));
                self.pairs.take_back(path, in_source);
            }
        }
        self.failures.push((path.clone(), kind));
    }

    pub(super) fn changes<'s>(&self, survey: &'s Survey) -> Vec<Change<'s>> {
        let is_known = |(path, item): &Change<'_>| {
            self.in_source(path).is_some_and(|old| old.is_same(item)) && !self.must_restore(path)
        };
        survey.items.iter().filter(|change| !is_known(change)).collect()
    }

    /// Makes these changes in the target. Gives the paths that failed, each with its kind of error.
    pub(super) fn write(&mut self, changes: &[Change<'_>]) -> Vec<(VirtualPath, ErrorKind)> {
        let mut files = Vec::new();
        for &(path, item) in changes {
            self.open_parent(path);
            let made = self.make_room(path, item).and_then(|()| match item.kind {
                NodeKind::Dir => self.make_dir(path, item),
                NodeKind::Link => self.make_link(path, item),
                _ => {
                    files.push((path, item));
                    Ok(())
                }
            });
            if let Err(error) = made {
                self.fail(path, Some(item.clone()), error);
            }
        }
        self.write_files(&files);
        std::mem::take(&mut self.failures)
    }

    /// A link, or a thing of another kind, cannot be written over.
    fn make_room(&mut self, path: &VirtualPath, new: &Item) -> Result<()> {
        if self.in_target(path).is_none_or(|old| old.kind == new.kind && old.kind != NodeKind::Link)
        {
            return Ok(());
        }
        for old in self.pairs.beneath(path).iter().rev() {
            self.remove(old)?;
        }
        self.remove(path)
    }

    fn make_dir(&mut self, path: &VirtualPath, item: &Item) -> Result<()> {
        let made = match self.in_target(path) {
            Some(old) => Some(old.clone()),
            None => match self.act(path, Action::MakeDir(item.mode.unwrap_or(0o755) | OWNER)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    self.act(path, Action::Describe)?
                }
                made => made?,
            },
        };
        self.agree(path, item, made, None);
        if let Some(mode) = item.mode {
            self.dir_modes.insert(path.clone(), mode);
        }
        Ok(())
    }

    /// Lets the owner write in the target's directory that holds `path`, until `finish`. A program
    /// may have made that directory writable, worked in it, and made it read-only again.
    pub(super) fn open_parent(&mut self, path: &VirtualPath) {
        let Some(dir) = path.parent() else { return };
        if let Some(mode) = self.dir_mode(&dir).filter(|mode| mode & OWNER != OWNER) {
            self.dir_modes.entry(dir.clone()).or_insert(mode);
            // If this fails, so does the change, and that is told.
            let _ = self.set_dir_mode(&dir, mode | OWNER);
        }
    }

    fn dir_mode(&self, dir: &VirtualPath) -> Option<u32> {
        self.in_target(dir).filter(|it| it.kind == NodeKind::Dir)?.mode
    }

    /// Notes that a store has a file, and so the directories above it. They then go from the copy if
    /// another writer deletes them.
    pub(super) fn occupy(&mut self, file: &VirtualPath) {
        for dir in file.ancestors() {
            if self.in_source(&dir).is_some() && self.in_target(&dir).is_none() {
                self.pairs.see(Side::Tree, &dir, Some(Item::dir(None)));
            }
        }
    }

    fn set_dir_mode(&mut self, dir: &VirtualPath, mode: u32) -> Result<()> {
        if self.dir_mode(dir).is_some_and(|now| now != mode) {
            let changed = self.act(dir, change_mode(mode))?;
            self.pairs.see(self.from.other(), dir, changed);
        }
        Ok(())
    }

    /// Gives directories their final modes. The deepest go first, while those above can be entered.
    pub(super) fn finish(&mut self) {
        for (dir, mode) in std::mem::take(&mut self.dir_modes).into_iter().rev() {
            if let Err(error) = self.set_dir_mode(&dir, mode) {
                self.fail(&dir, self.in_source(&dir).cloned(), error);
            }
        }
    }

    pub(super) fn set_file_modes(self) -> Result<()> {
        let Some(extras) = self.extras else { return Ok(()) };
        let mut outcome = Ok(());
        for (mode, files) in &self.file_modes {
            if let Err(error) = self.target.block_on(extras.set_mode(files, *mode)) {
                // They are carried again, or the copy's wrong mode would come back with an edit.
                for file in files {
                    let in_copy = self.pairs.item(Side::Copy, file).cloned();
                    self.pairs.take_back(file, in_copy);
                }
                outcome = Err(error);
            }
        }
        outcome
    }

    fn make_link(&mut self, path: &VirtualPath, item: &Item) -> Result<()> {
        let leads_to = match &item.stamp {
            Stamp::Link(leads_to) => Some(leads_to.clone()),
            _ => match self.source.perform(path, Action::ReadLink)? {
                Some(Outcome::Target(leads_to)) => Some(leads_to),
                _ => None,
            },
        };
        let made = match (leads_to, self.extras) {
            (Some(leads_to), Some(extras)) if self.from == Side::Tree => {
                self.target.block_on(extras.set_link(path, Some(leads_to.clone())))?;
                Some(Item::link(leads_to))
            }
            (Some(leads_to), _) => self.act(path, Action::MakeLink(leads_to))?,
            (None, _) => None,
        };
        self.agree(path, item, made, None);
        Ok(())
    }

    /// Gives what is then at the path in the target, if that has real files.
    pub(super) fn act(&self, path: &VirtualPath, action: Action) -> Result<Option<Item>> {
        Ok(match self.target.perform(path, action)? {
            Some(Outcome::Node(node)) => Some(Item::real(&node)),
            _ => None,
        })
    }

    pub(super) fn rename(
        &self,
        from: &VirtualPath,
        to: &VirtualPath,
        may_replace: bool,
    ) -> Result<()> {
        self.target.rename(from, to, may_replace, false)
    }

    /// The condition that holds for as long as the target's file is as it was last agreed. A real
    /// one's version is not in a listing, so it is asked for, and then the file is looked at again.
    pub(super) fn unchanged(&self, path: &VirtualPath) -> Result<Precondition> {
        let Some(agreed) = self.in_target(path) else { return Ok(Precondition::Absent) };
        // A program must not replace what it has never seen, as `>>` on a missing file would.
        if self.from == Side::Copy && self.pairs.is_passed_over(path) {
            return Err(Error::new(ErrorKind::PreconditionFailed, conflict::UNSEEN).at(path));
        }
        if let Stamp::Stored(version) = &agreed.stamp {
            return Ok(Precondition::Matches(version.clone()));
        }
        let version = if agreed.kind == NodeKind::File { self.target.version(path)? } else { None };
        match unless_missing(self.act(path, Action::Describe))?.flatten() {
            Some(now) if !now.is_same(agreed) => Err(Precondition::Any.failure(path)),
            _ => Ok(Precondition::unchanged(version)),
        }
    }

    /// Why the tree has not taken a write that was conditional on [`unchanged`](Self::unchanged).
    pub(super) fn why_conflict(&self, path: &VirtualPath) -> &'static str {
        let was_seen = self.in_target(path).is_some() && !self.pairs.is_passed_over(path);
        if was_seen { conflict::CHANGED } else { conflict::UNSEEN }
    }

    /// What the source had and now lacks, with each directory after what it held.
    pub(super) fn gone(&self, survey: &Survey) -> Vec<VirtualPath> {
        let had = |path: &&VirtualPath| self.in_source(path).is_some() || self.must_restore(path);
        self.pairs.paths().rev().filter(had).filter(|path| survey.lacks(path)).cloned().collect()
    }

    pub(super) fn delete(&mut self, survey: &Survey) {
        let mut emptied = BTreeSet::new();
        for path in self.gone(survey) {
            // A store's directory goes with its last file. If a program deleted that and left the
            // directory, it expects to find it again.
            let was_stored_dir =
                self.in_source(&path).is_some_and(|it| it.stamp == Stamp::Dir && it.mode.is_none());
            if was_stored_dir && !emptied.contains(&path) {
                self.pairs.see(self.from, &path, None);
                continue;
            }
            if let Some(parent) = path.parent() {
                emptied.insert(parent);
            }
            if let Err(error) = self.remove(&path) {
                self.fail(&path, None, error);
            }
        }
    }

    fn remove(&mut self, path: &VirtualPath) -> Result<()> {
        self.open_parent(path);
        let removed = match self.in_target(path).map(|item| item.kind) {
            None => Ok(()),
            Some(NodeKind::Dir) => match self.target.perform(path, Action::RemoveDir) {
                // It holds what this side cannot see, so it stays, and is carried back.
                Err(error) if is_system(&error, io::ErrorKind::DirectoryNotEmpty) => Ok(()),
                removed => removed.map(drop),
            },
            Some(_) => self.remove_file(path),
        };
        unless_missing(removed)?;
        self.pairs.forget(path);
        Ok(())
    }

    fn remove_file(&self, path: &VirtualPath) -> Result<()> {
        if let Some(extras) = self.extras
            && self.in_target(path).is_some_and(|old| matches!(old.stamp, Stamp::Link(_)))
        {
            return self.target.block_on(extras.set_link(path, None));
        }
        let unchanged = self.unchanged(path)?;
        if self.target.perform(path, Action::Remove)?.is_some() {
            return Ok(());
        }
        let options = DeleteOptions::new().precondition(unchanged).context(self.target.context());
        match self.target.block_on(self.target.backend.delete(path, options)) {
            // Another writer has deleted it too.
            Err(error) if error.is_conflict() && self.target.stat(path)?.is_none() => Ok(()),
            deleted => deleted.map(drop),
        }
    }
}

/// Whether the same change may succeed if it is tried again later.
pub(super) fn is_transient(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown | ErrorKind::NotFound)
}

pub(super) fn change_mode(mode: u32) -> Action {
    let mut change = NodeChange::default();
    change.mode = Some(mode);
    Action::Change(change)
}

fn is_system(error: &Error, kind: io::ErrorKind) -> bool {
    system_cause(error).is_some_and(|cause| cause.kind() == kind)
}
