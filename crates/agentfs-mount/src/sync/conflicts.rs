//! Comparing the copy's changes with what other writers have done to the tree meanwhile.

use std::collections::HashSet;

use agentfs_changes::{Content, ContentId, Origin, Seen, Source, State, Task, concurrently};
use agentfs_core::{Bytes, Error, ErrorKind, Result, VirtualPath};

use super::{
    diff::Diff,
    sides::{Sides, looks_same},
};

/// The error for a path that is not as the command found it.
pub(super) fn conflict(path: &VirtualPath, was_seen: bool) -> Error {
    let why = if was_seen {
        "was changed by another writer meanwhile"
    } else {
        "already holds a file that the command did not see"
    };
    Error::new(ErrorKind::PreconditionFailed, why).at(path)
}

/// What becomes of a task whose path is not as it was.
enum Verdict {
    /// The tree needs nothing of it.
    Needless,
    /// It goes ahead, over what is there now.
    Fits,
    /// The file has its bytes already.
    SameBytes,
    /// It goes ahead with these bytes, which are both writers'.
    Merged(Bytes),
    Conflict,
}

impl Diff {
    /// Notes each conflict among the plan's failures. Gives the paths at which the tree is going to
    /// have more than the copy.
    pub(super) async fn find_conflicts(&mut self, sides: &Sides) -> Result<HashSet<VirtualPath>> {
        // Nothing can be in a directory that is not there.
        let is_new =
            |path: VirtualPath| self.plan.tasks.get(&path).is_some_and(|it| !it.now.is_dir());
        let paths = self.plan.tasks.keys().filter(|path| !path.parent().is_some_and(is_new));
        let mut paths = Vec::from_iter(paths.cloned());
        let mut ahead = HashSet::new();
        while !paths.is_empty() {
            let looks = paths.iter().map(async |path| match sides.tree.describe(path).await {
                // A directory above it may be closed until the plan opens it.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
                found => found.map(Some),
            });
            let found = concurrently(looks.collect()).await?;
            for (path, node) in std::mem::take(&mut paths).into_iter().zip(found) {
                let Some((mut task, node)) = self.plan.tasks.get(&path).cloned().zip(node) else {
                    continue;
                };
                if looks_same(task.now.node.as_ref(), node.as_ref()) {
                    continue;
                }
                let (now, content) = sides.tree.read(&path).await?;
                if now.is_dir() && !task.now.is_dir() {
                    let inside = self.plan.beneath(&path).map(|(inner, _)| inner);
                    paths.extend(inside.filter(|it| it.parent().as_ref() == Some(&path)).cloned());
                }
                match self.judge(sides, &path, &task, &now, content).await? {
                    Verdict::Conflict => {
                        let error = conflict(&path, task.now.node.is_some());
                        self.plan.failures.insert(path, error);
                        continue;
                    }
                    Verdict::Needless => {
                        self.plan.tasks.remove(&path);
                        ahead.insert(path);
                        continue;
                    }
                    Verdict::Merged(bytes) => {
                        (task.origin, task.modified) = (Origin::Held(bytes), None);
                        ahead.insert(path.clone());
                    }
                    Verdict::SameBytes => task.origin = Origin::Here,
                    Verdict::Fits => {}
                }
                // A mode that the program has left alone is the other writer's to change.
                if let State::File { mode, .. } = &mut task.wanted
                    && now.state.content().is_some()
                    && *mode == task.now.state.mode()
                    && *mode != now.state.mode()
                {
                    *mode = now.state.mode();
                    ahead.insert(path.clone());
                }
                self.plan.tasks.insert(path, Task { now, ..task });
            }
        }
        Ok(ahead)
    }

    async fn judge(
        &self,
        sides: &Sides,
        path: &VirtualPath,
        task: &Task,
        now: &Seen,
        theirs: Option<Content>,
    ) -> Result<Verdict> {
        let (then, wanted) = (&task.now, &task.wanted);
        let has_same_content =
            now.state.content().is_some() && now.state.content() == then.state.content();
        let is_only_touched = wanted.content().is_some()
            && matches!(task.origin, Origin::Here)
            && wanted.mode() == then.state.mode();
        if has_same_content || now.is_dir() && (then.is_dir() || wanted.is_dir()) {
            return Ok(Verdict::Fits);
        }
        if is_only_touched || now.state == *wanted && !now.is_dir() && wanted.content().is_none() {
            return Ok(Verdict::Needless);
        }
        let (Some(Content::Bytes(theirs)), Some(ours)) =
            (theirs, self.content_of(path, task).await?)
        else {
            let is_emptied = now.node.is_none() && then.is_dir() && wanted.is_dir();
            return Ok(if is_emptied { Verdict::Fits } else { Verdict::Conflict });
        };
        if theirs == ours {
            return Ok(Verdict::SameBytes);
        }
        if sides.indexes.is_only_refreshed(path, &ours) {
            return Ok(Verdict::Needless);
        }
        // The other writer may be an earlier try of ours, whose reply was lost.
        let has_all_of_theirs =
            theirs.len() as u64 > then.size() && then.size() > 0 && ours.starts_with(&theirs);
        if has_all_of_theirs || sides.indexes.is_only_refreshed(path, &theirs) {
            return Ok(Verdict::Fits);
        }
        if then.size() == 0 && sides.first_appends.began(path, &theirs) {
            return Ok(Verdict::Merged([ours, theirs].concat().into()));
        }
        // A file that was empty may as well have been written anew as appended to.
        let old = &sides.agreed_at(path).copy;
        Ok(match ours.split_at_checked(old.size() as usize) {
            Some((start @ [_, ..], added))
                if old.state.content() == Some(&ContentId::of(start)) =>
            {
                Verdict::Merged([&theirs, added].concat().into())
            }
            _ => Verdict::Conflict,
        })
    }

    async fn content_of(&self, path: &VirtualPath, task: &Task) -> Result<Option<Bytes>> {
        if let Origin::Held(bytes) = &task.origin {
            return Ok(Some(bytes.clone()));
        }
        let fetched = self.source.fetch(task.request(path).as_slice()).await.pop().transpose()?;
        Ok(if let Some(Content::Bytes(bytes)) = fetched { Some(bytes) } else { None })
    }
}
