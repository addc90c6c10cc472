//! Saving a program's file that another writer may have changed, so that neither's bytes are lost
//! (rule F3).

use agentfs_core::{Bytes, Error, ErrorKind, Precondition, Result, Upload, Version, VirtualPath};

use crate::by_path::blocking::{BlockingBackend, unless_missing};

/// How often an append starts again because yet another writer came between.
const ATTEMPTS: usize = 16;

const CHANGED: &str = "was changed by another writer meanwhile";

pub(crate) enum Resolution {
    /// The file now holds these bytes, at this version.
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
    let error = |what_became: String| {
        Error::new(ErrorKind::PreconditionFailed, format!("{CHANGED}. {what_became}")).at(path)
    };
    match name_beside(path).and_then(|beside| blocking.create(&beside, ours).map(|()| beside)) {
        Ok(beside) => {
            Ok(Resolution::KeptBeside(error(format!("What the program wrote is in {beside}"))))
        }
        Err(failure) => Err(error(format!(
            "What the program wrote could not be kept beside it: {}",
            failure.message()
        ))),
    }
}

fn name_beside(path: &VirtualPath) -> Result<VirtualPath> {
    // A name has at most 255 bytes.
    let name = &path.name()[..path.name().floor_char_boundary(239)];
    let dir = path.parent().unwrap_or_else(VirtualPath::root);
    dir.join(&format!("{name}.conflict-{:06x}", fastrand::u32(..1 << 24)))
}
