//! Whose copy a directory is, on a machine that others use too.
//!
//! Without this, files that were there before would be sent into the tree, and a second copy that
//! emptied the directory would look to the first like a program deleting every file.

use agentfs_core::{DeleteOptions, Error, ErrorKind, LsOptions, Result, Upload, VirtualPath};

use crate::blocking::{BlockingBackend, unless_missing};

/// The name of the directory that holds the token. It is never carried.
pub(super) const MARKER_DIR: &str = ".agentfs_copy";

/// The content of our marker file, which is random, so that no other process has the same.
pub(super) struct Token(String);

#[derive(PartialEq)]
pub(super) enum Owner {
    We,
    Another,
    Nobody,
}

pub(super) fn taken() -> Error {
    Error::new(ErrorKind::PreconditionFailed, "has been taken over by another agentfs")
}

pub(super) fn delete(copy: &BlockingBackend, top: &VirtualPath) -> Result<()> {
    unless_missing(copy.block_on(copy.backend.delete(top, DeleteOptions::new()))).map(drop)
}

/// The token is a comment in a file that tells git to ignore its whole directory. Otherwise a command
/// would commit it, stash it or clean it away.
fn marker(top: &VirtualPath) -> Result<VirtualPath> {
    top.join(MARKER_DIR)?.join(".gitignore")
}

impl Token {
    pub(super) fn new() -> Self {
        Self(format!("# {:032x}\n*\n", fastrand::u128(..)))
    }

    pub(super) fn owner(&self, copy: &BlockingBackend, top: &VirtualPath) -> Result<Owner> {
        Ok(match unless_missing(copy.download(&marker(top)?))? {
            Some(marker) if marker.bytes == self.0.as_bytes() => Owner::We,
            Some(_) => Owner::Another,
            None => Owner::Nobody,
        })
    }

    pub(super) fn mark(&self, copy: &BlockingBackend, top: &VirtualPath) -> Result<()> {
        copy.upload(Upload::new(marker(top)?, self.0.clone())).map(drop)
    }

    /// Makes the directory ours, and empty. It fails if that would lose anything but an old copy.
    pub(super) fn claim(&self, copy: &BlockingBackend, top: &VirtualPath) -> Result<()> {
        let holds_anything = || {
            let listing =
                unless_missing(copy.block_on(copy.backend.ls(top, LsOptions::new().limit(1))))?;
            Ok::<_, Error>(
                listing.is_some_and(|it| !it.entries.is_empty() || !it.skipped.is_empty()),
            )
        };
        if self.owner(copy, top)? != Owner::Nobody {
            self.mark(copy, top)?;
            delete(copy, top)?;
        } else if holds_anything()? {
            let message = "already holds other files where commands run, so it is not copied \
                           there. Move those, or mount it at another path";
            return Err(Error::new(ErrorKind::AlreadyExists, message).at(top));
        }
        self.mark(copy, top)
    }
}
