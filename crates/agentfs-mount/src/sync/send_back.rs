//! The order in which a command's changes go to the tree, so that a refusal loses nothing old.
//!
//! Moves go first, since they need no room under a quota. Then come the writes, a [`Stage`] at a
//! time, and last the deletions. Each is held back if the [`Losses`] so far speak against it.
//!
//! Some writes can be tried only once the old place is gone, as when two files are swapped. If one
//! of those is refused, the file is put beside its old place.

use std::collections::HashMap;

use agentfs_core::{Error, ErrorKind, NodeKind, Result, VirtualPath};

use super::{
    carry::{Carrier, Change},
    losses::{Likenesses, Losses, are_alike},
    pairs::{Fingerprint, Side},
    survey::{Item, Survey},
};

use crate::conflict;

const COPY_HAD_GONE: &str = "is a mount, and its copy had gone or was cleared with the directory around it. So it is made again, \
     and nothing was deleted";

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Directories, and git's objects, without which no ref and no work tree may change.
    Groundwork,
    New,
    Replacing,
    /// What was there looks to have been moved, or is of another kind.
    ReplacingMoved,
}

/// Something that a write takes the place of.
struct Replaced {
    /// The path that is written. It is this one's own, or a directory above it.
    by: VirtualPath,
    path: VirtualPath,
    item: Item,
    content: Option<Fingerprint>,
}

/// One of the synced directories, while its changes are being sent back.
pub(super) struct Part<'a> {
    pub(super) carry: Carrier<'a>,
    pub(super) top: &'a VirtualPath,
    pub(super) survey: &'a Survey,
    /// What is missing from the copy was deleted by a program, and not just lost.
    pub(super) may_delete: bool,
}

/// A file may have been moved from one directory to another, so each step is taken in all of them.
pub(super) fn send_back(mut parts: Vec<Part<'_>>, mut losses: Losses) {
    let mut changes = Vec::new();
    let mut arrivals = Likenesses::default();
    let mut asides = Vec::new();
    let mut moved = Vec::new();
    for part in &mut parts {
        asides.push(part.carry.clear_the_way(part.survey, &mut losses));
        moved.push(part.follow_moves(&losses));
        let own = part.carry.changes(part.survey);
        for (_, item) in &own {
            arrivals.add(item);
        }
        changes.push(own);
    }
    for stage in [Stage::Groundwork, Stage::New, Stage::Replacing, Stage::ReplacingMoved] {
        let mut due = Vec::new();
        let mut replaced = Vec::new();
        for (part, waiting) in parts.iter_mut().zip(&mut changes) {
            let mut own: Vec<_> =
                waiting.extract_if(.., |it| part.stage(*it, &arrivals) == stage).collect();
            own.retain(|change| !part.holds_back(*change, &losses));
            if stage == Stage::New {
                // A new clone's files are judged by what its repository says of them.
                own.sort_by_key(|(path, _)| !part.survey.is_in_git_dir(path));
            }
            if stage == Stage::ReplacingMoved {
                replaced.extend(own.iter().flat_map(|(path, _)| part.replaced_by(path)));
            }
            due.push(own);
        }
        for (part, own) in parts.iter_mut().zip(due) {
            for (path, kind) in part.carry.write(&own) {
                losses.add(part.survey, &path, kind);
                part.rescue(&path, &replaced);
            }
        }
    }
    for ((mut part, moved), asides) in parts.into_iter().zip(moved).zip(asides) {
        for file in &moved {
            part.carry.occupy(file);
        }
        part.spare(&losses);
        part.carry.delete(part.survey);
        for aside in &asides {
            part.carry.tell_if_left(aside);
        }
        part.carry.finish();
    }
}

impl Part<'_> {
    fn stage(&self, (path, new): Change<'_>, arrivals: &Likenesses) -> Stage {
        if self.other_kind_at(path).is_some() {
            return Stage::ReplacingMoved;
        }
        match self.carry.in_source(path).filter(|old| old.kind == NodeKind::File) {
            Some(old) if arrivals.may_have(old, Some(new)) => Stage::ReplacingMoved,
            Some(_) => Stage::Replacing,
            None if self.survey.is_git_object(path) => Stage::Groundwork,
            // A submodule's settings are judged by whether its `.git` leads back to them.
            None if new.kind == NodeKind::Dir || path.name() == ".git" => Stage::Groundwork,
            None => Stage::New,
        }
    }

    /// Moves in the tree each file whose inode is at a new path in the copy, and gives the new
    /// paths. A file that only seems to have been moved still shows as changed, and is then
    /// written.
    fn follow_moves(&mut self, losses: &Losses) -> Vec<VirtualPath> {
        let mut moved = Vec::new();
        let inode_of = |path: VirtualPath| Some((self.carry.in_source(&path)?.inode()?, path));
        let mut gone: HashMap<_, _> =
            self.carry.gone(self.survey).into_iter().filter_map(inode_of).collect();
        // A blind spot keeps old files where they are, or a repository could be left in two halves.
        if gone.is_empty() || losses.has_blind_spot() {
            return moved;
        }
        for (path, new) in self.carry.changes(self.survey) {
            let Some(old_path) = new.inode().and_then(|inode| gone.remove(&inode)) else {
                continue;
            };
            let is_it = self.carry.in_source(&old_path).is_some_and(|old| old.stamp == new.stamp);
            let is_free =
                self.carry.in_target(path).is_none() && self.other_kind_at(path).is_none();
            if new.kind == NodeKind::File && is_it && is_free && self.follow_move(&old_path, path) {
                moved.push(path.clone());
            }
        }
        moved
    }

    /// If it cannot be done, the file goes as a write and a deletion.
    fn follow_move(&mut self, from: &VirtualPath, to: &VirtualPath) -> bool {
        let carry = &mut self.carry;
        let Ok(unchanged) = carry.unchanged(from) else { return false };
        let Ok(Some(now)) = carry.target.version(from) else { return false };
        if unchanged.check(from, Some(&now)).is_err() || carry.rename(from, to, false).is_err() {
            return false;
        }
        carry.pairs.rename(from, to);
        let in_tree = carry.look_at_target(to);
        carry.pairs.see(Side::Tree, to, in_tree);
        true
    }

    /// The path at or above `path` that was a thing of another kind.
    fn other_kind_at(&self, path: &VirtualPath) -> Option<VirtualPath> {
        path.ancestors().chain([path.clone()]).find_map(|path| {
            let old = self.carry.in_source(&path)?;
            let new = self.survey.items.get(&path)?;
            (old.kind != new.kind).then_some(path)
        })
    }

    fn replaced_by(&self, top: &VirtualPath) -> Vec<Replaced> {
        let paths = self.carry.pairs.beneath(top).into_iter().chain([top.clone()]);
        let replaced = |path| {
            let item = self.carry.in_source(&path)?.clone();
            let content = self.carry.pairs.content(&path);
            Some(Replaced { by: top.clone(), path, item, content })
        };
        paths.filter_map(replaced).collect()
    }

    /// Called when the write of `path` has failed. If the file looks to have been moved from a
    /// place that is `replaced`, it is saved beside that place, so that its content is not lost.
    fn rescue(&self, path: &VirtualPath, replaced: &[Replaced]) {
        let Some(file) = self.survey.items.get(path) else { return };
        let is_like = |old: &&Replaced| old.path != *path && are_alike(&old.item, file);
        if !replaced.iter().any(|old| is_like(&old)) {
            return;
        }
        let bytes = self.carry.source.download(path).map(|file| file.bytes);
        let content = bytes.as_ref().ok().map(|bytes| Fingerprint::of(bytes));
        // The size alone must not put one mount's file in another.
        let was_it = |old: &&Replaced| {
            let is_same_inode = file.inode().is_some() && file.inode() == old.item.inode();
            is_same_inode || old.content.zip(content).is_none_or(|(old, new)| old == new)
        };
        let Some(old) = replaced.iter().filter(is_like).find(was_it) else { return };
        let save = || -> Result<_> {
            let beside = conflict::name_beside(&old.by)?;
            self.carry.target.create(&beside, bytes?)?;
            Ok(beside)
        };
        let outcome = match save() {
            Ok(beside) => format!("so it is kept as {beside}"),
            Err(error) => format!("and could not be put back: {error}"),
        };
        self.tell(path, format!("may have been moved from {}, {outcome}", old.path));
    }

    /// Takes back a change that could replace the last copy of something. Says whether it did.
    fn holds_back(&mut self, (path, item): Change<'_>, losses: &Losses) -> bool {
        let is_held = match (self.other_kind_at(path), self.carry.in_source(path)) {
            (Some(top), _) => self
                .replaced_by(&top)
                .iter()
                .any(|old| losses.forbids_deleting(self.survey, &top, &old.item)),
            (None, Some(old)) if old.kind == NodeKind::File => {
                losses.forbids_replacing(self.survey, path, old) && !self.has_only_grown(path)
            }
            (None, _) => losses.breaks_git(self.survey, path) || self.is_frozen(path, losses),
        };
        if is_held {
            self.tell(path, format!("was not changed, since {}", losses.reason()));
            self.carry.pairs.take_back(path, Some(item.clone()));
        }
        is_held
    }

    /// Whether `path` is part of the state of a stored repository that must stay as it is. A blind
    /// spot keeps its old files, and a new `MERGE_HEAD` or ref beside those would mislead git.
    fn is_frozen(&self, path: &VirtualPath, losses: &Losses) -> bool {
        if !losses.has_blind_spot() {
            return false;
        }
        let is_stored_git_dir = |dir: &VirtualPath| {
            self.survey.is_git_dir(dir)
                && dir.join("HEAD").is_ok_and(|head| self.carry.in_target(&head).is_some())
        };
        let holds_it_as_object =
            |dir: &VirtualPath| dir.join("objects").is_ok_and(|objects| path.starts_with(&objects));
        // A submodule's directory is inside its parent's, so there may be several.
        let git_dirs: Vec<_> = path.ancestors().filter(is_stored_git_dir).collect();
        !git_dirs.is_empty() && !git_dirs.iter().any(holds_it_as_object)
    }

    /// Whether the file was only appended to, so that writing it loses nothing. Git's logs do not
    /// count, since their new lines could name objects that are not there.
    fn has_only_grown(&self, path: &VirtualPath) -> bool {
        let Some(old) = self.carry.pairs.content(path) else { return false };
        if self.survey.is_in_git_dir(path) {
            return false;
        }
        self.carry.source.download(path).is_ok_and(|new| old.starts(&new.bytes))
    }

    /// Takes back the deletions that could lose something, so that the copy gets those files again.
    fn spare(&mut self, losses: &Losses) {
        for path in self.carry.gone(self.survey) {
            let is_kept = |old| losses.forbids_deleting(self.survey, &path, old);
            if self.may_delete && !self.carry.in_source(&path).is_some_and(is_kept) {
                continue;
            }
            if self.carry.in_target(&path).is_some_and(|item| item.kind != NodeKind::Dir) {
                if self.may_delete {
                    self.tell(&path, format!("was not deleted, since {}", losses.reason()));
                } else {
                    self.tell(self.top, COPY_HAD_GONE.to_owned());
                }
            }
            self.carry.pairs.take_back(&path, None);
        }
    }

    fn tell(&self, path: &VirtualPath, message: String) {
        self.carry.target.keep_refusal(Error::new(ErrorKind::Other, message).at(path));
    }
}
