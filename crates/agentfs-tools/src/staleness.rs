//! What a model has seen of each file, so that it does not overwrite what it has not (rule M12).

use agentfs_core::{
    Entry, Error, ErrorKind, Precondition, Result, StatOptions, Version, VirtualPath,
};

use crate::Tools;

/// A file is stale if it has changed since the conversation last read or wrote it.
fn stale(path: &VirtualPath) -> Error {
    let message = "has changed since you last read or wrote it, so it was not overwritten. Read it \
                   again, and keep what has changed in your next write";
    Error::new(ErrorKind::PreconditionFailed, message).at(path)
}

impl Tools {
    /// Notes that the model knows the file at this version.
    pub(crate) fn saw(&self, path: &VirtualPath, version: Option<&Version>) {
        if self.options.refuse_stale_writes
            && let Some(version) = version
        {
            self.conversation.0.lock().insert(path.clone(), version.clone());
        }
    }

    /// Notes a change to part of a file. One that was stale before it is still stale.
    pub(crate) fn saw_change(&self, path: &VirtualPath, before: Option<&Version>, after: &Version) {
        let seen = self.seen(path);
        if seen.is_none() || before.is_none() || seen.as_ref() == before {
            self.saw(path, Some(after));
        }
    }

    /// Notes that a file has its old bytes again, under a new version.
    pub(crate) fn saw_restored(
        &self,
        path: &VirtualPath,
        before: Option<&Version>,
        after: &Version,
    ) {
        if before.is_some() && self.seen(path).as_ref() == before {
            self.saw(path, Some(after));
        }
    }

    /// Notes that a file at the version `before` was moved or copied, and is there at `after`. If it
    /// was stale, it is stale there too.
    pub(crate) fn saw_transfer(
        &self,
        from: &VirtualPath,
        before: Option<&Version>,
        to: &VirtualPath,
        after: Option<&Version>,
    ) {
        let outdated = self.seen(from).filter(|seen| Some(seen) != before);
        self.saw(to, outdated.as_ref().or(after));
    }

    /// Forgets the versions of `top` and of everything beneath it.
    pub(crate) fn forget(&self, top: &VirtualPath) {
        self.conversation.0.lock().retain(|path, _| !path.starts_with(top));
    }

    fn seen(&self, path: &VirtualPath) -> Option<Version> {
        self.conversation.0.lock().get(path).cloned()
    }

    fn seen_under(&self, top: &VirtualPath) -> Vec<VirtualPath> {
        self.conversation.0.lock().keys().filter(|path| path.starts_with(top)).cloned().collect()
    }

    /// Gives `None` both for a path that is not there and for one that the rules hide.
    pub(crate) async fn find(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        match self.backend.stat(path, StatOptions::new().context(self.context())).await {
            Err(error) if error.kind() == ErrorKind::NotFound || error.is_filtered() => Ok(None),
            found => found.map(Some),
        }
    }

    /// The version of a file that has been seen, as it is now.
    pub(crate) async fn version_if_seen(&self, path: &VirtualPath) -> Result<Option<Version>> {
        match self.seen(path) {
            Some(_) => Ok(self.find(path).await?.and_then(|file| file.version)),
            None => Ok(None),
        }
    }

    /// Fails if the file is stale. Otherwise it gives the precondition that keeps that true. A file
    /// that has gone is not stale, since nothing of it can be lost.
    pub(crate) async fn check_fresh(&self, path: &VirtualPath) -> Result<Precondition> {
        match self.version_if_seen(path).await? {
            None => Ok(Precondition::Any),
            now if now == self.seen(path) => Ok(Precondition::unchanged(now)),
            Some(_) => Err(stale(path)),
        }
    }

    /// Runs a write that replaces the whole of a file, unless that is stale.
    pub(crate) async fn unless_stale<T, F: Future<Output = Result<T>>>(
        &self,
        path: &VirtualPath,
        write: impl FnOnce(Precondition) -> F,
    ) -> Result<T> {
        match write(self.check_fresh(path).await?).await {
            Err(error) if error.kind() == ErrorKind::PreconditionFailed => Err(stale(path)),
            written => written,
        }
    }

    /// Fails if a file from `source` would land on a stale one at `destination`. Gives the files
    /// there that it would land on.
    pub(crate) async fn check_may_land(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
    ) -> Result<Vec<VirtualPath>> {
        let mut replaced = Vec::new();
        for path in self.seen_under(destination) {
            let Ok(from) = path.rebase(destination, source) else { continue };
            if self.find(&from).await?.is_some() {
                self.check_fresh(&path).await?;
                replaced.push(path);
            }
        }
        Ok(replaced)
    }

    /// The files under `source` that have been seen, each with its version now.
    pub(crate) async fn versions_under(
        &self,
        source: &VirtualPath,
    ) -> Vec<(VirtualPath, Option<Version>)> {
        let mut files = Vec::new();
        for path in self.seen_under(source) {
            let now = self.version_if_seen(&path).await.ok().flatten();
            files.push((path, now));
        }
        files
    }
}
