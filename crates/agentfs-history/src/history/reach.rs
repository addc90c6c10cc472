//! Which paths a call may change. It is safe to name too many, but none that the call may not touch.

use std::collections::HashSet;

use agentfs_core::{
    Action, Capabilities, DeleteOptions, NodeKind, Result, TransferOptions, VirtualPath,
};

use crate::{
    access::matters,
    concurrently,
    tree::{Tree, walk},
    turns::common_top,
};

pub(super) enum Reach {
    /// Each is written through any links, and its parents are made.
    Files(Vec<VirtualPath>),
    /// A file that is changed through any links, and is never created.
    ExistingFile(VirtualPath),
    Delete(VirtualPath, DeleteOptions),
    Transfer(VirtualPath, VirtualPath, Box<TransferOptions>),
    Node(VirtualPath, Action),
}

#[derive(Default)]
pub(super) struct Reached {
    /// They have no links in them.
    pub(super) paths: Vec<VirtualPath>,
    /// The directories that hold more than could be listed.
    pub(super) gaps: Vec<VirtualPath>,
}

impl Reach {
    /// The paths that it names, as opposed to those that they lead to.
    pub(super) fn tops(&self) -> Vec<VirtualPath> {
        match self {
            Self::Files(paths) => vec![common_top(paths)],
            Self::Transfer(from, to, _) | Self::Node(to, Action::HardLink(from)) => {
                vec![to.clone(), from.clone()]
            }
            Self::ExistingFile(path) | Self::Delete(path, _) | Self::Node(path, _) => {
                vec![path.clone()]
            }
        }
    }

    /// Whether the change is made only after the call has returned, through an open file.
    pub(super) fn goes_on(&self) -> bool {
        matches!(self, Self::Node(_, Action::Open(_) | Action::WillWrite))
    }

    /// The file that a program's call takes the name from.
    pub(super) fn doomed(&self) -> Option<&VirtualPath> {
        match self {
            Self::Node(path, Action::Remove) => Some(path),
            Self::Transfer(_, to, options) if options.is_system_call => Some(to),
            _ => None,
        }
    }

    /// The path at which the call makes something new.
    pub(super) fn created(&self) -> Option<&VirtualPath> {
        match self {
            Self::Node(path, action) if action.creates() => Some(path),
            _ => None,
        }
    }

    /// The path at which the call leaves nothing, if it succeeds.
    pub(super) fn vacated(&self) -> Option<&VirtualPath> {
        match self {
            Self::Node(path, Action::Remove | Action::RemoveDir) => Some(path),
            _ => None,
        }
    }

    /// Whether it changes nothing but the bytes of files.
    pub(super) fn is_content(&self) -> bool {
        matches!(self, Self::Files(_) | Self::ExistingFile(_))
    }

    /// Whether it changes a file itself, under all of its names, rather than replace it.
    pub(super) fn is_in_place(&self) -> bool {
        self.goes_on() || matches!(self, Self::Node(_, Action::Change(_)))
    }

    pub(super) async fn find(
        &self,
        tree: &Tree,
        filter: &agentfs_core::Filter,
        capabilities: &Capabilities,
    ) -> Result<Reached> {
        let mut reached = Reached::default();
        match self {
            Self::Files(paths) => {
                let real =
                    concurrently(paths.iter().map(|path| real_path(tree, path, true)).collect())
                        .await?;
                for (path, real) in paths.iter().zip(real) {
                    if filter.admits(path) && filter.admits(&real) {
                        reached.paths.extend(tree.missing_parents(&real).await?);
                        reached.paths.push(real);
                    }
                }
            }
            Self::ExistingFile(path) => {
                let real = real_path(tree, path, true).await?;
                if filter.admits(path) && filter.admits(&real) {
                    reached.paths.push(real);
                }
            }
            Self::Delete(path, options) => {
                let dry_run = options.clone().dry_run(true);
                tree.backend.delete(path, dry_run).await?;
                reached = beneath(tree, &real_path(tree, path, false).await?, capabilities).await?;
            }
            Self::Transfer(from, to, options) => {
                reached = transferred(tree, from, to, options, capabilities).await?;
            }
            // A mount asks a store too, and then holds the file whole.
            Self::Node(path, _) if self.goes_on() && !capabilities.has_real_files_at(path) => {}
            Self::Node(path, action) => {
                let is_dir = matches!(action, Action::MakeDir(_) | Action::RemoveDir);
                if filter.admits(path) || is_dir && filter.enters(path) {
                    reached.paths = self.tops();
                }
            }
        }
        reached.paths.sort();
        reached.paths.dedup();
        Ok(reached)
    }
}

/// The path with no links in it. One that leads nowhere is left for the call itself to fail on.
async fn real_path(tree: &Tree, path: &VirtualPath, follow_last: bool) -> Result<VirtualPath> {
    match tree.resolve(path, follow_last).await {
        Err(error) if error.is_retryable() => Err(error),
        real => Ok(real.unwrap_or_else(|_| path.clone())),
    }
}

/// All at and beneath `top`, in its own mount and in those beneath it that are not scratch.
async fn beneath(tree: &Tree, top: &VirtualPath, capabilities: &Capabilities) -> Result<Reached> {
    let mounts = capabilities.mounts().iter().filter(|it| matters(it, capabilities));
    let mut tops: Vec<_> = mounts.map(|it| &it.path).filter(|it| it.starts_with(top)).collect();
    if !tops.contains(&top) {
        tops.push(top);
    }
    let mut reached = Reached::default();
    for top in tops {
        let walk = walk(tree, top, |_| true).await?;
        reached.paths.extend(walk.nodes.into_iter().map(|(path, _)| path));
        reached.gaps.extend(walk.gaps);
    }
    Ok(reached)
}

async fn transferred(
    tree: &Tree,
    source: &VirtualPath,
    destination: &VirtualPath,
    options: &TransferOptions,
    capabilities: &Capabilities,
) -> Result<Reached> {
    // A program renames files by the thousand, and the kernel has followed its links already.
    if options.is_system_call
        && tree.describe(source).await?.is_some_and(|node| node.kind != NodeKind::Dir)
    {
        let is_allowed = options.source_context().filter.admits(source)
            && options.destination_context().filter.admits(destination);
        if !is_allowed {
            return Ok(Reached::default());
        }
        // Sync may move a file before it has made the new directory.
        let mut paths = tree.missing_parents(destination).await?;
        paths.extend([source.clone(), destination.clone()]);
        return Ok(Reached { paths, gaps: Vec::new() });
    }
    let dry_run = options.clone().dry_run(true);
    agentfs_kit::transfer(&*tree.backend, source, destination, dry_run).await?;
    let from = real_path(tree, source, !options.is_move).await?;
    let taken = beneath(tree, &from, capabilities).await?;

    let mut reached = Reached::default();
    let filter = options.destination_context().filter;
    // A link there is replaced or followed, as the backend sees fit.
    let mut ends =
        vec![real_path(tree, destination, false).await?, real_path(tree, destination, true).await?];
    ends.dedup();
    for to in ends {
        reached.paths.extend(tree.missing_parents(&to).await?);
        let arriving = taken.paths.iter().filter_map(|path| path.rebase(&from, &to).ok());
        let mut parents = HashSet::new();
        for path in arriving.filter(|path| filter.admits(path) || *path == *destination) {
            // A store lists no directories, and a disk makes them.
            if capabilities.has_real_files_at(&path) {
                parents.extend(path.ancestors().take_while(|dir| dir.starts_with(&to)));
            }
            reached.paths.push(path);
        }
        reached.paths.extend(parents);
    }
    if options.is_move {
        reached.paths.extend(taken.paths);
        reached.gaps = taken.gaps;
    }
    Ok(reached)
}
