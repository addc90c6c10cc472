//! Changing one path. Each change is refused if the path is no longer as it was seen.

use agentfs_core::{
    Action, BackendExt, Bytes, Capability, DeleteOptions, Error, ErrorKind, Node, NodeChange,
    NodeKind, Outcome, PathFilter, Precondition, Result, TransferOptions, Upload, UploadOptions,
    VirtualPath,
};

use super::{Seen, Tree, if_there, without_links};
use crate::Target;

/// Lets a delete take directories, and stops it at any file.
#[derive(Debug)]
struct OnlyDirectories;

impl PathFilter for OnlyDirectories {
    fn admits(&self, _: &VirtualPath) -> bool {
        false
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }
}

fn holds_no_links(path: &VirtualPath) -> Error {
    Error::new(ErrorKind::Unsupported, "is a link, which cannot be kept there").at(path)
}

impl Tree<'_> {
    /// Fails if `path` is no longer as it was `seen`.
    pub(crate) async fn check_unchanged(&self, path: &VirtualPath, seen: &Seen) -> Result<()> {
        let Some(then) = seen.node.as_ref().filter(|it| it.kind != NodeKind::Dir) else {
            return Ok(());
        };
        if let Some(version) = version_to_trust(then) {
            let now = self.stat(path).await?.and_then(|file| file.version);
            return Precondition::Matches(version).check(path, now.as_ref());
        }
        // Its change time is no guide, since another of its hard links may just have gone.
        let marks = |node: &Node| (node.host_id, node.size, node.modified);
        if then.host_id.is_some()
            && self.describe(path).await?.as_ref().map(marks) != Some(marks(then))
        {
            return Err(Precondition::Any.failure(path));
        }
        Ok(())
    }

    /// What holds for as long as `path` is as it was `seen`: a file, or nothing.
    pub(crate) async fn precondition(
        &self,
        path: &VirtualPath,
        seen: &Seen,
    ) -> Result<Precondition> {
        let Some(then) = &seen.node else { return Ok(Precondition::Absent) };
        if let Some(version) = version_to_trust(then) {
            return Ok(Precondition::Matches(version));
        }
        // A real file's version is not in a listing. So it is asked for, and then the file is
        // looked at again.
        let now = if then.links == 1 { self.stat(path).await? } else { None };
        self.check_unchanged(path, seen).await?;
        Ok(now.and_then(|file| file.version).map_or(Precondition::Any, Precondition::Matches))
    }

    /// Stores one file.
    pub async fn upload(
        &self,
        path: &VirtualPath,
        bytes: Bytes,
        precondition: Precondition,
    ) -> Result<()> {
        let file = Upload::new(path.clone(), bytes).precondition(precondition);
        let options = UploadOptions::new().context(self.context_at(path));
        self.backend.upload_one(file, options).await.map(drop)
    }

    /// Moves an entry by the backend's own means, or with `dry_run` only asks whether it may.
    pub async fn rename(
        &self,
        from: &VirtualPath,
        to: &VirtualPath,
        options: TransferOptions,
    ) -> Result<()> {
        let unsupported = || Error::new(ErrorKind::Unsupported, "cannot be renamed").at(from);
        let mover = self.backend.mover().ok_or_else(unsupported)?;
        let mut options = options.context(self.context.clone());
        options.is_system_call |= self.context.from_program || !self.follows_links;
        if !self.follows_links {
            options.source_filter = without_links(from);
            options.destination_filter = without_links(to);
        }
        mover.transfer(from, to, options).await.map(drop)
    }

    pub(crate) async fn make_parents(&self, path: &VirtualPath) -> Result<()> {
        for dir in self.missing_parents(path).await?.iter().rev() {
            self.make_dir(dir, 0o777).await?;
        }
        Ok(())
    }

    /// The real directories above `path` that are not there, nearest first. A store needs none.
    pub async fn missing_parents(&self, path: &VirtualPath) -> Result<Vec<VirtualPath>> {
        let mut missing = Vec::new();
        if !self.capabilities().has_real_files_at(path) {
            return Ok(missing);
        }
        for dir in path.ancestors() {
            match self.describe_node(&dir).await? {
                Some(None) => missing.push(dir),
                _ => break,
            }
        }
        Ok(missing)
    }

    /// Takes an action that makes `path`, and the missing parents first.
    async fn make(&self, path: &VirtualPath, action: Action) -> Result<Option<Node>> {
        let made = match self.perform(path, action.clone()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Box::pin(self.make_parents(path)).await?;
                self.perform(path, action).await
            }
            made => made,
        };
        Ok(made?.and_then(Outcome::into_node))
    }

    /// The umask narrows `mode`. It is no error if the directory is there, or cannot be kept.
    pub async fn make_dir(&self, path: &VirtualPath, mode: u32) -> Result<Option<Node>> {
        let error = match self.make(path, Action::MakeDir(mode)).await {
            Err(error) => error,
            made => return made,
        };
        match self.describe(path).await? {
            Some(node) if node.kind == NodeKind::Dir => Ok(Some(node)),
            _ => Err(error),
        }
    }

    /// Makes a symbolic link where nothing is.
    pub async fn make_link(&self, path: &VirtualPath, target: &Target) -> Result<Node> {
        self.make(path, Action::MakeLink(target.path())).await?.ok_or_else(|| holds_no_links(path))
    }

    /// Fails where no link can be kept.
    pub async fn check_may_be_link(&self, path: &VirtualPath) -> Result<()> {
        if self.nodes.is_some() {
            return Ok(());
        }
        self.describe_node(path).await?.map(drop).ok_or_else(|| holds_no_links(path))
    }

    /// Sets attributes. Gives what is then there, unless the backend keeps none.
    pub async fn change(&self, path: &VirtualPath, change: NodeChange) -> Result<Option<Node>> {
        Ok(self.perform(path, Action::Change(change)).await?.and_then(Outcome::into_node))
    }

    /// The same for the mode alone.
    pub async fn set_mode(&self, path: &VirtualPath, mode: u32) -> Result<Option<Node>> {
        let mut change = NodeChange::default();
        change.mode = Some(mode);
        self.change(path, change).await
    }

    /// Removes anything but a directory. It is no error if another writer has done so.
    pub async fn remove(&self, path: &VirtualPath, seen: &Seen) -> Result<()> {
        let remove = async {
            let version = seen.node.as_ref().and_then(version_to_trust);
            if version.is_none() {
                self.check_unchanged(path, seen).await?;
                if self.perform(path, Action::Remove).await?.is_some() {
                    return Ok(());
                }
            }
            let precondition = version.map_or(Precondition::Any, Precondition::Matches);
            let options = DeleteOptions::new().precondition(precondition);
            self.backend.delete(path, options.context(self.context.clone())).await.map(drop)
        };
        match remove.await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) if error.is_conflict() && self.describe(path).await?.is_none() => Ok(()),
            removed => removed,
        }
    }

    /// Says whether it has gone, which it does only if it is empty.
    pub async fn remove_dir(&self, path: &VirtualPath) -> Result<bool> {
        let removed = match self.perform(path, Action::RemoveDir).await {
            Ok(None) if self.capabilities().has(Capability::EmptyDirectories) => {
                self.delete_empty_dirs(path).await
            }
            removed => removed.map(drop),
        };
        match removed {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            Err(error) if error.is_retryable() => Err(error),
            Err(error) => match if_there(self.children(path).await)? {
                None => Ok(true),
                // It may hold what the rules hide.
                Some(Some(found)) if found.named.is_empty() && found.unnameable == 0 => {
                    let cause = std::error::Error::source(&error).and_then(|it| it.downcast_ref());
                    let kind = cause.map(std::io::Error::kind);
                    let is_occupied = kind == Some(std::io::ErrorKind::DirectoryNotEmpty);
                    if is_occupied || error.is_filtered() { Ok(false) } else { Err(error) }
                }
                Some(_) => Ok(false),
            },
        }
    }

    /// Deletes a directory that holds no file, at any depth.
    pub async fn delete_empty_dirs(&self, dir: &VirtualPath) -> Result<()> {
        if self.stat(dir).await?.is_none() {
            return Ok(());
        }
        let mut context = self.context.clone();
        context.filter = context.filter.and(OnlyDirectories);
        self.backend.delete(dir, DeleteOptions::new().context(context)).await.map(drop)
    }
}

/// A file with several names gets a new version when another of them is replaced.
fn version_to_trust(node: &Node) -> Option<agentfs_core::Version> {
    node.version.clone().filter(|_| node.links == 1)
}
