//! Spare copies, for when a file and a directory take each other's place.
//!
//! The old one must go before the new one can be tried, and the new one may be all that is left of
//! it, as after `tar cf t d; rm -r d; mv t d`. So whichever of the two is the file is first put
//! beside the path, and stays there unless the change goes through.

use agentfs_core::{DeleteOptions, Error, ErrorKind, NodeKind, Result, VirtualPath};

use super::{carry::Carrier, survey::Item};
use crate::conflict;

pub(super) struct Spare {
    pub(super) of: VirtualPath,
    beside: VirtualPath,
    /// It is the file that was there, as opposed to the one that is to be.
    is_old: bool,
}

impl Carrier<'_> {
    /// Makes a spare, if writing `new` at `path` could otherwise lose something.
    pub(super) fn make_spare(&mut self, path: &VirtualPath, new: &Item) -> Result<Option<Spare>> {
        let is_file = |path: &_| self.in_target(path).is_some_and(|it| it.kind == NodeKind::File);
        let is_old = match new.kind {
            NodeKind::Dir if is_file(path) => true,
            NodeKind::File if self.pairs.beneath(path).iter().any(is_file) => false,
            _ => return Ok(None),
        };
        let beside = conflict::name_beside(path)?;
        self.open_parent(path);
        if is_old {
            self.unchanged(path)?.check(path, self.target.version(path)?.as_ref())?;
            self.rename(path, &beside, false).map_err(|error| error.at(path))?;
            self.pairs.forget(path);
        } else {
            let bytes = self.source.download(path)?.bytes;
            self.target.create(&beside, bytes).map_err(|error| error.at(path))?;
        }
        Ok(Some(Spare { of: path.clone(), beside, is_old }))
    }

    /// Deletes the spare, or else says where it is. An old file may have been moved to any of the
    /// paths that `failed`.
    pub(super) fn settle(&self, spare: &Spare, failed: &[VirtualPath]) {
        let Spare { of, beside, is_old } = spare;
        let is_needed = if *is_old { !failed.is_empty() } else { failed.contains(of) };
        let options = DeleteOptions::new().context(self.target.context());
        if !is_needed && self.target.block_on(self.target.backend.delete(beside, options)).is_ok() {
            return;
        }
        let message = if *is_old {
            format!("the file that was there is kept as {beside}")
        } else {
            format!(
                "files in it may have been deleted. The file that was to replace it is kept as {beside}"
            )
        };
        self.target.keep_refusal(Error::new(ErrorKind::Other, message).at(of));
    }
}
