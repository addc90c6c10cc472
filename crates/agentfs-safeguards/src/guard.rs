//! What all the calls of one [`Safeguards`](crate::Safeguards) share.

use std::{collections::BTreeSet, io::Read, sync::Arc};

use agentfs_core::{
    Action, Backend, BackendExt, Bytes, CallContext, DownloadOptions, Error, ErrorKind, LsOptions,
    NodeKind, Opening, Outcome, Result, StatOptions, VirtualPath,
};
use agentfs_kit::{
    CallContextExt, OpenDirs, WritesUnheard, has_writers, ignores::MAX_INDEX_BYTES, unblock,
};
use parking_lot::Mutex;

use crate::{
    area::{Area, Spot},
    autorun::{Places, Versions},
    git::Git,
    ledger::Ledger,
    secrets::Secrets,
};

#[derive(Debug)]
pub(crate) struct Guard {
    pub(crate) backend: Arc<dyn Backend>,
    /// Every mount, in order, so that a nested one follows the one that it is in.
    mounts: Vec<(VirtualPath, Option<Area>)>,
    pub(crate) git: Git,
    pub(crate) secrets: Secrets,
    pub(crate) places: Places,
    pub(crate) versions: Versions,
    /// The outermost of the directories that commands have made, in which nothing is the user's.
    fresh: Mutex<BTreeSet<VirtualPath>>,
}

impl Guard {
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        mounts: Vec<(VirtualPath, Option<Area>)>,
        ledger: Ledger,
    ) -> Self {
        let ledger = Arc::new(ledger);
        let dirs = mounts.iter().filter_map(|(_, area)| Some(area.as_ref()?.dir.clone()));
        let git = Git::outside(dirs.collect());
        Self {
            backend,
            mounts,
            secrets: Secrets::new(ledger.clone()),
            versions: Versions::new(git.clone(), ledger),
            git,
            places: Places::default(),
            fresh: Mutex::default(),
        }
    }

    pub(crate) fn areas(&self) -> impl Iterator<Item = &Area> {
        self.mounts.iter().filter_map(|(_, area)| area.as_ref())
    }

    /// Gives `None` for a path that no safeguard is about.
    pub(crate) fn spot<'a>(&'a self, path: &'a VirtualPath) -> Option<Spot<'a>> {
        let mut mounts = self.mounts.iter().rev();
        let (relative, area) =
            mounts.find_map(|(top, area)| Some((path.relative_to(top)?, area)))?;
        let area = area.as_ref().filter(|area| area.is_guarded())?;
        Some(Spot { area, path, relative })
    }

    pub(crate) fn is_top(&self, path: &VirtualPath) -> bool {
        self.mounts.iter().any(|(top, _)| top == path)
    }

    /// Whether a guarded mount lies strictly beneath `dir`.
    pub(crate) fn holds_area(&self, dir: &VirtualPath) -> bool {
        self.areas().any(|area| area.is_guarded() && area.top != *dir && area.top.starts_with(dir))
    }

    pub(crate) fn is_fresh(&self, dir: &VirtualPath) -> bool {
        let fresh = self.fresh.lock();
        fresh.contains(dir) || dir.ancestors().any(|above| fresh.contains(&above))
    }

    pub(crate) fn set_fresh(&self, dir: &VirtualPath, is_fresh: bool) {
        if !is_fresh {
            self.fresh.lock().remove(dir);
        } else if !self.is_fresh(dir) {
            self.fresh.lock().insert(dir.clone());
        }
    }

    /// Runs `work`, which looks at the host's files, where it may block.
    pub(crate) async fn on_host<T: Send + 'static>(
        self: &Arc<Self>,
        context: &CallContext,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        if context.may_block {
            return Ok(work(self));
        }
        let guard = self.clone();
        unblock(move || Ok(work(&guard))).await
    }

    /// Runs `work` on the host for a path that is under guard. For any other it gives the default.
    pub(crate) async fn at_spot<T: Default + Send + 'static>(
        self: &Arc<Self>,
        path: &VirtualPath,
        context: &CallContext,
        work: impl FnOnce(&Self, Spot<'_>) -> T + Send + 'static,
    ) -> Result<T> {
        let path = path.clone();
        self.on_host(context, move |guard| {
            guard.spot(&path).map(|spot| work(guard, spot)).unwrap_or_default()
        })
        .await
    }

    /// Whether a program could write to the file at `path` after it has been judged, with no call to
    /// tell of it.
    pub(crate) async fn may_change_unheard(
        self: &Arc<Self>,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<bool> {
        if context.extensions.get::<WritesUnheard>().is_none() {
            return Ok(false);
        }
        let open = Action::Open(Opening::default().read(true));
        match self.backend.perform_on_nodes(path, open, unfiltered(context)).await? {
            // Where the system does not say, refusing would stop every `git init`.
            Some(Outcome::Opened(file, _)) => Ok(has_writers(&file) == Some(true)),
            _ => Ok(false),
        }
    }

    /// `path` with no link on the way. The kernel has seen to that for a program's directories.
    pub(crate) async fn real_path(
        &self,
        path: &VirtualPath,
        follow_last: bool,
        context: &CallContext,
    ) -> VirtualPath {
        if self.spot(path).is_none() || (context.from_program && !follow_last) {
            return path.clone();
        }
        match self
            .backend
            .perform_on_nodes(path, Action::Resolve { follow_last }, unfiltered(context))
            .await
        {
            Ok(Some(Outcome::Path(real))) => real,
            // The call itself will fail, and say why.
            _ => path.clone(),
        }
    }

    /// What is at `path`, and how many names it has. It asks the backend, since a draft's files are
    /// not the host's.
    pub(crate) async fn describe(
        &self,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<Option<(NodeKind, u64)>> {
        let context = unfiltered(context);
        let found =
            match self.backend.perform_on_nodes(path, Action::Describe, context.clone()).await {
                Ok(Some(Outcome::Node(node))) => Ok((node.kind, node.links)),
                Ok(_) => {
                    let found = self.backend.stat(path, StatOptions::new().context(context)).await;
                    found.map(|it| (if it.is_dir { NodeKind::Dir } else { NodeKind::File }, 1))
                }
                Err(error) => Err(error),
            };
        if_there(found)
    }

    /// The names in a directory.
    pub(crate) async fn names_in(
        &self,
        dir: &VirtualPath,
        context: &CallContext,
    ) -> Result<Vec<String>> {
        match self.backend.perform_on_nodes(dir, Action::List, unfiltered(context)).await? {
            Some(Outcome::Children { children, .. }) => {
                Ok(children.into_iter().map(|(name, _)| name).collect())
            }
            _ => {
                let listing =
                    self.backend.ls(dir, LsOptions::new().context(unfiltered(context))).await?;
                let paths = listing.entries.into_iter().map(|it| it.path);
                let paths = paths.chain(listing.skipped.into_iter().map(|it| it.path));
                Ok(paths.map(|path| path.name().to_owned()).collect())
            }
        }
    }

    /// A file's bytes. Git's index may be larger than the backend would download.
    pub(crate) async fn content(
        self: &Arc<Self>,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<Option<Bytes>> {
        let download = DownloadOptions::new().context(unfiltered(context));
        let too_large = match self.backend.download_one(path, download).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => error,
            found => return if_there(found.map(|file| file.bytes)),
        };
        let open = Action::Open(Opening::default().read(true));
        match self.backend.perform_on_nodes(path, open, unfiltered(context)).await? {
            Some(Outcome::Opened(mut file, node)) if node.size <= MAX_INDEX_BYTES => {
                let read = move |_: &Self| {
                    let mut bytes = Vec::new();
                    file.read_to_end(&mut bytes).map(|_| Some(bytes.into()))
                };
                self.on_host(context, read).await?.map_err(|cause| too_large.with_source(cause))
            }
            _ => Err(too_large),
        }
    }
}

/// The context of a look that a safeguard takes for itself, and that the caller learns nothing from.
fn unfiltered(context: &CallContext) -> CallContext {
    let mut own =
        CallContext::new().may_block(context.may_block).from_program(true).never_ask(true);
    own.extensions.set(context.extensions.get::<OpenDirs>().cloned());
    own
}

fn if_there<T>(found: Result<T>) -> Result<Option<T>> {
    let is_missing =
        |error: &Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    found.map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}
