//! Clearing a path at which a file and a directory take each other's place.
//!
//! The old one must go before the new one can be tried, and the new one may be all that is left of
//! it, as after `tar cf t d; rm -r d; mv t d`. So the old one is first renamed. The rest is then an
//! ordinary write and an ordinary deletion, which a refusal holds back.

use agentfs_core::{Error, ErrorKind, NodeKind, Result, VirtualPath};
use agentfs_kit::delete_empty_dirs;

use super::{
    carry::{Carrier, is_transient},
    losses::Losses,
    pairs::Side,
    survey::{Item, Survey},
};
use crate::conflict;

/// What was at `path` is now at `beside`.
pub(super) struct Aside {
    path: VirtualPath,
    beside: VirtualPath,
}

impl Carrier<'_> {
    pub(super) fn clear_the_way(&mut self, survey: &Survey, losses: &mut Losses) -> Vec<Aside> {
        let mut asides = Vec::new();
        for (path, new) in self.changes(survey) {
            // A ref must keep its name until git's objects have been stored.
            if !self.has_files_in_the_way(path, new) || survey.is_in_git_dir(path) {
                continue;
            }
            match self.put_aside(path) {
                Ok(beside) => asides.push(Aside { path: path.clone(), beside }),
                // The write meets the outage too, and is tried again with the next command.
                Err(error) if is_transient(error.kind()) => {}
                Err(error) => {
                    let message = format!(
                        "could not be renamed to make way ({}). Delete it in a command of its own",
                        error.message()
                    );
                    self.target.keep_refusal(Error::new(error.kind(), message).at(path));
                    losses.add_unsaved();
                }
            }
        }
        asides
    }

    fn kind_in_tree(&self, path: &VirtualPath) -> Option<NodeKind> {
        self.in_target(path).map(|old| old.kind)
    }

    /// Whether any of the tree's files must go before `new` can be at `path`.
    fn has_files_in_the_way(&self, path: &VirtualPath, new: &Item) -> bool {
        let is_file = |path: &VirtualPath| self.kind_in_tree(path) == Some(NodeKind::File);
        match new.kind {
            NodeKind::Dir => is_file(path),
            NodeKind::File => self.pairs.beneath(path).iter().any(is_file),
            _ => false,
        }
    }

    fn put_aside(&mut self, path: &VirtualPath) -> Result<VirtualPath> {
        let mut all = self.pairs.beneath(path);
        all.push(path.clone());
        for old in &all {
            match self.kind_in_tree(old) {
                Some(NodeKind::File) => {
                    self.unchanged(old)?.check(old, self.target.version(old)?.as_ref())?;
                }
                Some(NodeKind::Link) => drop(self.unchanged(old)?),
                _ => {}
            }
        }
        let beside = conflict::name_beside(path)?;
        self.open_parent(path);
        self.rename(path, &beside, false)?;
        for old in &all {
            let moved = old.rebase(path, &beside)?;
            self.pairs.rename(old, &moved);
            // A move may give a file or a link a new stamp.
            if self.kind_in_tree(&moved).is_some_and(|kind| kind != NodeKind::Dir) {
                let in_tree = self.look_at_target(&moved);
                self.pairs.see(Side::Tree, &moved, in_tree);
            }
        }
        Ok(beside)
    }

    /// Tells where the old one is, if the deletions have left any of it.
    pub(super) fn tell_if_left(&self, Aside { path, beside }: &Aside) {
        let tree = self.target;
        // This fails if there is a file, and the look that follows finds that.
        let _ = tree.block_on(delete_empty_dirs(&*tree.backend, beside, tree.context()));
        if !matches!(tree.stat(beside), Ok(None)) {
            let message = format!("what was there is kept as {beside}");
            tree.keep_refusal(Error::new(ErrorKind::Other, message).at(path));
        }
    }
}
