//! Reading all the files of many namespaces, in order and in bounded memory.

use std::{collections::HashSet, sync::Arc, time::SystemTime};

use agentfs_changes::{Seen, State, Tree};
use agentfs_core::{
    Bytes, CallContext, DownloadOptions, Entry, ErrorKind, Node, NodeKind, VirtualPath,
};
use anyhow::{Result, anyhow};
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

/// An entry as a listing has found it.
pub(super) type Listed = (VirtualPath, Seen);

/// A file, a link or a directory, with all that a store keeps of it. Its version is the store's own.
#[derive(Debug, Clone)]
pub(super) struct File {
    pub(super) path: VirtualPath,
    pub(super) state: State,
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

/// All that a copy of a namespace must have. What cannot be listed counts as a failure.
pub(super) async fn list(space: &Space, progress: &Progress) -> Result<Vec<Listed>> {
    let tree = Tree::new(space.files.clone(), CallContext::new().filter(space.own_paths.clone()));
    // The root's own mode is not copied, and asking for it would cost each namespace a request.
    let root = Entry::dir(VirtualPath::root());
    let scan = tree.scan_from(&root.path, Node::from(&root), |_| true, usize::MAX).await;
    let scan = scan.map_err(|error| space.name.blame(error))?;
    for gap in &scan.gaps {
        progress.failed(anyhow!("{}: {gap}", space.name));
    }
    let occupied = HashSet::<_>::from_iter(scan.nodes.keys().filter_map(VirtualPath::parent));
    let mut listed = Vec::new();
    for (path, node) in scan.nodes {
        let is_wanted = match node.kind {
            NodeKind::File | NodeKind::Link => true,
            // An ordinary directory comes with what it holds.
            NodeKind::Dir => !path.is_root() && (node.mode != 0o755 || !occupied.contains(&path)),
            _ => false,
        };
        if is_wanted {
            let seen = tree.glance(&path, Some(node)).await?;
            listed.extend((!seen.state.is_absent()).then_some((path, seen)));
        }
    }
    Ok(listed)
}

/// `choose` lists the files to read from each namespace.
pub(super) fn read_all<F>(
    spaces: Vec<Space>,
    choose: impl Fn(Space) -> F,
    progress: &Progress,
) -> impl Stream<Item = Result<Batch>>
where
    F: Future<Output = Result<Vec<Listed>>> + Send + 'static,
{
    let total = spaces.len();
    let room = Room::new();
    let list = move |(space, number): (Space, usize)| {
        progress.describe(format!("namespace {number} of {total}"));
        let entries = in_background(choose(space.clone()));
        async move {
            let entries = entries.await?;
            let cut =
                batches(&entries, |it| it.1.size()).map(|it| Ok((space.clone(), it.to_vec())));
            anyhow::Ok(stream::iter(cut.collect::<Vec<Result<_>>>()))
        }
    };
    // Room is taken in order, or later batches could hold all of it while an earlier one is awaited.
    let make_room = move |(space, entries): (Space, Vec<Listed>)| {
        let room = room.clone().take(entries.iter().map(|it| it.1.size()).sum());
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
    entries: Vec<Listed>,
    room: OwnedSemaphorePermit,
    progress: Progress,
) -> Result<Batch> {
    let (plain, others): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|(_, seen)| seen.state.content().is_some());
    let paths = Vec::from_iter(plain.iter().map(|(path, _)| path.clone()));
    let answers = space.files.download(&paths, DownloadOptions::new()).await;
    stop_if_down(&answers)?;
    let mut files = Vec::new();
    for (path, Seen { state, .. }) in others {
        files.push(File { path, state, bytes: Bytes::new(), created: None, modified: None });
    }
    for (answer, (_, Seen { state, .. })) in answers.into_iter().zip(plain) {
        match answer {
            Ok(file) => {
                let Entry { path, created, modified, .. } = file.entry;
                files.push(File { path, state, bytes: file.bytes, created, modified });
            }
            // It has been deleted since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => progress.failed(space.name.blame(error)),
        }
    }
    Ok(Batch { name: space.name, files, room })
}
