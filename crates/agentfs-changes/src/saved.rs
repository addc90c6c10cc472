//! The content that a plan has replaced, which is kept until the plan ends.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use agentfs_core::{Bytes, Error, ErrorKind, Result, VirtualPath, async_trait};

use crate::{Content, Request, Source, Tree};

/// Beyond this, old content goes to a temporary file that has no name.
const MEMORY_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Saved {
    files: HashMap<VirtualPath, Slot>,
    in_memory: usize,
    spool: Option<Arc<File>>,
    spooled: u64,
}

enum Slot {
    Memory(Bytes),
    /// A real file keeps its content for as long as it is open.
    Open(File),
    Spooled {
        at: u64,
        length: usize,
    },
}

impl Saved {
    pub(crate) fn has(&self, path: &VirtualPath) -> bool {
        self.files.contains_key(path)
    }

    /// Keeps bytes that are in memory anyway.
    pub(crate) fn share(&mut self, path: &VirtualPath, bytes: &Bytes) {
        self.files.insert(path.clone(), Slot::Memory(bytes.clone()));
    }

    pub(crate) async fn keep(
        &mut self,
        tree: &Tree<'_>,
        path: &VirtualPath,
        content: Content,
    ) -> Result<()> {
        let slot = match content {
            Content::Large(file) => Slot::Open(file),
            Content::Bytes(bytes) if self.in_memory + bytes.len() <= MEMORY_BYTES => {
                self.in_memory += bytes.len();
                Slot::Memory(bytes)
            }
            Content::Bytes(bytes) => {
                let (spool, at, length) = (self.spool.clone(), self.spooled, bytes.len());
                let write = move || {
                    let spool = spool.map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
                    (&*spool).write_all(&bytes).map(|()| spool)
                };
                self.spool = Some(tree.blocking(path, write).await?);
                self.spooled += length as u64;
                Slot::Spooled { at, length }
            }
        };
        self.files.insert(path.clone(), slot);
        Ok(())
    }

    async fn content(&self, tree: &Tree<'_>, path: &VirtualPath) -> Result<Content> {
        match (self.files.get(path), self.spool.clone()) {
            (Some(Slot::Memory(bytes)), _) => Ok(Content::Bytes(bytes.clone())),
            (Some(Slot::Open(file)), _) => {
                let file = file.try_clone();
                tree.blocking(path, || file.map(Content::Large)).await
            }
            (Some(&Slot::Spooled { at, length }), Some(spool)) => {
                let read = move || -> io::Result<_> {
                    let mut bytes = vec![0; length];
                    spool.read_exact_at(&mut bytes, at)?;
                    Ok(Content::Bytes(bytes.into()))
                };
                tree.blocking(path, read).await
            }
            _ => Err(Error::new(ErrorKind::NotFound, "could not be read beforehand").at(path)),
        }
    }
}

/// What has been saved, as the source of the plan that puts it back.
pub(crate) struct Restorer<'r, 'a>(pub(crate) &'r Saved, pub(crate) Tree<'a>);

#[async_trait]
impl Source for Restorer<'_, '_> {
    async fn fetch(&self, files: &[Request]) -> Vec<Result<Content>> {
        let mut contents = Vec::with_capacity(files.len());
        for file in files {
            contents.push(self.0.content(&self.1, &file.from).await);
        }
        contents
    }
}
