//! Finding a path's state, and its content.

use std::{
    fs::File,
    io::{self, Read},
};

use agentfs_core::{
    Action, BackendExt, Bytes, Download, DownloadOptions, ErrorKind, Node, NodeKind, Opening,
    Outcome, Result, Version, VirtualPath,
};
use agentfs_kit::micros;

use super::{Tree, if_there, is_forbidden, node_of};
use crate::state::{ContentId, MAX_FILE_BYTES, State, Target, mode_of};

/// What was at a path when it was looked at.
#[derive(Debug, Clone)]
pub(crate) struct Seen {
    pub(crate) state: State,
    /// A store's directory has one, though its state is absent.
    pub(crate) node: Option<Node>,
    /// Only a store's file has one.
    pub(crate) version: Option<Version>,
}

#[derive(Debug)]
pub(crate) enum Content {
    Bytes(Bytes),
    /// A real file that is too large to hold.
    Large(File),
}

impl Seen {
    pub(crate) const NOTHING: Self = Self { state: State::Absent, node: None, version: None };

    fn new(state: State, node: Node) -> Self {
        Self { state, node: Some(node), version: None }
    }

    /// When it last changed, unless it is a directory.
    pub(crate) fn modified(&self) -> Option<i64> {
        let node = self.node.as_ref().filter(|node| node.kind != NodeKind::Dir)?;
        Some(micros::from_time(node.modified))
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.kind == NodeKind::Dir)
    }
}

/// Reads to the end, but not far past `size`, since a program may be writing all the while.
fn read_whole(file: File, size: u64) -> io::Result<(ContentId, Bytes)> {
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok((ContentId::of(&bytes), bytes.into()))
}

impl Tree {
    pub(crate) async fn look(&self, path: &VirtualPath) -> Result<Seen> {
        Ok(self.read(path).await?.0)
    }

    /// Gives a file's content too, unless it cannot be read.
    pub(crate) async fn read(&self, path: &VirtualPath) -> Result<(Seen, Option<Content>)> {
        let node = match self.describe_real(path).await? {
            None => return self.read_stored(path).await,
            Some(None) => return Ok((Seen::NOTHING, None)),
            Some(Some(node)) => node,
        };
        let state = match node.kind {
            NodeKind::File => return self.read_real(path, node).await,
            NodeKind::Dir => State::Dir { mode: mode_of(&node) },
            NodeKind::Link => match if_there(self.perform(path, Action::ReadLink).await)? {
                Some(Some(Outcome::Target(target))) => State::Link { target: Target::new(&target) },
                _ => return Ok((Seen::NOTHING, None)),
            },
            _ => State::Special,
        };
        Ok((Seen::new(state, node), None))
    }

    async fn read_real(&self, path: &VirtualPath, node: Node) -> Result<(Seen, Option<Content>)> {
        let seen = |id, node| Seen::new(State::File { id, mode: Some(mode_of(&node)) }, node);
        let (file, node) = match self.open(path, Opening::default().read(true)).await {
            Ok(Some(opened)) => opened,
            Ok(None) => return self.read_stored(path).await,
            Err(error) if is_forbidden(&error) => {
                return Ok((seen(ContentId::unread(&node), node), None));
            }
            Err(error) => return if_there::<()>(Err(error)).map(|_| (Seen::NOTHING, None)),
        };
        let size = node.size;
        if size > MAX_FILE_BYTES {
            return Ok((seen(ContentId::unread(&node), node), Some(Content::Large(file))));
        }
        let (id, bytes) = self.blocking(path, move || read_whole(file, size)).await?;
        Ok((seen(id, node), Some(Content::Bytes(bytes))))
    }

    async fn read_stored(&self, path: &VirtualPath) -> Result<(Seen, Option<Content>)> {
        let options = DownloadOptions::new().context(self.context.clone());
        self.as_read(path, self.backend.download_one(path, options).await).await
    }

    pub(super) async fn as_read(
        &self,
        path: &VirtualPath,
        file: Result<Download>,
    ) -> Result<(Seen, Option<Content>)> {
        let (entry, bytes) = match file {
            Ok(file) => (Some(file.entry), Some(file.bytes)),
            Err(e) if matches!(e.kind(), ErrorKind::IsADirectory | ErrorKind::TooLarge) => {
                (self.stat(path).await?, None)
            }
            Err(error) => (if_there(Err(error))?, None),
        };
        let Some(entry) = entry else { return Ok((Seen::NOTHING, None)) };
        let node = node_of(&entry);
        let state = match bytes.clone().filter(|_| entry.size <= MAX_FILE_BYTES) {
            _ if entry.is_dir => State::Absent,
            Some(bytes) => {
                let id = self.blocking(path, move || Ok(ContentId::of(&bytes))).await?;
                State::File { id, mode: None }
            }
            None => State::File { id: ContentId::unread(&node), mode: None },
        };
        Ok((Seen { state, node: Some(node), version: entry.version }, bytes.map(Content::Bytes)))
    }

    /// Gives `None` where there are no real files.
    pub(crate) async fn open(
        &self,
        path: &VirtualPath,
        opening: Opening,
    ) -> Result<Option<(File, Node)>> {
        match self.perform(path, Action::Open(opening)).await? {
            Some(Outcome::Opened(file, node)) => Ok(Some((file, node))),
            _ => Ok(None),
        }
    }
}
