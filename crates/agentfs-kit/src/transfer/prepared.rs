//! A move or a copy as two plans: one that copies and checks every file, and one that then deletes
//! the sources. So a failure may leave both, and never neither (rule V3).

use std::collections::HashSet;

use agentfs_changes::{OnFailure, Plan, Scan, Source, Tree, without_links};
use agentfs_core::{
    Backend, CallContext, Capability, DeleteOptions, Entry, Error, ErrorKind, LsOptions, Node,
    NodeKind, Result, Skipped, StatOptions, TransferOptions, Transferred, VirtualPath,
};

use super::checks::{check_apart, check_may_replace};
use crate::with_note;

/// A move or a copy that has been checked and listed, and has changed nothing yet.
pub(crate) struct Prepared<'a> {
    pub(crate) options: &'a TransferOptions,
    pub(crate) source: Tree<'a>,
    pub(crate) top: Entry,
    pub(crate) files: Scan,
    /// What is at the destination.
    pub(crate) there: Scan,
    pub(crate) plan: Plan<'a>,
}

impl<'a> Prepared<'a> {
    pub(crate) async fn new(
        backend: &'a dyn Backend,
        from: &VirtualPath,
        to: &VirtualPath,
        options: &'a TransferOptions,
    ) -> Result<Self> {
        check_apart(from, to)?;
        let source = Tree::borrowing(backend, options.source_context());
        let top = backend.stat(from, StatOptions::new().context(source.context.clone())).await?;
        if options.is_move {
            check_may_delete_source(backend, from, &source.context).await?;
        }
        // A move takes a link itself, and a copy what it leads to.
        let start = if options.is_move { from.clone() } else { source.resolve(from, true).await? };
        let files = match backend.nodes() {
            None if !top.is_dir => Scan::of_file(&top),
            _ => source.scan(&start).await?,
        };
        check_none_skipped(&files.gaps)?;

        let mut plan = Plan::new(Tree::borrowing(backend, options.destination_context()));
        plan.verifies = options.is_move;
        check_new_paths(&files, to, &plan.tree.context, top.is_dir)?;
        // What cannot be seen there is not overwritten, and so need not stop the rest.
        let there = plan.tree.scan(to).await?;
        if let Some(found) = there.nodes.get(to) {
            check_may_replace(to, top.is_dir, found.kind == NodeKind::Dir, options.overwrite)?;
        }
        if let Some(special) = plan.copy(&source, &files, &there).await?.first() {
            return Err(refusal(special, "is a pipe, a socket or a device"));
        }
        match plan.failures.pop_first() {
            Some((_, error)) => Err(error),
            None => Ok(Self { options, source, top, files, there, plan }),
        }
    }

    /// The files and links of the source.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&VirtualPath, &Node)> {
        self.files.nodes.iter().filter(|(_, node)| node.kind != NodeKind::Dir)
    }

    /// Two mounts can show the same files. A source could then be overwritten before its turn, or
    /// be deleted as its own copy. A version may be a hash of the content, and so may not tell.
    pub(crate) fn check_not_the_same_files(&self) -> Result<()> {
        let marks = |node: &Node| (node.host_id, node.version.clone(), node.modified);
        let sources: HashSet<_> = self.entries().map(|(_, node)| marks(node)).collect();
        for (from, node) in self.entries() {
            let to = from.rebase(&self.files.top, &self.there.top)?;
            let Some(old) = self.there.nodes.get(&to).map(marks) else { continue };
            let is_harmless = !self.options.is_move && old == marks(node);
            if sources.contains(&old) && !is_harmless {
                let message = "cannot be told from a file of the source, and may be the very same \
                               file. If it is not, delete it first";
                return Err(Error::new(ErrorKind::InvalidInput, message).at(&to));
            }
        }
        Ok(())
    }

    pub(crate) async fn carry_out(mut self, content: &dyn Source) -> Result<Transferred> {
        self.check_no_unseen_links().await?;
        let files = Transferred::new(self.entries().count() as u64);
        if self.top.is_dir && files.files == 0
            || self.entries().any(|it| it.1.kind == NodeKind::Link)
        {
            let why =
                "has a link or only empty directories, which cannot be kept at the destination";
            let is_kept = self.plan.tree.check_may_be_link(&self.there.top).await;
            is_kept.map_err(|error| {
                if error.is_retryable() { error } else { refusal(&self.top.path, why) }
            })?;
        }
        if self.options.dry_run {
            return Ok(files);
        }
        let take_back = OnFailure::TakeBack(self.plan.tree.context.clone());
        if let Err(error) = self.plan.apply(content, take_back).await {
            let is_all_gone = self.plan.made.is_empty();
            if is_all_gone && self.top.is_dir && self.there.nodes.is_empty() {
                // An empty directory that stays does no harm.
                let _ = self.plan.tree.delete_empty_dirs(&self.there.top).await;
            }
            let rest = if is_all_gone { "" } else { ", and part of it is at the destination too" };
            return Err(with_note(error, &format!("The source is as it was{rest}")));
        }
        if self.options.is_move {
            self.delete_sources().await?;
        }
        Ok(files)
    }

    /// Each goes only if it is still as it was listed, so a change made since is never lost.
    async fn delete_sources(&self) -> Result<()> {
        let mut plan = Plan::new(self.source.clone());
        plan.delete(&self.files, |_, node| node.kind != NodeKind::Dir).await?;
        let stopped = plan.apply(&(), OnFailure::GoOn).await.err();
        if let Some(error) = stopped.or(plan.failures.into_values().next()) {
            return Err(with_note(error, "It was copied, and is now in both places"));
        }
        if self.files.nodes.get(&self.top.path).is_none_or(|top| top.kind != NodeKind::Dir) {
            return Ok(());
        }
        match self.source.delete_empty_dirs(&self.top.path).await {
            Err(error) if error.is_filtered() => {
                let message = "was moved, but for something that is still there";
                Err(Error::new(ErrorKind::PreconditionFailed, message).at(&self.top.path))
            }
            deleted => deleted,
        }
    }

    /// Fails if a link takes `path` anywhere else.
    async fn check_not_linked(&self, path: &VirtualPath) -> Result<()> {
        let unlinked = self.options.context.clone().filter(without_links(path));
        match self.source.backend.stat(path, StatOptions::new().context(unlinked)).await {
            Err(error) if error.is_filtered() => Err(link_refusal(path)),
            _ => Ok(()),
        }
    }

    /// A backend that shows only files may be a disk all the same. A search then passes its links
    /// by, where a listing shows what they lead to, and an upload writes through them.
    pub(crate) async fn check_no_unseen_links(&self) -> Result<()> {
        let capabilities = self.source.capabilities();
        if !capabilities.has(Capability::EmptyDirectories) && !capabilities.has_real_files() {
            return Ok(());
        }
        for to in self.plan.tasks.keys().filter(|_| self.there.may_lack_links) {
            self.check_not_linked(to).await?;
        }
        let mut dirs = Vec::from_iter(self.files.may_lack_links.then(|| self.files.top.clone()));
        while let Some(dir) = dirs.pop() {
            // A move would empty the directory that a link leads to.
            if self.options.is_move {
                self.check_not_linked(&dir).await?;
            }
            let options = LsOptions::new().context(self.source.context.clone());
            let listing = self.source.backend.ls(&dir, options).await?;
            check_none_skipped(&listing.skipped)?;
            for entry in listing.entries {
                if entry.is_dir {
                    dirs.push(entry.path);
                } else if !self.files.nodes.contains_key(&entry.path) {
                    return Err(link_refusal(&entry.path));
                }
            }
        }
        Ok(())
    }
}

/// A move takes all of its source or none, as a delete does.
async fn check_may_delete_source(
    backend: &dyn Backend,
    source: &VirtualPath,
    context: &CallContext,
) -> Result<()> {
    if backend.capabilities().holds_mount(source) {
        let message = "is a root, and cannot be moved. Move the things inside it, or copy it";
        return Err(Error::new(ErrorKind::InvalidInput, message).at(source));
    }
    let delete = DeleteOptions::new().dry_run(true).context(context.clone());
    match backend.delete(source, delete).await {
        Err(error) if error.is_filtered() => Err(Error::transfers_protected_files(source)),
        counted => counted.map(drop),
    }
}

/// Holds each new path to the filter. One that is too long is left for the plan to refuse.
fn check_new_paths(
    files: &Scan,
    to: &VirtualPath,
    context: &CallContext,
    is_dir: bool,
) -> Result<()> {
    if is_dir && !context.filter.enters(to) {
        return Err(Error::filtered(to));
    }
    for (from, node) in &files.nodes {
        let Ok(path) = from.rebase(&files.top, to) else { continue };
        let is_allowed = match node.kind {
            NodeKind::Dir => node.is_implied || context.filter.enters(&path),
            _ => context.filter.admits(&path),
        };
        if !is_allowed {
            return Err(if is_dir {
                Error::transfers_protected_files(to)
            } else {
                Error::filtered(to)
            });
        }
    }
    Ok(())
}

fn check_none_skipped(skipped: &[Skipped]) -> Result<()> {
    skipped.first().map_or(Ok(()), |first| Err(refusal(&first.path, &first.reason)))
}

fn link_refusal(path: &VirtualPath) -> Error {
    refusal(path, "is a link or is behind one, and links go only within one disk")
}

fn refusal(path: &VirtualPath, why: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{why}. Nothing was changed")).at(path)
}
