//! Reading all the files of many namespaces, in order and in bounded memory.

use std::{sync::Arc, time::SystemTime};

use agentfs_core::{Bytes, DownloadOptions, Entry, ErrorKind, VirtualPath};
use anyhow::Result;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    spaces::{Name, Space},
    tasks::{AT_ONCE, in_background},
};
use crate::{
    batches::{batches, stop_if_down},
    progress::Progress,
};

const BYTES_IN_FLIGHT: u32 = 128 << 20;

/// A file with all that a store keeps of it. Its version is the store's own.
#[derive(Debug, Clone)]
pub(super) struct File {
    pub(super) path: VirtualPath,
    pub(super) bytes: Bytes,
    pub(super) created: Option<SystemTime>,
    pub(super) modified: Option<SystemTime>,
}

/// Some files of one namespace.
pub(super) struct Batch {
    pub(super) name: Name,
    pub(super) files: Vec<File>,
    pub(super) room: OwnedSemaphorePermit,
}

/// The memory that all batches have together. A larger file waits until it is alone.
#[derive(Clone)]
pub(super) struct Room(Arc<Semaphore>);

impl Room {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(BYTES_IN_FLIGHT as usize)))
    }

    pub(super) async fn take(self, bytes: u64) -> Result<OwnedSemaphorePermit> {
        Ok(self.0.acquire_many_owned(bytes.min(BYTES_IN_FLIGHT.into()) as u32).await?)
    }
}

/// `choose` lists the files to read from each namespace.
pub(super) fn read_all<F>(
    spaces: Vec<Space>,
    choose: impl Fn(Space) -> F,
    progress: &Progress,
) -> impl Stream<Item = Result<Batch>>
where
    F: Future<Output = Result<Vec<Entry>>> + Send + 'static,
{
    let total = spaces.len();
    let room = Room::new();
    let list = move |(space, number): (Space, usize)| {
        progress.describe(format!("namespace {number} of {total}"));
        let entries = in_background(choose(space.clone()));
        async move {
            let entries = entries.await?;
            let cut = batches(&entries, |it| it.size).map(|it| Ok((space.clone(), it.to_vec())));
            anyhow::Ok(stream::iter(cut.collect::<Vec<Result<_>>>()))
        }
    };
    // Room is taken in order, or later batches could hold all of it while an earlier one is awaited.
    let make_room = move |(space, entries): (Space, Vec<Entry>)| {
        let room = room.clone().take(entries.iter().map(|it| it.size).sum());
        async move { Ok((space, entries, room.await?)) }
    };
    let read = move |(space, entries, room)| {
        in_background(read_batch(space, entries, room, progress.clone()))
    };
    let listed = stream::iter(spaces.into_iter().zip(1..)).map(list).buffered(AT_ONCE);
    listed.try_flatten().and_then(make_room).map_ok(read).try_buffered(AT_ONCE)
}

async fn read_batch(
    space: Space,
    entries: Vec<Entry>,
    room: OwnedSemaphorePermit,
    progress: Progress,
) -> Result<Batch> {
    let paths: Vec<_> = entries.into_iter().map(|entry| entry.path).collect();
    let answers = space.files.download(&paths, DownloadOptions::new()).await;
    stop_if_down(&answers)?;
    let mut files = Vec::new();
    for answer in answers {
        match answer {
            Ok(file) => {
                let Entry { path, created, modified, .. } = file.entry;
                files.push(File { path, bytes: file.bytes, created, modified });
            }
            // It has been deleted since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => progress.failed(space.name.blame(error)),
        }
    }
    Ok(Batch { name: space.name, files, room })
}
