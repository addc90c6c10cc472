//! Working out which files go where, and refusing all that can be refused before any of them does.

use std::collections::{HashMap, HashSet};

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, Capability, DeleteOptions, Entry, Error, ErrorKind,
    GlobOptions, LsOptions, NodeKind, Outcome, Precondition, Result, Skipped, StatOptions,
    TransferOptions, VirtualPath,
};

use super::checks::{check_apart, check_may_replace};
use crate::{CallContextExt, without_links};

/// A move or a copy that has been checked and listed, and has changed nothing yet.
pub(crate) struct Plan<'a> {
    pub(crate) backend: &'a dyn Backend,
    pub(crate) options: &'a TransferOptions,
    pub(crate) source: Entry,
    pub(crate) destination: &'a VirtualPath,
    pub(crate) steps: Vec<Step>,
    /// The destination is a directory already.
    pub(crate) is_merge: bool,
}

/// One file to move or copy, and where it goes.
pub(crate) struct Step {
    pub(crate) file: Entry,
    pub(crate) to: VirtualPath,
    /// The file that it overwrites.
    pub(crate) replaces: Option<Entry>,
}

impl Step {
    /// What must be true of `to`. Nothing is overwritten that the plan does not know of.
    pub(crate) fn precondition(&self) -> Precondition {
        if self.replaces.is_some() { Precondition::Any } else { Precondition::Absent }
    }
}

impl<'a> Plan<'a> {
    pub(crate) async fn new(
        backend: &'a dyn Backend,
        source: &VirtualPath,
        destination: &'a VirtualPath,
        options: &'a TransferOptions,
    ) -> Result<Self> {
        check_apart(source, destination)?;
        let context = options.source_context();
        let source = backend.stat(source, StatOptions::new().context(context.clone())).await?;
        if options.is_move {
            check_may_delete_source(backend, &source.path, &context).await?;
        }
        let (files, skipped) = files_of(backend, &source, &context).await?;
        check_none_skipped(&skipped)?;
        if source.is_dir && !options.destination_context().filter.enters(destination) {
            return Err(Error::filtered(destination));
        }
        let mut plan =
            Self { backend, options, source, destination, steps: Vec::new(), is_merge: false };
        for file in files {
            let to = plan.new_path(&file.path)?;
            plan.steps.push(Step { file, to, replaces: None });
        }
        plan.look_at_destination().await?;
        Ok(plan)
    }

    fn new_path(&self, file: &VirtualPath) -> Result<VirtualPath> {
        let to = file.rebase(&self.source.path, self.destination).map_err(|error| {
            let message = "would have too long a path at the destination";
            Error::new(ErrorKind::InvalidPath, message).at(file).with_source(error)
        })?;
        match self.options.destination_context().filter.check(&to) {
            Err(_) if self.source.is_dir => Err(Error::transfers_protected_files(self.destination)),
            Err(error) => Err(error),
            Ok(()) => Ok(to),
        }
    }

    /// Notes what would be overwritten, and fails if a file would meet a directory.
    async fn look_at_destination(&mut self) -> Result<()> {
        let context = self.options.destination_context();
        let stat = self.backend.stat(self.destination, StatOptions::new().context(context.clone()));
        let found = match stat.await {
            // It may be hidden as a file, and still be the way to files that may be written.
            Err(error) if error.kind() == ErrorKind::NotFound || error.is_filtered() => {
                return Ok(());
            }
            found => found?,
        };
        let overwrite = self.options.overwrite;
        check_may_replace(self.destination, self.source.is_dir, found.is_dir, overwrite)?;
        // What cannot be seen there is not overwritten, and so need not stop the rest.
        let (files, _) = files_of(self.backend, &found, &context).await?;
        let dirs: HashSet<_> = files.iter().flat_map(|file| file.path.ancestors()).collect();
        let files: HashMap<_, _> = files.iter().map(|file| (&file.path, file)).collect();
        for step in &mut self.steps {
            if dirs.contains(&step.to) {
                return Err(Error::is_a_directory(&step.to));
            }
            if let Some(file) = step.to.ancestors().find(|dir| files.contains_key(dir)) {
                return Err(Error::not_a_directory(&file));
            }
            step.replaces = files.get(&step.to).copied().cloned();
        }
        self.is_merge = found.is_dir;
        Ok(())
    }

    /// Two mounts can show the same files. A source could then be overwritten before its turn, or
    /// be deleted as its own copy. A version may be a hash of the content, and so may not tell.
    pub(crate) fn check_not_the_same_files(&self) -> Result<()> {
        let marks = |file: &Entry| (file.version.clone(), file.modified);
        let sources: HashSet<_> = self.steps.iter().map(|step| marks(&step.file)).collect();
        for step in &self.steps {
            let Some(old) = step.replaces.as_ref().map(marks) else { continue };
            let is_harmless = !self.options.is_move && old == marks(&step.file);
            if sources.contains(&old) && !is_harmless {
                let message = "cannot be told from a file of the source, and may be the very same \
                               file. If it is not, delete it first";
                return Err(Error::new(ErrorKind::InvalidInput, message).at(&step.to));
            }
        }
        Ok(())
    }

    /// A draft in a store has no empty directories, and yet shows the links of the disk beneath it.
    fn may_meet_links(&self) -> bool {
        let capabilities = self.backend.capabilities();
        capabilities.has(Capability::EmptyDirectories) || capabilities.has_real_files()
    }

    /// Fails if a link takes `path` anywhere else.
    async fn check_not_linked(&self, path: &VirtualPath) -> Result<()> {
        let unlinked = self.options.context.clone().filter(without_links(path));
        match self.backend.stat(path, StatOptions::new().context(unlinked)).await {
            Err(error) if error.is_filtered() => Err(link_refusal(path)),
            _ => Ok(()),
        }
    }

    /// A search passes a link by, and an upload would write through it.
    pub(crate) async fn check_no_links_in_the_way(&self) -> Result<()> {
        if !self.may_meet_links() {
            return Ok(());
        }
        if self.is_merge {
            for step in &self.steps {
                self.check_not_linked(&step.to).await?;
            }
            return Ok(());
        }
        // Only the last name counts here, and a link that leads nowhere does too.
        let context = self.options.context.clone().never_ask(true);
        match self.backend.perform_on_nodes(self.destination, Action::Describe, context).await {
            Ok(Some(Outcome::Node(node))) if node.kind == NodeKind::Link => {
                Err(link_refusal(self.destination))
            }
            _ => Ok(()),
        }
    }

    /// Fails if a source on a disk holds more than its files. A search passes links by, and a
    /// listing does not, so what only a listing finds is a link or is behind one.
    pub(crate) async fn check_only_files(&self) -> Result<()> {
        if !self.source.is_dir || !self.may_meet_links() {
            return Ok(());
        }
        let files: HashSet<_> = self.steps.iter().map(|step| &step.file.path).collect();
        let mut dirs = vec![self.source.path.clone()];
        while let Some(dir) = dirs.pop() {
            // A move would empty the directory that a link leads to.
            if self.options.is_move {
                self.check_not_linked(&dir).await?;
            }
            let options = LsOptions::new().context(self.options.source_context());
            let listing = self.backend.ls(&dir, options).await?;
            check_none_skipped(&listing.skipped)?;
            for entry in listing.entries {
                if entry.is_dir {
                    dirs.push(entry.path);
                } else if !files.contains(&entry.path) {
                    return Err(link_refusal(&entry.path));
                }
            }
        }
        if self.steps.is_empty() {
            let message = "holds no files, and an empty directory can go only within one disk";
            return Err(Error::new(ErrorKind::Unsupported, message).at(&self.source.path));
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

/// The file itself, or all the files beneath the directory, and what could not be looked at.
async fn files_of(
    backend: &dyn Backend,
    top: &Entry,
    context: &CallContext,
) -> Result<(Vec<Entry>, Vec<Skipped>)> {
    if !top.is_dir {
        return Ok((vec![top.clone()], Vec::new()));
    }
    let found = backend.glob(&top.path, GlobOptions::all().context(context.clone())).await?;
    Ok((found.files, found.gaps.skipped))
}

fn check_none_skipped(skipped: &[Skipped]) -> Result<()> {
    match skipped.first() {
        Some(first) => Err(refusal(&first.path, &first.reason)),
        None => Ok(()),
    }
}

fn link_refusal(path: &VirtualPath) -> Error {
    refusal(path, "is a link or is behind one, and links go only within one disk")
}

fn refusal(path: &VirtualPath, why: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{why}. Nothing was changed")).at(path)
}
