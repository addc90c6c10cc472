//! Keeping apart the threads of different owners that have the same id (rule N3).
//!
//! An owner's thread has a directory that is named for both. The directory that is named for the id
//! alone is that of a thread with no owner. It may also have been stored before there were owners,
//! and then goes to whoever opens it first. The file `owner` in it says whose it is.

use std::collections::BTreeMap;

use agentfs_core::{
    Backend, BackendExt, ErrorKind, Precondition, Result, Upload, UploadOptions, VirtualPath,
};
use agentfs_kit::{Namespace, catalog::namespace_of, namespace_key};

/// The name of the file that says whose a thread is.
pub(crate) const CLAIM: &str = "owner";

#[derive(Debug, Clone)]
pub(crate) struct Owner {
    /// The hash of the owner's variables, or empty if there are none.
    hash: String,
    /// Whether a thread that was stored with no owner becomes this one's.
    pub(crate) adopts: bool,
}

pub(crate) fn thread_dir(name: &Namespace) -> Result<VirtualPath> {
    VirtualPath::parse("/threads")?.join(&namespace_key(name))
}

impl Owner {
    pub(crate) fn new(variables: &BTreeMap<String, String>) -> Self {
        if variables.is_empty() {
            return Self { hash: String::new(), adopts: true };
        }
        let mut hash = blake3::Hasher::new();
        for text in variables.iter().flat_map(|(name, value)| [name, value]) {
            hash.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
        }
        Self { hash: hash.finalize().to_hex().to_string(), adopts: true }
    }

    /// The ids of this owner's threads, as far as their directories spell them out.
    pub(crate) async fn thread_ids(&self, backend: &dyn Backend) -> Result<Vec<String>> {
        let dirs = match backend.list("/threads").await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            dirs => dirs?,
        };
        let mut ids = Vec::new();
        for dir in dirs {
            let Some(name) = namespace_of(dir.path.name(), dir.path.name()) else { continue };
            match name.components() {
                [key, _, owner] if owner.strip_prefix('=') == Some(&self.hash) => {
                    ids.extend(
                        namespace_of(key, key).and_then(|id| id.components().first().cloned()),
                    );
                }
                [id] if backend
                    .read_bytes(dir.path.join(CLAIM)?.as_str())
                    .await
                    .is_ok_and(|it| it == self.hash) =>
                {
                    ids.push(id.clone());
                }
                _ => {}
            }
        }
        Ok(ids)
    }

    /// The directory of this owner's thread `id`.
    pub(crate) async fn find(&self, backend: &dyn Backend, id: &Namespace) -> Result<VirtualPath> {
        let plain = thread_dir(id)?;
        let own = thread_dir(&Namespace::new([
            &namespace_key(id)[..],
            "of",
            &format!("={}", self.hash),
        ])?)?;
        if backend.exists(own.as_str()).await? {
            return Ok(own);
        }
        let claim = plain.join(CLAIM)?;
        loop {
            match backend.read_bytes(claim.as_str()).await {
                Ok(owner) => return Ok(if owner == self.hash { plain } else { own }),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) => {}
            }
            let is_stored = backend.exists(plain.as_str()).await?;
            let may_adopt = is_stored && self.adopts;
            if !self.hash.is_empty() && !may_adopt {
                return Ok(own);
            }
            let mine =
                Upload::new(claim.clone(), self.hash.clone()).precondition(Precondition::Absent);
            match backend.upload_one(mine, UploadOptions::new()).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                // A store that can only be read still shows a thread to those with no variables.
                Err(error)
                    if self.hash.is_empty() && error.kind() == ErrorKind::PermissionDenied =>
                {
                    return Ok(plain);
                }
                Err(error) => return Err(error),
                Ok(_) if is_stored => {
                    tracing::warn!(
                        "the thread had no owner, and now belongs to these variables. To undo \
                         that, delete {claim} from the store of checkpoints"
                    );
                    return Ok(plain);
                }
                Ok(_) => return Ok(plain),
            }
        }
    }
}
