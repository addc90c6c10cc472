//! Planning a copy of one tree's entries in another (rule V10).

use agentfs_core::{Error, ErrorKind, Node, NodeKind, Result, VirtualPath};

use crate::{Fetcher, Origin, Plan, Scan, Seen, State, Task, Tree};

impl Plan<'_> {
    /// Adds the tasks that put what `source` has in `files` at the top of `there`, which is a scan of
    /// the plan's own tree. Directories are merged, and files replace files. An entry that would
    /// replace one of another kind fails, unless [`delete`](Self::delete) has been called for that.
    ///
    /// Gives the pipes, sockets and devices, which are left out.
    pub async fn copy(
        &mut self,
        source: &Tree<'_>,
        files: &Scan,
        there: &Scan,
    ) -> Result<Vec<VirtualPath>> {
        let mut left_out = Vec::new();
        for (from, node) in &files.nodes {
            let to = match from.rebase(&files.top, &there.top) {
                Ok(to) => to,
                Err(error) => {
                    let message = "would have too long a path at the destination";
                    let error = Error::new(ErrorKind::InvalidPath, message).with_source(error);
                    self.failures.insert(from.clone(), error.at(from));
                    continue;
                }
            };
            if to.ancestors().any(|dir| self.failures.contains_key(&dir)) {
                continue;
            }
            let mut wanted = source.glance(from, Some(node.clone())).await?.state;
            // Under a umask of 002 every entry would need a record in a store, only to be more open.
            if let State::File { mode: Some(mode @ 0o664), .. } | State::Dir { mode: mode @ 0o775 } =
                &mut wanted
                && !self.tree.has_own_modes(&to)
            {
                *mode &= !0o020;
            }
            let now = self.tree.glance(&to, there.nodes.get(&to).cloned()).await?;
            if wanted == State::Special {
                left_out.push(from.clone());
            } else if let Some(kind) = now.kind().filter(|kind| *kind != node.kind)
                && !self.tasks.contains_key(&to)
            {
                self.failures.insert(to.clone(), clash(&to, node.kind, kind));
            } else if let State::File { mode, .. } = &mut wanted {
                // Nobody may read or write a file who could not before.
                let old_mode = now.state.mode().filter(|_| !now.is_dir());
                *mode = mode.map(|mode| mode & old_mode.map_or(mode, |old| old | 0o111));
                let origin = Origin::Source(from.clone(), node.size);
                self.tasks.insert(to, Task::new(now, wanted).origin(origin));
            } else if wanted.is_dir() && now.is_dir() {
                // It keeps its mode. If that is the source's and read-only, the plan must open it.
                if wanted == now.state && wanted.mode().is_some_and(|mode| mode & 0o700 != 0o700) {
                    self.tasks.insert(to, Task::new(now, wanted));
                }
            } else if !wanted.is_absent() && wanted != now.state {
                self.tasks.insert(to, Task::new(now, wanted));
            }
        }
        Ok(left_out)
    }

    /// Adds the tasks that delete those entries of `scan` which `is_chosen`.
    pub async fn delete(
        &mut self,
        scan: &Scan,
        is_chosen: impl Fn(&VirtualPath, &Node) -> bool,
    ) -> Result<()> {
        for (path, node) in &scan.nodes {
            if is_chosen(path, node) {
                let now = self.tree.glance(path, Some(node.clone())).await?;
                self.tasks.insert(path.clone(), Task::new(now, State::Absent));
            }
        }
        Ok(())
    }

    /// Finds the files that have the source's bytes already, so that they are not written. Times
    /// would not tell, since an unpacked or checked-out file may have any. Gives their paths.
    pub async fn keep_same_files(&mut self, source: &Tree<'_>) -> Result<Vec<VirtualPath>> {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for (path, task) in &self.tasks {
            if let (Some(new), Some(old)) = (task.request(path), task.request_for_old(path))
                && new.size == old.size
            {
                ours.push(new);
                theirs.push(old);
            }
        }
        let tree = self.tree.clone();
        let mut same = Vec::new();
        // The sizes are the same, and so are the batches.
        let mut fetchers = (Fetcher::new(source, &ours), Fetcher::new(&tree, &theirs));
        while let (Some(new), Some(old)) = futures::join!(fetchers.0.next(), fetchers.1.next()) {
            for ((file, new), (_, old)) in new.into_iter().zip(old) {
                let (new, old) = match (new, old) {
                    (Ok(new), Ok(old)) => (new, old),
                    (Err(error), _) | (_, Err(error)) if error.is_retryable() => return Err(error),
                    _ => continue,
                };
                if tree.are_same(&file.to, new, old).await? {
                    self.keep_content(&file.to);
                    same.push(file.to.clone());
                }
            }
        }
        Ok(same)
    }

    fn keep_content(&mut self, path: &VirtualPath) {
        let Some(task) = self.tasks.get_mut(path) else { return };
        let mode = |seen: &Seen| seen.node.as_ref().map(|node| node.mode);
        task.origin = Origin::Here;
        if task.modified.is_none()
            && task.wanted.mode().is_none_or(|it| Some(it) == mode(&task.now))
        {
            self.tasks.remove(path);
        }
    }
}

fn clash(path: &VirtualPath, new: NodeKind, old: NodeKind) -> Error {
    let refuse = |why| Error::new(ErrorKind::Unsupported, why).at(path);
    match (new, old) {
        (_, NodeKind::Dir) => Error::is_a_directory(path),
        (NodeKind::Dir, NodeKind::File) => Error::not_a_directory(path),
        (_, NodeKind::File) => refuse("is a file, which a link never replaces"),
        (_, NodeKind::Link) => refuse("is a link, which only a link replaces"),
        _ => refuse("is a pipe, a socket or a device"),
    }
}
