//! A model that has read a document's text may take that for the file, and write it back (rule I7).

use agentfs_core::{Bytes, CallContext, Error, ErrorKind, Result, VirtualPath};
use agentfs_kit::unblock;

use crate::{extract::Format, views::Views};

/// Fails if `new` is no document, and would take the place of one.
pub(crate) async fn check_overwrite(
    views: &Views,
    path: &VirtualPath,
    new: Bytes,
    context: &CallContext,
) -> Result<()> {
    if unblock(move || Ok(Format::of(&new))).await?.is_some() {
        return Ok(());
    }
    let old = match views.download(path, context.clone()).await {
        Ok(old) => old.bytes,
        Err(error) if error.kind() == ErrorKind::TooLarge => return Err(would_destroy(path)),
        Err(error) if error.is_retryable() => return Err(error),
        // The write says what is wrong, if anything is.
        Err(_) => return Ok(()),
    };
    match unblock(move || Ok(Format::of(&old))).await? {
        None => Ok(()),
        Some(Format::Notebook) => Err(would_be_no_notebook(path)),
        Some(_) => Err(would_destroy(path)),
    }
}

fn would_destroy(path: &VirtualPath) -> Error {
    let why =
        "is a document, and text would destroy it. Write another file, or delete this one first";
    Error::new(ErrorKind::NotText, why).at(path)
}

pub(crate) fn would_be_no_notebook(path: &VirtualPath) -> Error {
    let why = "is a notebook, and would not be valid after this change. Edit the text of a cell, or \
               read it with raw and change its JSON";
    Error::new(ErrorKind::NotText, why).at(path)
}
