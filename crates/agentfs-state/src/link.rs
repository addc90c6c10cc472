//! One process's hold on a thread, through which it reads and saves checkpoints.

use std::{sync::Arc, time::Duration};

use agentfs_core::{Backend, Bytes, Download, DownloadOptions, ErrorKind, Result, VirtualPath};
use agentfs_kit::{Get, Namespace, Signature, namespace_key, unblock};
use tokio::sync::{Mutex, OnceCell};

use crate::{
    checkpoint::{Archive, Checkpoint, about_thread, damaged},
    owner::{Owner, thread_dir},
    storage::TreeHolder,
    tree::{File, FileMap},
};

/// Where threads are stored. A thread's own directory is found later, by asking the backend.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) owner: Option<Owner>,
    /// The segments of the prefix, for a state that is not the default backend.
    pub(crate) mount: Option<Namespace>,
}

pub(crate) struct ThreadLink {
    location: Location,
    id: Namespace,
    /// See [`Archive::keeps_bytes`].
    keeps_bytes: bool,
    /// It is found on first use, so that a store which is down at start-up fails only its paths.
    archive: OnceCell<Archive>,
    /// The latest checkpoint that this process has read or written.
    pub(crate) saved: Mutex<Checkpoint>,
}

impl ThreadLink {
    pub(crate) fn new(location: Location, id: Namespace, keeps_bytes: bool) -> Self {
        Self { location, id, keeps_bytes, archive: OnceCell::new(), saved: Mutex::default() }
    }

    pub(crate) async fn archive(&self) -> Result<&Archive> {
        let Location { backend, owner, mount } = &self.location;
        let find = || async {
            let plain = thread_dir(&self.id)?;
            let mut dir = match owner {
                Some(owner) => owner.find(&**backend, &self.id).await.map_err(about_thread)?,
                None => plain.clone(),
            };
            if let Some(mount) = mount {
                // Inside the thread's own directory, so that it goes when the thread does.
                dir = dir.join(&format!("mounts/{}{plain}", namespace_key(mount)))?;
            }
            Ok(Archive { backend: backend.clone(), dir, keeps_bytes: self.keeps_bytes })
        };
        self.archive.get_or_try_init(find).await
    }

    /// Fails with `NotFound` if a newer checkpoint has cleared a blob away.
    async fn fetch_from(&self, tree: &FileMap, gets: &[Get]) -> Result<Vec<Option<Download>>> {
        let blob_of = |get: &Get| -> Option<VirtualPath> {
            tree.get(&get.path).filter(|file| file.entry.size <= get.max_bytes)?.blob.clone()
        };
        let blobs: Vec<_> = gets.iter().filter_map(blob_of).collect();
        let mut blobs =
            self.location.backend.download(&blobs, DownloadOptions::new()).await.into_iter();

        let mut downloads = Vec::new();
        let mut unsigned = Vec::<(Arc<File>, Bytes)>::new();
        for get in gets {
            let Some(file) = tree.get(&get.path) else {
                downloads.push(None);
                continue;
            };
            let mut bytes = Bytes::new();
            if blob_of(get).is_some() {
                bytes = blobs.next().ok_or_else(damaged)??.bytes;
                // A search has listed it, and the next one may be spared fetching it.
                if get.listed.is_some() && file.signature.get().is_none() {
                    unsigned.push((file.clone(), bytes.clone()));
                }
            }
            downloads.push(Some(Download::new(file.entry.clone(), bytes)));
        }
        if !unsigned.is_empty() {
            unblock(move || {
                for (file, bytes) in unsigned {
                    file.signature.get_or_init(|| Signature::of(&bytes));
                }
                Ok(())
            })
            .await?;
        }
        Ok(downloads)
    }
}

impl TreeHolder for ThreadLink {
    fn is_scratch(&self) -> bool {
        false
    }

    async fn tree(&self) -> Result<FileMap> {
        let mut saved = self.saved.lock().await;
        *saved = self.archive().await?.pull(&saved).await?;
        Ok(saved.tree.clone())
    }

    async fn fetch(&self, gets: &[Get]) -> Result<Vec<Option<Download>>> {
        let mut tree = self.tree().await?;
        loop {
            let missing = match self.fetch_from(&tree, gets).await {
                Err(error) if error.kind() == ErrorKind::NotFound => error,
                fetched => return fetched.map_err(about_thread),
            };
            let latest = self.tree().await?;
            if gets.iter().all(|get| latest.get(&get.path) == tree.get(&get.path)) {
                return Err(damaged().with_source(missing));
            }
            tree = latest;
        }
    }

    async fn change<T: Send>(
        &self,
        change: impl Fn(&mut FileMap) -> Result<T> + Send + Sync,
    ) -> Result<T> {
        let archive = self.archive().await?;
        let mut saved = self.saved.lock().await;
        // The adapter's timeout bounds this loop.
        loop {
            *saved = archive.pull(&saved).await?;
            let mut tree = saved.tree.clone();
            let answer = change(&mut tree)?;
            if let Some(next) = archive.push(&saved, tree).await? {
                *saved = next;
                return Ok(answer);
            }
            // Another process saved first. A random pause keeps the two from colliding again.
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..50))).await;
        }
    }
}

agentfs_kit::debug_only!(ThreadLink { location, id });
