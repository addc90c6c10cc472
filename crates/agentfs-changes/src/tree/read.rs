//! Finding a path's state, and its content.

use std::{
    fs::File,
    io::{self, Read, Seek},
};

use agentfs_core::{
    Action, BackendExt, Bytes, Download, DownloadOptions, ErrorKind, Node, NodeKind, Opening,
    Outcome, Result, Version, VirtualPath,
};

use super::{Tree, if_there, is_forbidden};
use crate::{ContentId, MAX_FILE_BYTES, State, Target};

/// What was at a path when it was looked at.
#[derive(Debug, Clone)]
pub struct Seen {
    /// Its state.
    pub state: State,
    /// A directory that is there only because of what it holds has one, though it is absent.
    pub node: Option<Node>,
}

/// A file's bytes.
#[derive(Debug)]
pub enum Content {
    /// They are in memory.
    Bytes(Bytes),
    /// They are in a real file that is too large to hold.
    Large(File),
}

impl Content {
    /// How many bytes it has. It blocks.
    pub(crate) fn size(&self) -> io::Result<u64> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.len() as u64),
            Self::Large(file) => Ok(file.metadata()?.len()),
        }
    }

    /// Its hash, unless it is too large to have one. It blocks.
    pub fn hash(&mut self) -> Option<ContentId> {
        match self {
            Self::Bytes(bytes) => Some(ContentId::of(bytes)),
            Self::Large(file) if file.metadata().ok()?.len() > MAX_FILE_BYTES => None,
            Self::Large(file) => {
                let hash = blake3::Hasher::new().update_reader(&*file).map(|it| it.finalize());
                file.rewind().and(hash).ok().map(ContentId::from)
            }
        }
    }
}

impl Seen {
    /// Nothing is there.
    pub const NOTHING: Self = Self { state: State::Absent, node: None };

    /// `node` has `state`.
    pub fn new(state: State, node: Node) -> Self {
        Self { state, node: Some(node) }
    }

    /// A file that has not been read, and so is known by its size and time.
    pub fn unread(node: Node) -> Self {
        let mode = (!node.is_implied).then(|| mode_of(&node));
        Self::new(State::File { id: ContentId::unread(&node), mode }, node)
    }

    fn hashed(id: ContentId, node: Node) -> Self {
        Self::new(State::File { id, mode: Some(mode_of(&node)) }, node)
    }

    /// What it is.
    pub fn kind(&self) -> Option<NodeKind> {
        self.node.as_ref().map(|node| node.kind)
    }

    /// Whether it is a directory of any sort.
    pub fn is_dir(&self) -> bool {
        self.kind() == Some(NodeKind::Dir)
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.node.as_ref().map_or(0, |node| node.size)
    }

    /// Its version, if the backend has given one.
    pub fn version(&self) -> Option<&Version> {
        self.node.as_ref()?.version.as_ref()
    }
}

/// The mode that programs find a stored file to have, if it has been given none.
pub fn implied_mode(content: &[u8]) -> u32 {
    if content.starts_with(b"#!") { 0o755 } else { 0o644 }
}

/// The bits that can be put back. A backend never sets the set-id ones.
fn mode_of(node: &Node) -> u32 {
    node.mode & 0o1777
}

/// Reads to the end, but not far past `size`, since a program may be writing all the while.
fn read_whole(mut file: &File, size: u64) -> io::Result<(ContentId, Bytes)> {
    // One call gives a file that has kept its size, and shows that it has.
    let mut bytes = vec![0; size as usize + 1];
    let length = file.read(&mut bytes)?;
    bytes.truncate(length);
    if length as u64 != size {
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    }
    Ok((ContentId::of(&bytes), bytes.into()))
}

impl Tree<'_> {
    /// The state of a `node` that a scan has found at `path`. A file is not read.
    pub async fn glance(&self, path: &VirtualPath, node: Option<Node>) -> Result<Seen> {
        let Some(node) = node else { return Ok(Seen::NOTHING) };
        let state = match node.kind {
            NodeKind::File => return Ok(Seen::unread(node)),
            NodeKind::Dir if node.is_implied => State::Absent,
            NodeKind::Dir => State::Dir { mode: mode_of(&node) },
            NodeKind::Link => match if_there(self.perform(path, Action::ReadLink).await)? {
                Some(Some(Outcome::Target(target))) => State::Link { target: Target::new(&target) },
                _ => return Ok(Seen::NOTHING),
            },
            _ => State::Special,
        };
        Ok(Seen::new(state, node))
    }

    /// The state of `path`, with a file's hash.
    pub async fn look(&self, path: &VirtualPath) -> Result<Seen> {
        Ok(self.read(path).await?.0)
    }

    /// Gives a file's content too, unless it cannot be read.
    pub async fn read(&self, path: &VirtualPath) -> Result<(Seen, Option<Content>)> {
        match self.describe_node(path).await? {
            None => self.read_whole_file(path).await,
            Some(Some(node)) if node.kind == NodeKind::File => self.read_file(path, node).await,
            Some(node) => Ok((self.glance(path, node).await?, None)),
        }
    }

    async fn read_file(&self, path: &VirtualPath, node: Node) -> Result<(Seen, Option<Content>)> {
        let opened = match node.host_id {
            Some(_) => self.open(path, Opening::default().read(true)).await,
            None => Ok(None),
        };
        let (file, node) = match opened {
            Ok(Some(opened)) => opened,
            Ok(None) => {
                let (whole, content) = self.read_whole_file(path).await?;
                let Some(id) = whole.state.content() else { return Ok((whole, content)) };
                let mut node = node;
                node.version = whole.version().cloned();
                if let Some(Content::Bytes(bytes)) = content.as_ref().filter(|_| node.is_implied) {
                    node.mode = implied_mode(bytes);
                }
                return Ok((Seen::hashed(id.clone(), node), content));
            }
            Err(error) if is_forbidden(&error) => return Ok((Seen::unread(node), None)),
            Err(error) => return if_there::<()>(Err(error)).map(|_| (Seen::NOTHING, None)),
        };
        self.read_open(path, file, node).await
    }

    /// As [`read`](Self::read), for a path that is most likely a real file, or nothing.
    pub async fn read_real(&self, path: &VirtualPath) -> Result<(Seen, Option<Content>)> {
        match self.open(path, Opening::default().read(true)).await {
            Ok(Some((file, node))) => self.read_open(path, file, node).await,
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((Seen::NOTHING, None)),
            _ => self.read(path).await,
        }
    }

    /// The same, for the `file` that has been opened at `path`.
    async fn read_open(
        &self,
        path: &VirtualPath,
        file: File,
        node: Node,
    ) -> Result<(Seen, Option<Content>)> {
        let size = node.size;
        if size > MAX_FILE_BYTES {
            return Ok((Seen::unread(node), Some(Content::Large(file))));
        }
        let (id, bytes) = self.blocking(path, move || read_whole(&file, size)).await?;
        Ok((Seen::hashed(id, node), Some(Content::Bytes(bytes))))
    }

    /// As [`read`](Self::read), in one request, and so with no mode.
    pub async fn read_whole_file(&self, path: &VirtualPath) -> Result<(Seen, Option<Content>)> {
        let options = DownloadOptions::new().context(self.context.clone());
        self.as_read(path, self.backend.download_one(path, options).await).await
    }

    /// The same, from the answer to a download.
    pub async fn as_read(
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
        let mut seen = self.glance(path, entry.as_ref().map(Node::from)).await?;
        if let Some(bytes) = bytes.clone().filter(|_| seen.size() <= MAX_FILE_BYTES) {
            seen.state = State::File { id: self.hash(path, bytes).await?, mode: None };
        }
        Ok((seen, bytes.map(Content::Bytes)))
    }

    /// Names the bytes of `path`, without holding up the runtime.
    pub async fn hash(&self, path: &VirtualPath, bytes: Bytes) -> Result<ContentId> {
        // Fewer take about as long as handing them to another thread.
        if bytes.len() <= 256 << 10 {
            return Ok(ContentId::of(&bytes));
        }
        self.blocking(path, move || Ok(ContentId::of(&bytes))).await
    }

    /// Whether two contents that are meant for `path` have the same bytes.
    pub async fn are_same(&self, path: &VirtualPath, a: Content, b: Content) -> Result<bool> {
        if let (Content::Bytes(a), Content::Bytes(b)) = (&a, &b) {
            return Ok(a == b);
        }
        let hash = |content| match content {
            Content::Bytes(bytes) => Ok(blake3::hash(&bytes)),
            Content::Large(file) => {
                blake3::Hasher::new().update_reader(file).map(|it| it.finalize())
            }
        };
        self.blocking(path, move || Ok(hash(a)? == hash(b)?)).await
    }

    /// Gives `None` where there are no real files.
    pub async fn open(&self, path: &VirtualPath, opening: Opening) -> Result<Option<(File, Node)>> {
        match self.perform(path, Action::Open(opening)).await? {
            Some(Outcome::Opened(file, node)) => Ok(Some((file, node))),
            _ => Ok(None),
        }
    }
}
