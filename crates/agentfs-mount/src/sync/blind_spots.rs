//! The places in the copy that a program can write to, and that a survey cannot look into.
//!
//! Any file may have been moved to one, by this command or a later one. So for as long as there is
//! one, nothing old in the tree is deleted or overwritten, not even git's own files.

use agentfs_core::{Error, ErrorKind, VirtualPath};

use super::{
    pairs::{Pairs, Side},
    survey::Survey,
};

/// Without it, a program can reach nothing in a directory of its own.
const SEARCHABLE: u32 = 0o100;

pub(super) enum BlindSpot {
    /// This directory holds a name that no path can spell.
    InvalidName(VirtualPath),
    /// This directory's mode keeps its owner from listing it.
    Closed(VirtualPath),
}

impl BlindSpot {
    pub(super) fn all(survey: &Survey, pairs: &Pairs) -> Vec<Self> {
        // To use such a directory, a program must change its mode, which shows in its change time.
        let is_sealed = |dir: &VirtualPath| {
            let Some(now) = survey.items.get(dir) else { return false };
            now.mode.is_some_and(|mode| mode & SEARCHABLE == 0)
                && pairs.item(Side::Copy, dir).is_some_and(|old| old.is_same(now))
        };
        let names = survey.unnameable.iter().cloned().map(Self::InvalidName);
        let closed = survey.closed.iter().filter(|dir| !is_sealed(dir)).cloned().map(Self::Closed);
        names.chain(closed).collect()
    }

    pub(super) fn notice(&self) -> Error {
        match self {
            Self::InvalidName(holder) => {
                let message = "holds a file whose name is not a valid path, so it is not saved. \
                               Until a command renames or removes it, none can delete or \
                               overwrite a file, or commit";
                Error::new(ErrorKind::InvalidPath, message).at(holder)
            }
            Self::Closed(dir) => {
                let message = "cannot be listed, so what commands put in it is not saved. Run \
                               `chmod u+rx` on it";
                Error::new(ErrorKind::PermissionDenied, message).at(dir)
            }
        }
    }

    /// Why an old file is kept because of it, and what to do.
    pub(super) fn reason(&self) -> String {
        match self {
            Self::InvalidName(holder) => format!(
                "it may have been moved to an invalid name in {holder}. Rename or remove that first"
            ),
            Self::Closed(dir) => format!(
                "it may have been moved into {dir}, which cannot be listed. Run `chmod u+rx` on \
                 that first"
            ),
        }
    }
}
