//! Saving what a plan replaces, and putting it back if the plan fails (rule V9).

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use agentfs_core::{Bytes, CallContext, Error, ErrorKind, Result, VirtualPath, async_trait};

use crate::{
    Content, ContentId, Fetcher, OnFailure, Origin, Plan, Request, Source, State, Task, Tree,
    apply::Run,
};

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
    async fn keep(&mut self, tree: &Tree<'_>, path: &VirtualPath, content: Content) -> Result<()> {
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

struct Restorer<'r, 'a>(&'r Saved, Tree<'a>);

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

impl<'a> Run<'_, 'a> {
    fn tree_with(&self, context: &CallContext) -> Tree<'a> {
        let mut tree = self.plan.tree.clone();
        tree.context = context.clone();
        tree
    }

    /// Keeps the content that these tasks are about to overwrite or remove.
    pub(crate) async fn save(&mut self, batch: &[(VirtualPath, Task)]) -> Result<()> {
        let OnFailure::TakeBack(context) = &self.on_failure else { return Ok(()) };
        let tree = self.tree_with(context);
        let mut requests = Vec::new();
        for (path, task) in batch.iter().filter(|(_, task)| task.destroys()) {
            // A file that is tried again may have its new content already.
            if self.saved.files.contains_key(path) {
                continue;
            }
            match &task.old {
                Some(bytes) => {
                    drop(self.saved.files.insert(path.clone(), Slot::Memory(bytes.clone())))
                }
                None => requests.extend(task.request_for_old(path)),
            }
        }
        let mut fetcher = Fetcher::new(&tree, &requests);
        while let Some(fetched) = fetcher.next().await {
            for (file, content) in fetched {
                match content {
                    Ok(content) => self.saved.keep(&tree, &file.from, content).await?,
                    Err(error) if error.is_retryable() => return Err(error),
                    // A file that may not be read may still be replaced. One that has changed fails
                    // its own precondition.
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }

    /// Applies the reverse of what has been made. Whatever another writer has changed since stays.
    pub(crate) async fn take_back(&mut self, context: CallContext) {
        let tree = self.tree_with(&context);
        let mut reverse = Plan::new(tree.clone());
        let arrivals: HashMap<_, _> = self.renames.iter().map(|(to, from)| (from, to)).collect();
        for (path, made) in &self.plan.made {
            let forward = self.plan.tasks.get(path);
            if let Some(Task { origin: Origin::Source(from, _), .. }) = forward
                && !self.source.still_has(from).await
            {
                continue;
            }
            let mut task = Task::new(made.after.clone(), made.before.state.clone());
            if let Some(to) = arrivals.get(path) {
                // A link that was renamed goes back in the same way.
                task.wanted = State::File { id: ContentId::unknown(), mode: task.wanted.mode() };
                task.origin = Origin::Moved((*to).clone());
            } else if task.wanted.content().is_some() && forward.is_none_or(Task::destroys) {
                task.origin = Origin::Source(path.clone(), made.before.size());
            }
            task.modified = made.before.node.as_ref().map(|node| node.modified);
            reverse.tasks.insert(path.clone(), task);
        }
        let restorer = Restorer(&self.saved, tree);
        // What it could not do stays in `made`, which is all that the caller needs.
        let _ = reverse.apply(&restorer, OnFailure::GoOn).await;
        for (path, task) in reverse.tasks {
            let is_back = match reverse.made.remove(&path) {
                _ if reverse.failures.contains_key(&path) => None,
                Some(made) => Some(made.after),
                None => (task.now.is_dir() || task.now.node.is_none() && task.wanted.is_absent())
                    .then_some(task.now),
            };
            if let Some(now) = is_back {
                self.plan.made.remove(&path);
                self.plan.restored.insert(path, now);
            }
        }
    }
}
