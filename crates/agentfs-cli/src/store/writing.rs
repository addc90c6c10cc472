//! Putting files in a store with their times, and reading them back (rule N7).

use std::time::SystemTime;

use agentfs_config::{Opener, Store};
use agentfs_core::{
    Download, DownloadOptions, Error, ErrorKind, Precondition, Upload, UploadOptions, Version,
};
use agentfs_kit::{
    catalog::{self, NAMES},
    micros,
};
use anyhow::Result;

use super::{
    reading::{Batch, File},
    spaces::Space,
};
use crate::{batches::stop_if_down, progress::Progress};

/// The store that files go to.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) store: Store,
    overwrite: bool,
    progress: Progress,
}

/// A file to write, and the version that it replaces.
struct Pending {
    file: File,
    replaces: Option<Version>,
}

impl Target {
    pub(super) async fn open(
        opener: &Opener,
        url: &str,
        overwrite: bool,
        progress: &Progress,
    ) -> Result<Self> {
        let store = opener.create_store(url).await?;
        if !store.catalog.keeps_times() {
            progress.note("an object store sets its own times, so the files will have today's");
        }
        Ok(Self { store, overwrite, progress: progress.clone() })
    }

    /// Only an outage is an error. Any other failure is counted, and the rest go on.
    pub(super) async fn receive(self, batch: Batch) -> Result<()> {
        let Batch { name, files, room: _room } = batch;
        let write = async {
            let space = Space::of(&self.store, name.clone())?;
            if let Some(namespace) = &name.namespace {
                catalog::record_name(&*self.store.catalog.files(NAMES)?, namespace).await?;
            }
            let pending = self.compare(&space, files).await?;
            let pending = self.set_creation_times(&space, pending).await?;
            let written = self.put(&space, pending, |file| file.modified).await?;
            self.verify(&space, written).await
        };
        match write.await {
            Err(error) if error.is_retryable() => return Err(error.into()),
            Err(error) => self.progress.failed(error),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Leaves out what is there already, and what must not be replaced.
    async fn compare(&self, space: &Space, files: Vec<File>) -> Result<Vec<Pending>, Error> {
        let answers = read(space, files.iter()).await?;
        let mut pending = Vec::new();
        for (file, there) in files.into_iter().zip(answers) {
            let refuse =
                |why| self.fail(space, Error::new(ErrorKind::AlreadyExists, why).at(&file.path));
            match there {
                _ if !space.own_paths.admits(&file.path) => {
                    refuse("in the target, this path would be inside a namespace");
                }
                Ok(there) if self.is_same(&file, &there) => {
                    self.progress.unchanged(file.bytes.len() as u64);
                }
                // Times cannot tell an earlier copy from one that was edited before the source was.
                Ok(there) if self.overwrite || there.bytes == file.bytes => {
                    pending.push(Pending { file, replaces: there.entry.version });
                }
                Ok(_) => refuse("the target has other content there. --overwrite replaces it"),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    pending.push(Pending { file, replaces: None });
                }
                Err(error) => self.fail(space, error),
            }
        }
        Ok(pending)
    }

    /// A file's first write gives it its creation time. That write has the real bytes too, so a
    /// run that is cut short leaves no wrong content.
    async fn set_creation_times(
        &self,
        space: &Space,
        pending: Vec<Pending>,
    ) -> Result<Vec<Pending>, Error> {
        let needs_it = |Pending { file, replaces }: &Pending| {
            self.store.catalog.keeps_times()
                && replaces.is_none()
                && file.created.is_some()
                && file.created != file.modified
        };
        let (new, mut rest): (Vec<_>, Vec<_>) = pending.into_iter().partition(needs_it);
        rest.extend(self.put(space, new, |file| file.created).await?);
        Ok(rest)
    }

    /// Gives the files that were written, each with its new version.
    async fn put(
        &self,
        space: &Space,
        pending: Vec<Pending>,
        time: fn(&File) -> Option<SystemTime>,
    ) -> Result<Vec<Pending>, Error> {
        let as_upload = |Pending { file, replaces }: &Pending| {
            let mut upload = Upload::new(file.path.clone(), file.bytes.clone());
            upload.modified = time(file);
            upload.precondition(Precondition::unchanged(replaces.clone()))
        };
        let uploads = pending.iter().map(as_upload).collect();
        let answers = space.files.upload(uploads, UploadOptions::new()).await;
        stop_if_down(&answers)?;
        let mut written = Vec::new();
        for (Pending { file, .. }, answer) in pending.into_iter().zip(answers) {
            match answer {
                Ok(new) => written.push(Pending { file, replaces: Some(new.version) }),
                Err(error) => self.fail(space, error),
            }
        }
        Ok(written)
    }

    async fn verify(&self, space: &Space, written: Vec<Pending>) -> Result<(), Error> {
        let answers = read(space, written.iter().map(|it| &it.file)).await?;
        for (Pending { file, .. }, there) in written.iter().zip(answers) {
            match there {
                Ok(there) if there.bytes == file.bytes => {
                    self.progress.copied(file.bytes.len() as u64);
                }
                Ok(_) => {
                    let why = "it was written, but read back with other bytes";
                    self.fail(space, Error::new(ErrorKind::Other, why).at(&file.path));
                }
                Err(error) => self.fail(space, error),
            }
        }
        Ok(())
    }

    fn is_same(&self, file: &File, there: &Download) -> bool {
        let has_its_time = is_same_time(file.modified, there.entry.modified);
        there.bytes == file.bytes && (has_its_time || !self.store.catalog.keeps_times())
    }

    fn fail(&self, space: &Space, error: Error) {
        self.progress.failed(space.name.blame(error));
    }
}

async fn read(
    space: &Space,
    files: impl Iterator<Item = &File>,
) -> Result<Vec<Result<Download, Error>>, Error> {
    let paths: Vec<_> = files.map(|file| file.path.clone()).collect();
    let answers = space.files.download(&paths, DownloadOptions::new()).await;
    stop_if_down(&answers)?;
    Ok(answers)
}

/// A disk has nanoseconds, and the other stores do not.
pub(super) fn is_same_time(a: Option<SystemTime>, b: Option<SystemTime>) -> bool {
    a.map(micros::from_time) == b.map(micros::from_time)
}
