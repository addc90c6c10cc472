//! A program's system calls, in a draft (rule Y2).

use agentfs_core::{
    Action, BackendExt, CallContext, Error, ErrorKind, Filter, NodeKind, Nodes, Opening, Outcome,
    Result, VirtualPath, async_trait,
};
use rustix::io::Errno;

use super::{
    Draft,
    copy_up::Parents,
    view::{Side, View},
};
use crate::access::passes;

#[async_trait]
impl Nodes for Draft {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        if let Action::HardLink(original) = &action
            && self.0.capabilities.mount_of(original) != self.0.capabilities.mount_of(path)
        {
            return Ok(None);
        }
        if !self.is_drafted(path) {
            return self.base().perform_on_nodes(path, action, context).await;
        }
        if matches!(action, Action::Expose) {
            return Ok(None);
        }
        if let Action::Resolve { follow_last } = action {
            let target =
                self.view(&context).await?.resolve(path, follow_last, &context.filter).await?;
            return Ok(Some(Outcome::Path(target.real)));
        }
        if !self.is_real(path) && !self.is_on_bases_link(path, &action, &context).await? {
            return Ok(None);
        }
        if matches!(action, Action::WillWrite) {
            if !self.view_to_change(&context).await?.claims.bases.contains_key(path) {
                let message = "was opened before the draft was applied or discarded. Open it again";
                return Err(Error::new(ErrorKind::PermissionDenied, message).at(path));
            }
            return Ok(Some(Outcome::Done));
        }
        if !action.writes() {
            return Box::pin(self.view(&context).await?.look(path, action, &context.filter)).await;
        }
        let mut tops = vec![path.clone()];
        if let Action::HardLink(original) = &action {
            tops.push(original.clone());
        }
        let path = path.clone();
        self.change(tops, &context, |view, context| view.act(path, action, context.filter)).await
    }
}

impl Draft {
    /// A draft in a store can hold no link, but it must show those of its base. Otherwise `rm -r`
    /// would take one for a directory, and empty the directory that it leads to.
    async fn is_on_bases_link(
        &self,
        path: &VirtualPath,
        action: &Action,
        context: &CallContext,
    ) -> Result<bool> {
        let needs_no_layer = matches!(action, Action::Describe | Action::ReadLink | Action::Remove);
        if !needs_no_layer {
            return Ok(false);
        }
        let found = self.view(context).await?.find(path).await?;
        Ok(found.is_some_and(|(_, node)| node.kind == NodeKind::Link))
    }
}

/// A mount gives a program the number, and has no need to tell of it in words.
fn system_error(path: &VirtualPath, errno: Errno) -> Error {
    let error = std::io::Error::from(errno);
    Error::new(ErrorKind::Other, error.kind().to_string()).at(path).with_source(error)
}

impl View {
    async fn find_allowed(
        &self,
        path: &VirtualPath,
        is_new_dir: bool,
        filter: &Filter,
    ) -> Result<Option<(Side, agentfs_core::Node)>> {
        let found = self.find(path).await?;
        let is_dir = found.as_ref().map_or(is_new_dir, |(_, node)| node.kind == NodeKind::Dir);
        if !path.is_root() && !passes(filter, path, is_dir) {
            return Err(Error::filtered(path));
        }
        Ok(found)
    }

    async fn look(
        &self,
        path: &VirtualPath,
        action: Action,
        filter: &Filter,
    ) -> Result<Option<Outcome>> {
        let found = self.find_allowed(path, false, filter).await?;
        let (side, node) = found.ok_or_else(|| Error::not_found(path))?;
        match action {
            Action::Describe => Ok((!node.is_implied).then_some(Outcome::Node(node))),
            Action::List if node.kind == NodeKind::Dir => {
                let mut found = self.children(path).await?;
                found.named.retain(|(name, node)| {
                    let is_dir = node.as_ref().is_none_or(|node| node.kind == NodeKind::Dir);
                    path.join(name).is_ok_and(|child| passes(filter, &child, is_dir))
                });
                Ok(Some(Outcome::Children { children: found.named, unnameable: found.unnameable }))
            }
            action => self.on(side, path).perform(path, action).await,
        }
    }

    async fn act(
        mut self,
        path: VirtualPath,
        action: Action,
        filter: Filter,
    ) -> Result<Option<Outcome>> {
        let found = self.find_allowed(&path, matches!(action, Action::MakeDir(_)), &filter).await?;
        let changes_what_is_there = matches!(
            action,
            Action::Change(_)
                | Action::Remove
                | Action::RemoveDir
                | Action::Open(Opening { create: None, .. })
        );
        match (found, &action) {
            (None, _) if changes_what_is_there => return Err(Error::not_found(&path)),
            (Some(_), _) if !changes_what_is_there => {
                return Err(Error::new(ErrorKind::AlreadyExists, "already exists").at(&path));
            }
            (Some((side, node)), Action::Remove | Action::RemoveDir) => {
                self.check_may_remove(&path, node.kind, &action).await?;
                return self.remove(&path, side, action).await.map(|()| Some(Outcome::Done));
            }
            (Some(_), _) => {
                self.copy_up(&path).await?;
            }
            (None, _) => {
                if let Action::HardLink(original) = &action {
                    let found = self.find_allowed(original, false, &filter).await?;
                    if found.is_none() {
                        return Err(Error::not_found(original));
                    }
                    self.copy_up(original).await?;
                }
                self.make_way(&path, Parents::MustExist).await?;
                self.claim_new(std::slice::from_ref(&path)).await?;
            }
        }
        // The layer tests a hard link's other name too, so it gets the call's own filter.
        let layer = self.layer(&path);
        layer.backend.perform_on_nodes(&path, action, layer.context.clone().filter(filter)).await
    }

    async fn check_may_remove(
        &self,
        path: &VirtualPath,
        kind: NodeKind,
        action: &Action,
    ) -> Result<()> {
        match (kind == NodeKind::Dir, matches!(action, Action::RemoveDir)) {
            (false, false) => Ok(()),
            (true, false) => Err(Error::is_a_directory(path)),
            (false, true) => Err(Error::not_a_directory(path)),
            (true, true) if self.draft.0.capabilities.holds_mount(path) => {
                Err(system_error(path, Errno::BUSY))
            }
            (true, true) => {
                let children = self.children(path).await?;
                let is_empty = children.named.is_empty() && children.unnameable == 0;
                if is_empty { Ok(()) } else { Err(system_error(path, Errno::NOTEMPTY)) }
            }
        }
    }
}
