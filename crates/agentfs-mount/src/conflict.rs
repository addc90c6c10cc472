//! Saving a program's file that another writer may have changed, so that neither's bytes are lost
//! (rule F3).

use agentfs_core::{Bytes, Error, ErrorKind, Precondition, Result, Upload, Version, VirtualPath};

use crate::blocking::{BlockingBackend, unless_missing};

/// How often an append starts again because yet another writer came between.
const ATTEMPTS: usize = 16;

/// Why a program's file cannot be saved, in words that follow the path.
pub(crate) const CHANGED: &str = "was changed by another writer meanwhile";
pub(crate) const UNSEEN: &str = "already holds a file that the command did not see";

pub(crate) enum Resolution {
    /// The file now holds these bytes, at this version.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only FUSE reads them"))]
    Merged(Bytes, Version),
    /// The other writer's file stands. The error tells where ours is.
    KeptBeside(Error),
}

/// `appended_from` is where the program's own bytes start, if it has only added to the file.
pub(crate) fn resolve(
    blocking: &BlockingBackend,
    path: &VirtualPath,
    ours: Bytes,
    appended_from: Option<u64>,
    why: &str,
) -> Result<Resolution> {
    if let Some(added) = appended_from.and_then(|from| ours.get(from as usize..)) {
        for _ in 0..ATTEMPTS {
            let theirs = unless_missing(blocking.download(path))?;
            let (theirs, base) = theirs.map(|it| (it.bytes, it.entry.version)).unwrap_or_default();
            let joined = Bytes::from([&theirs, added].concat());
            let file = Upload::new(path.clone(), joined.clone());
            match blocking.upload(file.precondition(Precondition::unchanged(base))) {
                Err(error) if error.is_conflict() => {}
                saved => return Ok(Resolution::Merged(joined, saved?)),
            }
        }
    }
    let told = keep_beside(path, why, |beside| blocking.create(beside, ours))?;
    Ok(Resolution::KeptBeside(told))
}

pub(crate) fn name_beside(path: &VirtualPath) -> Result<VirtualPath> {
    // A name has at most 255 bytes.
    let name = &path.name()[..path.name().floor_char_boundary(239)];
    let dir = path.parent().unwrap_or_else(VirtualPath::root);
    dir.join(&format!("{name}.conflict-{:06x}", fastrand::u32(..1 << 24)))
}

/// Has `save` put our file under a new name. Either way there is an error to tell: with `Ok` it
/// says where the file is, and with `Err` why it could not be saved.
pub(crate) fn keep_beside(
    path: &VirtualPath,
    why: &str,
    save: impl FnOnce(&VirtualPath) -> Result<()>,
) -> Result<Error> {
    let error = |what_became: String| {
        let message = format!("{why}. {what_became}");
        Error::new(ErrorKind::PreconditionFailed, message).at(path)
    };
    match name_beside(path).and_then(|beside| save(&beside).map(|()| beside)) {
        Ok(beside) => Ok(error(format!("What the program wrote is in {beside}"))),
        Err(failure) => Err(error(format!(
            "What the program wrote could not be kept beside it: {}",
            failure.message()
        ))),
    }
}
