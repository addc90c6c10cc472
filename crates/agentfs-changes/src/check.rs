//! Finding what would be refused, before anything is written (rule V8).

use std::collections::{HashMap, HashSet};

use agentfs_core::{Error, ErrorKind, NodeKind, Proposal, Proposed, Result, VirtualPath};

use crate::{Content, Fetcher, Origin, Plan, Source, State, Task};

/// How much content is held for the hooks to see. They judge the rest as it is written.
const HELD_BYTES: u64 = 64 << 20;

/// Marks a refusal by [`Backend::check`](agentfs_core::Backend::check) that other changes of the set
/// may lift once they are made. It is one of the error's extensions.
#[derive(Debug, PartialEq)]
pub struct Provisional;

/// Tells a quota or a hook that a change has been settled already. It is one of a call's extensions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Settled {
    /// A check has counted the net result of its set, with every file's size.
    Room,
    /// It puts back what a plan that has failed found there.
    TakenBack,
}

impl Plan<'_> {
    /// Strikes out each task that the tree would refuse: by its rules, its hooks or its quotas,
    /// which count the net result, or because something is in the way.
    pub async fn check(&mut self, source: &dyn Source) -> Result<()> {
        self.check_the_way().await?;
        self.hold_content(source).await?;
        // A rename needs no room, and is judged when it is made, which is early and easily taken back.
        let is_moved: HashSet<_> = self.moves().map(|(from, _)| from).collect();
        let unmoved = self.tasks.iter().filter(|(path, _)| !is_moved.contains(path));
        let proposals = Vec::from_iter(unmoved.flat_map(|(path, task)| proposals(path, task)));
        let refusals = self.tree.backend.check(&proposals, self.tree.context.clone()).await;
        for refusal in refusals {
            if refusal.is_retryable() {
                return Err(refusal);
            }
            let path = refusal.path().cloned().unwrap_or_else(VirtualPath::root);
            match refusal.extensions.get::<Provisional>() {
                Some(_) => drop(self.doubts.insert(path, refusal)),
                None => self.leave(&path, refusal),
            }
        }
        Ok(())
    }

    /// Each rename, from and to.
    pub(crate) fn moves(&self) -> impl Iterator<Item = (&VirtualPath, &VirtualPath)> {
        self.tasks.iter().filter_map(|(to, task)| match &task.origin {
            Origin::Moved(from) => Some((from, to)),
            _ => None,
        })
    }

    async fn hold_content(&mut self, source: &dyn Source) -> Result<()> {
        let mut room = HELD_BYTES;
        let mut requests = Vec::from_iter(self.tasks.iter().filter_map(|(at, it)| it.request(at)));
        // A file whose size is not known is fetched in any case, since a quota must count it.
        requests.retain(|file| room.checked_sub(file.size).map(|left| room = left).is_some());
        let mut fetcher = Fetcher::new(source, &requests);
        let mut held = 0;
        while let Some(batch) = fetcher.next().await {
            for (file, content) in batch {
                match (content, self.tasks.get_mut(&file.to)) {
                    (Ok(Content::Bytes(bytes)), Some(task)) if held < HELD_BYTES => {
                        held += bytes.len() as u64;
                        task.origin = Origin::Held(bytes);
                    }
                    (Ok(content), Some(task)) => {
                        let size = self.tree.blocking(&file.to, move || content.size()).await?;
                        task.origin = Origin::Source(file.from.clone(), size);
                    }
                    (Err(error), _) if error.is_retryable() => return Err(error),
                    (Err(error), _) => self.leave(&file.to, error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Strikes out each task that something outside the plan stands in the way of.
    pub async fn check_the_way(&mut self) -> Result<()> {
        let mut may_hold = HashMap::new();
        for path in self.paths_where(|_, task| !task.wanted.is_absent()) {
            let refuse = |kind, why| Error::new(kind, why).at(&path);
            if self.would_replace_files(&path).await? {
                let why = "is now a directory that holds other files";
                self.leave(&path, refuse(ErrorKind::IsADirectory, why));
            }
            // What is there must not go, if its replacement cannot come.
            if self.tasks.get(&path).is_some_and(|task| matches!(task.wanted, State::Link { .. }))
                && let Err(error) = self.tree.check_may_be_link(&path).await
                && error.kind() == ErrorKind::Unsupported
            {
                self.leave(&path, error);
            }
            for dir in path.ancestors() {
                let is_fit = match may_hold.get(&dir) {
                    Some(is_fit) => *is_fit,
                    None => self.may_be_dir(&dir).await?,
                };
                may_hold.insert(dir, is_fit);
                if !is_fit {
                    let why = "has a file or a link where its directory was";
                    self.leave(&path, refuse(ErrorKind::NotADirectory, why));
                }
            }
        }
        Ok(())
    }

    async fn would_replace_files(&self, path: &VirtualPath) -> Result<bool> {
        if !self.tasks.get(path).is_some_and(|it| it.now.is_dir() && !it.wanted.is_dir()) {
            return Ok(false);
        }
        let inside = self.tree.scan(path).await?;
        let mut own =
            inside.nodes.iter().filter(|(_, it)| it.kind != NodeKind::Dir || !it.is_implied);
        Ok(!inside.gaps.is_empty() || own.any(|(other, _)| !self.tasks.contains_key(other)))
    }

    async fn may_be_dir(&self, path: &VirtualPath) -> Result<bool> {
        Ok(match self.tasks.get(path) {
            Some(task) => task.wanted.is_dir() || task.wanted.is_absent(),
            None => match self.tree.describe(path).await {
                Err(error) if error.is_retryable() => return Err(error),
                // A directory above it may be closed until the plan opens it.
                found => found.ok().flatten().is_none_or(|node| node.kind == NodeKind::Dir),
            },
        })
    }
}

fn proposals(path: &VirtualPath, task: &Task) -> impl Iterator<Item = Proposal> {
    let removal = match task.now.kind() {
        _ if task.keeps_kind() => None,
        Some(NodeKind::Dir) => task.now.state.is_dir().then_some(Proposed::RemoveDir),
        _ => Some(Proposed::Remove),
    };
    let arrival = match (&task.wanted, &task.origin) {
        (State::File { .. }, Origin::Held(bytes)) => Some(Proposed::File(bytes.clone())),
        (State::File { .. }, Origin::Source(_, size)) => Some(Proposed::LargeFile(*size)),
        (State::File { .. }, Origin::Moved(_)) => None,
        (State::Link { target }, _) => Some(Proposed::Link(target.path())),
        (State::Dir { .. }, _) if !task.now.is_dir() => Some(Proposed::Dir),
        (wanted, _) => {
            wanted.mode().filter(|mode| Some(*mode) != task.now.state.mode()).map(Proposed::Mode)
        }
    };
    removal.into_iter().chain(arrival).map(|change| Proposal { path: path.clone(), change })
}
