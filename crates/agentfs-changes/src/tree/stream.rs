//! Writing a real file under another name, and then renaming it. Unlike an upload, this takes a file
//! of any size, replaces one that is read-only, and never shows a private one with a wider mode.

use std::{
    fs::{File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    sync::Arc,
    time::SystemTime,
};

use agentfs_core::{
    Action, Bytes, Error, ErrorKind, Mount, Opening, Result, TransferOptions, VirtualPath,
};

use super::{Content, Seen, Tree, if_there};

/// A file that is about to be put somewhere.
#[derive(Debug)]
pub struct NewFile {
    /// Its bytes.
    pub content: Content,
    /// The default is the backend's.
    pub mode: Option<u32>,
    /// The default is now.
    pub modified: Option<SystemTime>,
}

/// Where a file is written before it is renamed to `path`. The name is the same each time, so a
/// second try clears away what a kill has left.
fn unfinished_name(path: &VirtualPath, writer: &str) -> Result<VirtualPath> {
    let hash = blake3::hash(path.name().as_bytes()).to_hex();
    path.parent()
        .unwrap_or_else(VirtualPath::root)
        .join(&format!(".agentfs-{writer}-{}", &hash[..8]))
}

/// Waits for whoever else holds an unfinished file, and gives it back if it still has a name.
fn hold(file: File) -> io::Result<Option<File>> {
    // Where there are no locks, two processes must not copy one file at once.
    let _ = file.lock();
    Ok((file.metadata()?.nlink() > 0).then_some(file))
}

fn fill(mut file: &File, new: NewFile) -> io::Result<()> {
    match new.content {
        Content::Bytes(bytes) => file.write_all(&bytes)?,
        Content::Large(mut source) => drop(io::copy(&mut source, &mut file)?),
    }
    if let Some(mode) = new.mode {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    if let Some(time) = new.modified {
        file.set_modified(time)?;
    }
    file.sync_all()
}

impl Tree<'_> {
    /// Puts a file where `old`, a file or nothing, is. Missing parents are made.
    pub async fn put_file(&self, path: &VirtualPath, new: NewFile, old: &Seen) -> Result<()> {
        // A draft does this in the middle of a plan's write to the same path, which holds its name.
        let Some(new) = self.stream("put", path, new, old).await? else { return Ok(()) };
        let bytes = self.bytes_for(path, new.content).await?;
        let old = if old.is_dir() { &Seen::NOTHING } else { old };
        self.upload(path, bytes, self.precondition(path, old).await?).await
    }

    /// Gives the file back where there are no real files, or none may be opened.
    pub(crate) async fn stream(
        &self,
        writer: &str,
        path: &VirtualPath,
        new: NewFile,
        old: &Seen,
    ) -> Result<Option<NewFile>> {
        let unfinished = unfinished_name(path, writer)?;
        let file = match self.create(&unfinished, new.mode.unwrap_or(0o666)).await {
            Ok(Some(file)) => file,
            // The rules may allow only some names.
            Err(error) if !error.is_filtered() => return Err(error.at(path)),
            _ => return Ok(Some(new)),
        };
        // It is held until it has gone. After that, the name may be another process's unfinished file.
        let held = Arc::new(file);
        let put = async {
            let file = held.clone();
            self.blocking(path, move || fill(&file, new)).await?;
            self.check_unchanged(path, old).await?;
            let rename = TransferOptions::moving().overwrite(old.node.is_some());
            self.rename(&unfinished, path, rename.is_system_call(true)).await
        };
        let put = put.await;
        if put.is_err() {
            let _ = self.perform(&unfinished, Action::Remove).await;
        }
        put.map(|()| None).map_err(|error| error.at(path))
    }

    /// The most bytes that an upload to `path` may have.
    pub fn upload_limit(&self, path: &VirtualPath) -> u64 {
        let capabilities = self.capabilities();
        capabilities.mount_of(path).map_or(Mount::DEFAULT_MAX_FILE_BYTES, |it| it.max_file_bytes)
    }

    /// Reads a large file, if an upload to `path` can take it.
    pub(crate) async fn bytes_for(&self, path: &VirtualPath, content: Content) -> Result<Bytes> {
        let file = match content {
            Content::Bytes(bytes) => return Ok(bytes),
            Content::Large(file) => file,
        };
        let (file, size) =
            self.blocking(path, move || file.metadata().map(|it| (file, it.len()))).await?;
        if size > self.upload_limit(path) {
            return Err(Error::too_large(path, size, self.upload_limit(path)));
        }
        let read = move || {
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes)?;
            Ok(bytes.into())
        };
        self.blocking(path, read).await
    }

    /// Makes an unfinished file, and holds it. Gives `None` where there are no real files.
    async fn create(&self, path: &VirtualPath, mode: u32) -> Result<Option<File>> {
        const ATTEMPTS: usize = 8;
        for _ in 0..ATTEMPTS {
            match self.open(path, Opening::default().write(true).create(mode)).await {
                Ok(None) => return Ok(None),
                Ok(Some((file, _))) => {
                    if let Some(file) = self.blocking(path, || hold(file)).await? {
                        return Ok(Some(file));
                    }
                }
                Err(e) if e.kind() == ErrorKind::NotFound => self.make_parents(path).await?,
                Err(e) if e.kind() == ErrorKind::AlreadyExists => self.clear_away(path).await?,
                Err(error) => return Err(error),
            }
        }
        let message = "is being written by other processes. Try again";
        Err(Error::new(ErrorKind::Unavailable, message).at(path))
    }

    /// Removes an unfinished file if its writer has died, and else waits for that to finish it.
    async fn clear_away(&self, path: &VirtualPath) -> Result<()> {
        // It is declared here so that the lock is held until the file has been removed.
        let held;
        let opened = self.open(path, Opening::default().read(true)).await;
        // Its writer has finished. What is there by now would be the next one's.
        if opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(());
        }
        if let Ok(Some((file, node))) = opened {
            held = self.blocking(path, || hold(file)).await?;
            // A file that has no name is not held, so a new one may already have its id.
            if held.is_none()
                || self.describe(path).await?.is_none_or(|now| now.host_id != node.host_id)
            {
                return Ok(());
            }
        }
        if_there(self.perform(path, Action::Remove).await).map(drop)
    }
}
