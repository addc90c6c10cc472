//! Whose copy a directory is, on a machine that others use too.
//!
//! Without this, files that were there before would be sent into the tree, and a second copy that
//! emptied the directory would look to the first like a program deleting every file.

use agentfs_changes::{Tree, if_there};
use agentfs_core::{
    BackendExt, DeleteOptions, DownloadOptions, Error, ErrorKind, LsOptions, Precondition, Result,
    VirtualPath,
};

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

pub(super) async fn delete(copy: &Tree<'_>, top: &VirtualPath) -> Result<()> {
    if_there(copy.backend.delete(top, DeleteOptions::new()).await).map(drop)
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

    pub(super) async fn owner(&self, copy: &Tree<'_>, top: &VirtualPath) -> Result<Owner> {
        Ok(
            match if_there(copy.backend.download_one(&marker(top)?, DownloadOptions::new()).await)?
            {
                Some(marker) if marker.bytes == self.0.as_bytes() => Owner::We,
                Some(_) => Owner::Another,
                None => Owner::Nobody,
            },
        )
    }

    pub(super) async fn mark(&self, copy: &Tree<'_>, top: &VirtualPath) -> Result<()> {
        copy.upload(&marker(top)?, self.0.clone().into(), Precondition::Any).await
    }

    /// Makes the directory ours, and empty. It fails if that would lose anything but an old copy.
    pub(super) async fn claim(&self, copy: &Tree<'_>, top: &VirtualPath) -> Result<()> {
        if self.owner(copy, top).await? != Owner::Nobody {
            self.mark(copy, top).await?;
            delete(copy, top).await?;
        } else if if_there(copy.backend.ls(top, LsOptions::new().limit(1)).await)?
            .is_some_and(|it| !it.entries.is_empty() || !it.skipped.is_empty())
        {
            let message = "already holds other files where commands run, so it is not copied \
                           there. Move those, or mount it at another path";
            return Err(Error::new(ErrorKind::AlreadyExists, message).at(top));
        }
        self.mark(copy, top).await
    }
}
