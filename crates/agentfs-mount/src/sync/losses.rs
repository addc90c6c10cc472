//! The writes of a command that did not go through, and what must be kept because of them.
//!
//! The program took those writes for done. One may have been the new place of a moved file, or an
//! archive of a whole tree, so as a rule nothing old then goes. Git is the exception: it deletes
//! an old ref once it has written a new one, and half of that would lose a commit. So its own files
//! stand or fall together, and a rule that guards its settings holds up nothing else.

use std::collections::HashMap;

use agentfs_core::{ErrorKind, NodeKind, VirtualPath};

use super::{
    blind_spots::BlindSpot,
    carry::is_transient,
    survey::{Item, Survey},
};

/// A set of files, counted by size and by inode. It tells whether an old file may have been moved
/// to one of them, since a move keeps the size, and within one mount the inode.
#[derive(Default)]
pub(super) struct Likenesses(HashMap<Likeness, usize>);

#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Size(u64),
    Inode((u64, u64)),
}

#[derive(Default)]
pub(super) struct Losses {
    /// A write has failed for good outside git's own directories, or in their hooks.
    outside_git: bool,
    /// A write of one of git's own files has failed, other than a setting that a rule guards.
    inside_git: bool,
    /// A directory's copy could not be surveyed. The next command tries it again.
    has_unknown: bool,
    /// The first that was found.
    blind_spot: Option<BlindSpot>,
    /// The files whose writes failed.
    files: Likenesses,
}

/// Only a file with content has any, since nothing is lost with an empty one.
fn likenesses(file: &Item) -> impl Iterator<Item = Likeness> {
    let has_content = file.kind == NodeKind::File && file.size > 0;
    let all = [Likeness::Size(file.size)].into_iter().chain(file.inode().map(Likeness::Inode));
    all.filter(move |_| has_content)
}

pub(super) fn are_alike(one: &Item, other: &Item) -> bool {
    likenesses(one).any(|likeness| likenesses(other).any(|it| it == likeness))
}

impl Likenesses {
    pub(super) fn add(&mut self, file: &Item) {
        for likeness in likenesses(file) {
            *self.0.entry(likeness).or_default() += 1;
        }
    }

    /// Whether `old` may have become one of these, other than `except`, which is among them.
    pub(super) fn may_have(&self, old: &Item, except: Option<&Item>) -> bool {
        likenesses(old).any(|likeness| {
            let own = except.into_iter().flat_map(likenesses).filter(|it| *it == likeness).count();
            self.0.get(&likeness).is_some_and(|count| *count > own)
        })
    }
}

impl Losses {
    pub(super) fn add(&mut self, survey: &Survey, path: &VirtualPath, kind: ErrorKind) {
        let is_setting =
            || path.name().starts_with("config") || path.segments().any(|it| it == "worktrees");
        if !survey.is_in_git_dir(path) || path.segments().any(|name| name == "hooks") {
            // One that an outage has stopped stays in the copy, and must not hold up every command.
            self.outside_git |= !is_transient(kind);
        } else if kind != ErrorKind::PermissionDenied || !is_setting() {
            self.inside_git = true;
        }
        if let Some(file) = survey.items.get(path) {
            self.files.add(file);
        }
    }

    /// Notes a write that cannot even be tried.
    pub(super) fn add_unsaved(&mut self) {
        self.outside_git = true;
    }

    pub(super) fn add_unknown(&mut self) {
        self.has_unknown = true;
    }

    pub(super) fn add_blind_spot(&mut self, spot: BlindSpot) {
        self.blind_spot.get_or_insert(spot);
    }

    pub(super) fn has_blind_spot(&self) -> bool {
        self.blind_spot.is_some()
    }

    /// Why changes are held back, and what to do about it.
    pub(super) fn reason(&self) -> String {
        match &self.blind_spot {
            Some(spot) => spot.reason(),
            None => {
                "another change of the command was refused. Do it in a command of its own".into()
            }
        }
    }

    /// Whether a new ref or log at `path` could name objects that are not there.
    pub(super) fn breaks_git(&self, survey: &Survey, path: &VirtualPath) -> bool {
        self.inside_git && survey.is_in_git_dir(path)
    }

    pub(super) fn forbids_replacing(
        &self,
        survey: &Survey,
        path: &VirtualPath,
        old: &Item,
    ) -> bool {
        let may_be_lost = self.outside_git || self.files.may_have(old, None);
        self.has_blind_spot() || self.inside_git || (may_be_lost && !survey.is_in_git_dir(path))
    }

    pub(super) fn forbids_deleting(&self, survey: &Survey, path: &VirtualPath, old: &Item) -> bool {
        self.forbids_replacing(survey, path, old)
            || (self.has_unknown && !survey.is_in_git_dir(path))
    }
}
