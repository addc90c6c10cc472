//! A whole store, seen as its operator sees it: every namespace, by its key (rule N4).

use std::{fmt, sync::Arc};

use agentfs_core::{
    Backend, BackendExt, Error, ErrorKind, Filter, PathFilter, Precondition, Result, Upload,
    UploadOptions, VirtualPath, async_trait,
};

use crate::{
    Namespace,
    namespace_key::{namespace_key, read_back, spell_out},
};

/// The key of the files that are in no namespace.
pub const NO_NAMESPACE: &str = "";
/// The key under which the file `/HASH` spells out the namespace that has that hash as its key. No
/// namespace has this key, since it has no comma.
pub const NAMES: &str = "=names";

/// A store that can say which namespaces it holds.
#[async_trait]
pub trait Catalog: fmt::Debug + Send + Sync {
    /// The keys that may have files, in any order. [`NAMES`] and [`NO_NAMESPACE`] may be among them.
    async fn keys(&self) -> Result<Vec<String>>;

    /// The files under a key for which [`is_key`] holds, or in no namespace.
    fn files(&self, key: &str) -> Result<Arc<dyn Backend>>;

    /// The keys for which [`purge`](Self::purge) may find something, even if they have no files
    /// now. Any of [`keys`](Self::keys) may be among them.
    async fn past_keys(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Removes what the store still holds of files that have been deleted or overwritten: old
    /// versions, free pages, logs and index data. Call it once, after the deletes. It changes no
    /// file that exists, and can be called again.
    ///
    /// Each of `erased` is a key and a path under it, which stands for all that is beneath it too.
    /// `/` is the whole namespace. A store that cannot be so exact purges more, even if given none.
    ///
    /// It gives a sentence, for the operator, on each place where erased bytes may remain.
    async fn purge(&self, erased: &[(String, VirtualPath)]) -> Result<Vec<String>>;

    /// Which of the paths of [`NO_NAMESPACE`] are really its own.
    fn own_paths(&self) -> Filter {
        Filter::default()
    }

    /// Whether a file is given the time that its upload names.
    fn keeps_times(&self) -> bool {
        true
    }
}

/// Deletes `dir` from the files under `key`, and with `/` the namespace itself. Gives what to
/// [purge](Catalog::purge) for that.
///
/// The name goes last, so that a run which is cut short can be made again.
pub async fn erase(
    catalog: &dyn Catalog,
    key: &str,
    dir: &VirtualPath,
) -> Result<Vec<(String, VirtualPath)>> {
    let remove = async |key: &str, path: &str| match catalog.files(key)?.remove(path).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    };
    let mut erased = vec![(key.to_owned(), dir.clone())];
    remove(key, dir.as_str()).await?;
    // Where a namespace is a directory, that too has its name.
    if dir.is_root() && !catalog.own_paths().is_open() {
        remove(NO_NAMESPACE, key).await?;
    }
    if dir.is_root() && is_hash(key) {
        remove(NAMES, key).await?;
        erased.push((NAMES.to_owned(), VirtualPath::parse(key)?));
    }
    Ok(erased)
}

/// Whether this is the key of a namespace with a long name.
pub fn is_hash(key: &str) -> bool {
    key.len() == 64 && key.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether this is the key of a namespace, or [`NAMES`].
pub fn is_key(text: &str) -> bool {
    text == NAMES || is_hash(text) || namespace_of(text, text).is_some()
}

/// The namespace of `key`, if `spelling` is its own: the key itself, or its file in [`NAMES`].
pub fn namespace_of(key: &str, spelling: &str) -> Option<Namespace> {
    read_back(spelling).filter(|namespace| namespace_key(namespace) == key)
}

/// The file in [`NAMES`] that spells out a namespace, if it needs one.
pub fn name_file(namespace: &Namespace) -> Option<Upload> {
    let key = namespace_key(namespace);
    if !is_hash(&key) {
        return None;
    }
    Some(Upload::new(VirtualPath::root().join(&key).ok()?, spell_out(namespace)))
}

/// Puts a namespace's name in `names`, if it needs one and that is missing.
pub async fn record_name(names: &dyn Backend, namespace: &Namespace) -> Result<()> {
    let Some(file) = name_file(namespace) else { return Ok(()) };
    let record = async {
        if !names.exists(file.path.as_str()).await? {
            names.upload_one(file.precondition(Precondition::Absent), UploadOptions::new()).await?;
        }
        Ok::<_, Error>(())
    };
    match record.await {
        // Credentials may be good for the namespace's own keys only, and its files matter more.
        Err(error)
            if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::PermissionDenied) =>
        {
            Ok(())
        }
        Err(error) => {
            // The caller's own write has not been sent, whatever became of this one.
            let is_lost = error.kind() == ErrorKind::OutcomeUnknown;
            let kind = if is_lost { ErrorKind::Unavailable } else { error.kind() };
            let message = format!("the namespace's name was not stored: {}", error.message());
            Err(Error::new(kind, message).with_source(error))
        }
        Ok(()) => Ok(()),
    }
}

/// Fails on [`NO_NAMESPACE`], for a store that has every file in one.
pub fn require_namespace(key: &str) -> Result<()> {
    if key != NO_NAMESPACE {
        return Ok(());
    }
    let message = "this kind of store keeps files only in namespaces. Move these with download, \
                   and upload to a URL with ?namespace=NAME";
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// The keys of a store in which each namespace is a directory at the top of `whole`.
pub async fn directory_keys(whole: &dyn Backend) -> Result<Vec<String>> {
    let dirs = whole.list("/").await?.into_iter().filter(|entry| entry.is_dir);
    let keys = dirs.map(|dir| dir.path.name().to_owned()).filter(|name| is_key(name));
    Ok(keys.chain([NO_NAMESPACE.to_owned()]).collect())
}

/// The paths of such a store that are in none of those directories.
pub fn outside_directories() -> Filter {
    Filter::default().and(OutsideDirectories)
}

#[derive(Debug)]
struct OutsideDirectories;

impl PathFilter for OutsideDirectories {
    fn admits(&self, path: &VirtualPath) -> bool {
        path.parent().is_none_or(|dir| self.enters(&dir))
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        !dir.segments().next().is_some_and(is_key)
    }
}
