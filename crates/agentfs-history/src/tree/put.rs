//! Giving a path a state. Each change is refused if the path is no longer as it was seen.

use std::{
    fs::{File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    sync::Arc,
    time::SystemTime,
};

use agentfs_core::{
    Action, BackendExt, Bytes, DeleteOptions, Error, ErrorKind, NodeChange, NodeKind, Opening,
    Precondition, Result, TransferOptions, Upload, UploadOptions, VirtualPath,
};
use agentfs_kit::Settings;

use super::{Content, Seen, Tree, if_there, is_real};
use crate::{
    state::{State, Target},
    unless_missing,
};

/// A file that is about to be put somewhere.
pub(crate) struct NewFile {
    pub(crate) content: Content,
    pub(crate) mode: Option<u32>,
    /// The default is now.
    pub(crate) modified: Option<SystemTime>,
    /// Whether it must outlast a power cut, as it must if its source is about to go.
    pub(crate) is_synced: bool,
}

/// Where a file is written before it is renamed to `path`. The name is the same each time, so a
/// second try clears away what a kill has left.
fn unfinished_name(path: &VirtualPath) -> Result<VirtualPath> {
    let hash = blake3::hash(path.name().as_bytes()).to_hex();
    path.parent().unwrap_or_else(VirtualPath::root).join(&format!(".agentfs-new-{}", &hash[..8]))
}

/// Waits for whoever else holds an unfinished file, and gives it back if it still has a name.
fn hold(file: File) -> io::Result<Option<File>> {
    // Where there are no locks, two processes must not copy one file at once.
    let _ = file.lock();
    if file.metadata()?.nlink() == 0 {
        return Ok(None);
    }
    Ok(Some(file))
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
    if new.is_synced { file.sync_all() } else { Ok(()) }
}

fn holds_no_links(path: &VirtualPath) -> Error {
    Error::new(ErrorKind::Unsupported, "is a link, which only a disk can hold").at(path)
}

impl Tree {
    /// Fails if a real file is no longer as it was `seen`. A store checks its own, by their
    /// versions.
    async fn check_unchanged(&self, path: &VirtualPath, seen: &Seen) -> Result<()> {
        let Some(then) = seen.node.as_ref().filter(|node| is_real(node)) else { return Ok(()) };
        let now = self.describe(path).await?;
        // Its change time is no guide, since another of its hard links may just have gone.
        let marks = |node: &agentfs_core::Node| (node.host_id, node.size, node.modified);
        if then.kind != NodeKind::Dir && now.as_ref().map(marks) != Some(marks(then)) {
            return Err(Precondition::Any.failure(path));
        }
        Ok(())
    }

    /// `old` is a file, or nothing. Missing parents are made.
    pub(crate) async fn put_file(
        &self,
        path: &VirtualPath,
        new: NewFile,
        old: &Seen,
    ) -> Result<()> {
        self.check_unchanged(path, old).await?;
        // An upload keeps the old file's owner, but refuses one that is read-only or over the limit.
        if let (Content::Bytes(bytes), State::File { mode: Some(mode), .. }) =
            (&new.content, &old.state)
            && mode & 0o200 != 0
            && self.check_size(path, bytes.len() as u64).is_ok()
        {
            self.upload(path, bytes.clone(), Precondition::Any).await?;
            return self.set_mode(path, new.mode.filter(|new| new != mode)).await;
        }
        let unfinished = unfinished_name(path)?;
        let Some(file) = self.create(&unfinished, new.mode.unwrap_or(0o666)).await? else {
            return self.put_stored(path, new.content, old).await;
        };
        // It is held until it has gone. After that, the name may be another process's unfinished file.
        let held = Arc::new(file);
        let put = async {
            let file = held.clone();
            self.blocking(path, move || fill(&file, new)).await?;
            self.rename(&unfinished, path, !old.state.is_absent()).await
        };
        let put = put.await;
        if put.is_err() {
            let _ = self.perform(&unfinished, Action::Remove).await;
        }
        put.map_err(|error| error.at(path))
    }

    fn check_size(&self, path: &VirtualPath, size: u64) -> Result<()> {
        Settings::of_mount(&self.backend.capabilities(), path).check_size(path, size)
    }

    /// Reads a large file for a store, if the store can take it.
    async fn read_large(&self, path: &VirtualPath, file: File) -> Result<Bytes> {
        let (file, size) =
            self.blocking(path, move || file.metadata().map(|it| (file, it.len()))).await?;
        self.check_size(path, size)?;
        let read = move || {
            let mut bytes = Vec::new();
            file.take(size).read_to_end(&mut bytes)?;
            Ok(bytes.into())
        };
        self.blocking(path, read).await
    }

    async fn put_stored(&self, path: &VirtualPath, content: Content, old: &Seen) -> Result<()> {
        let bytes = match content {
            Content::Bytes(bytes) => bytes,
            Content::Large(file) => self.read_large(path, file).await?,
        };
        // A backend may keep empty directories, and yet give no real files.
        if old.is_dir() {
            agentfs_kit::delete_empty_dirs(&*self.backend, path, self.context.clone()).await?;
        }
        let precondition = match (&old.version, &old.state) {
            (None, State::File { .. }) => Precondition::Any,
            (version, _) => Precondition::unchanged(version.clone()),
        };
        self.upload(path, bytes, precondition).await
    }

    pub(crate) async fn upload(
        &self,
        path: &VirtualPath,
        bytes: Bytes,
        precondition: Precondition,
    ) -> Result<()> {
        let file = Upload::new(path.clone(), bytes).precondition(precondition);
        let options = UploadOptions::new().context(self.context_at(path));
        self.backend.upload_one(file, options).await.map(drop)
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

    pub(crate) async fn rename(
        &self,
        from: &VirtualPath,
        to: &VirtualPath,
        overwrite: bool,
    ) -> Result<()> {
        let mut options = TransferOptions::moving().overwrite(overwrite).is_system_call(true);
        options.source_filter = agentfs_kit::without_links(from);
        options.destination_filter = agentfs_kit::without_links(to);
        let options = options.context(self.context.clone());
        agentfs_kit::transfer(&*self.backend, from, to, options).await.map(drop)
    }

    pub(crate) async fn make_parents(&self, path: &VirtualPath) -> Result<()> {
        for dir in self.missing_parents(path).await?.iter().rev() {
            self.make_dir(dir, 0o777).await?;
        }
        Ok(())
    }

    /// The directories above `path` that are not there, nearest first.
    pub(crate) async fn missing_parents(&self, path: &VirtualPath) -> Result<Vec<VirtualPath>> {
        let mut missing = Vec::new();
        for dir in path.ancestors() {
            match self.describe_real(&dir).await? {
                Some(None) => missing.push(dir),
                _ => break,
            }
        }
        Ok(missing)
    }

    /// The umask narrows `mode`. It is no error if the directory is there, or this is a store.
    pub(crate) async fn make_dir(&self, path: &VirtualPath, mode: u32) -> Result<()> {
        let Err(error) = self.perform(path, Action::MakeDir(mode)).await else { return Ok(()) };
        match self.describe(path).await? {
            Some(node) if node.kind == NodeKind::Dir => Ok(()),
            _ => Err(error),
        }
    }

    pub(crate) async fn make_link(&self, path: &VirtualPath, target: &Target) -> Result<()> {
        self.make_parents(path).await?;
        let made = self.perform(path, Action::MakeLink(target.path())).await?;
        made.map(drop).ok_or_else(|| holds_no_links(path))
    }

    /// Fails where there are no real files.
    pub(crate) async fn check_may_be_link(&self, path: &VirtualPath) -> Result<()> {
        self.describe_real(path).await?.map(drop).ok_or_else(|| holds_no_links(path))
    }

    pub(crate) async fn set_mode(&self, path: &VirtualPath, mode: Option<u32>) -> Result<()> {
        if mode.is_none() {
            return Ok(());
        }
        let mut change = NodeChange::default();
        change.mode = mode;
        self.perform(path, Action::Change(change)).await.map(drop)
    }

    /// Removes anything but a directory.
    pub(crate) async fn remove(&self, path: &VirtualPath, seen: &Seen) -> Result<()> {
        self.check_unchanged(path, seen).await?;
        if self.perform(path, Action::Remove).await?.is_none() {
            let precondition = Precondition::unchanged(seen.version.clone());
            let options = DeleteOptions::new().precondition(precondition);
            self.backend.delete(path, options.context(self.context.clone())).await?;
        }
        Ok(())
    }

    /// Says whether it has gone, which it does only if it is empty.
    pub(crate) async fn remove_dir(&self, path: &VirtualPath) -> Result<bool> {
        match if_there(self.children(path).await)? {
            None => return Ok(true),
            Some(Some(children)) if children.named.is_empty() && children.unnameable == 0 => {}
            Some(_) => return Ok(false),
        }
        self.perform(path, Action::RemoveDir).await.map(|_| true)
    }

    /// Lets the owner delete what is in the read-only directories at and beneath `top`.
    pub(crate) async fn unlock_dirs(&self, top: &VirtualPath) -> Result<()> {
        for (path, node) in self.walk(top, |_| true).await?.nodes {
            if node.kind == NodeKind::Dir {
                self.set_mode(&path, Some(node.mode | 0o700)).await?;
            }
        }
        Ok(())
    }

    /// Deletes a file or a tree, if it is there.
    pub(crate) async fn delete(&self, path: &VirtualPath) -> Result<()> {
        let options = DeleteOptions::new().context(self.context.clone());
        unless_missing(self.backend.delete(path, options).await).map(drop)
    }
}
