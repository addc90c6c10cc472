//! Giving the layer its own copy of what is about to change.

use agentfs_changes::{Content, NewFile, Seen, State};
use agentfs_core::{CallContext, Error, ErrorKind, NodeKind, Result, VirtualPath};

use super::{
    Draft,
    claims::{Phase, Record},
    view::{Side, View},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parents {
    Make,
    MustExist,
}

impl Draft {
    /// Covers each file that has been copied to the layer and not covered, as a kill between the
    /// two leaves it. Searches would otherwise find it twice.
    pub(super) async fn mend(&self) -> Result<()> {
        let mut view = self.view(&CallContext::new()).await?;
        let mut copied = Vec::new();
        for (path, base) in &view.claims.bases {
            let may_be_copied = !view.claims.covers(path) && !base.is_dir();
            // A directory on the way to a mount has no state, and so its claim looks like a file's.
            if may_be_copied
                && view.in_layer(path).await?.is_some_and(|it| it.kind != NodeKind::Dir)
            {
                copied.push((path.clone(), Side::Layer));
            }
        }
        if view.claims.phase == Phase::Open { view.cover(&copied).await } else { Ok(()) }
    }
}

impl View {
    /// Copies `path` from the base to the layer, unless it is there already. It must exist in the
    /// view. Says whether this call made the copy.
    pub(super) async fn copy_up(&mut self, path: &VirtualPath) -> Result<bool> {
        let mut kind = self.in_layer(path).await?.map(|node| node.kind);
        let mut is_ours = false;
        if kind.is_none() {
            self.make_way(path, Parents::MustExist).await?;
            let (seen, content) = self.base.read(path).await?;
            kind = Some(seen.node.as_ref().ok_or_else(|| Error::not_found(path))?.kind);
            self.append(vec![Record::Claim {
                path: path.clone(),
                base: seen.state.clone(),
                covers: false,
            }])
            .await?;
            // Another process may have been first, and have gone on to delete it.
            if !self.claims.covers(path) {
                match self.put(path, &seen, content, &Seen::NOTHING, true).await {
                    Ok(()) => is_ours = true,
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    Err(error) => return Err(error),
                }
            }
        }
        // A directory's copy shows the base's files too.
        if kind != Some(NodeKind::Dir) {
            self.cover(&[(path.clone(), Side::Layer)]).await?;
        }
        Ok(is_ours)
    }

    /// Puts the like of `source` in the layer, in place of `old`.
    pub(super) async fn put(
        &self,
        path: &VirtualPath,
        source: &Seen,
        content: Option<Content>,
        old: &Seen,
        keeps_time: bool,
    ) -> Result<()> {
        let layer = self.layer(path);
        let refuse = |kind, why| Err(Error::new(kind, why).at(path));
        match (&source.state, content) {
            (State::File { mode, .. }, Some(content)) => {
                let modified =
                    if keeps_time { source.node.as_ref().map(|node| node.modified) } else { None };
                let new = NewFile { content, mode: *mode, modified };
                layer.put_file(path, new, old).await
            }
            (State::File { mode: None, .. }, None) => {
                refuse(ErrorKind::TooLarge, "is too large to copy into a draft")
            }
            (State::File { .. }, None) => Err(Error::permission_denied(path)),
            (State::Link { target }, _) => layer.make_link(path, target).await.map(drop),
            (State::Dir { mode }, _) => {
                layer.make_dir(path, *mode).await?;
                layer.set_mode(path, *mode).await.map(drop)
            }
            // It is a directory only because a mount is beneath it.
            (State::Absent, _) => layer.make_dir(path, 0o777).await.map(drop),
            (State::Special, _) => {
                refuse(ErrorKind::Unsupported, "is a pipe or a socket, which a draft cannot copy")
            }
        }
    }

    /// Sees to it that the layer can hold something at `path`.
    pub(super) async fn make_way(&mut self, path: &VirtualPath, parents: Parents) -> Result<()> {
        if !self.draft.is_real(path) {
            return self.check_parents(path).await;
        }
        let mut missing = Vec::new();
        for dir in std::iter::successors(path.parent(), VirtualPath::parent) {
            match self.in_layer(&dir).await? {
                Some(node) if node.kind != NodeKind::Dir => {
                    return Err(Error::parent_is_a_file(path));
                }
                Some(_) if self.draft.is_real(&dir) => break,
                _ => missing.push(dir),
            }
        }
        if path.is_root() || missing.last().is_some_and(VirtualPath::is_root) {
            self.store.make_dir(&VirtualPath::parse("/layers")?, 0o700).await?;
        }
        for dir in missing.iter().rev() {
            if !self.draft.is_real(dir) {
                self.real_layer().make_dir(dir, 0o777).await?;
                continue;
            }
            match self.in_base(dir).await? {
                Some(node) if node.kind == NodeKind::Dir => {
                    let seen = self.base.look(dir).await?;
                    let base = seen.state.clone();
                    self.append(vec![Record::Claim { path: dir.clone(), base, covers: false }])
                        .await?;
                    self.put(dir, &seen, None, &Seen::NOTHING, false).await?;
                }
                Some(_) => return Err(Error::parent_is_a_file(path)),
                None if parents == Parents::MustExist => return Err(Error::not_found(path)),
                None => {
                    self.claim_new(std::slice::from_ref(dir)).await?;
                    self.layer(dir).make_dir(dir, 0o777).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn check_parents(&self, path: &VirtualPath) -> Result<()> {
        for dir in path.ancestors() {
            match self.find(&dir).await? {
                Some((_, node)) if node.kind == NodeKind::Dir => break,
                Some(_) => return Err(Error::parent_is_a_file(path)),
                None => {}
            }
        }
        Ok(())
    }
}
