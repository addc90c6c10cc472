//! Real files beneath a root whose directory may not have been made yet.
//!
//! A history or a draft that could not see them would take each link for the thing that it leads to.

use agentfs_core::{
    Action, BackendExt, CallContext, ErrorKind, Filter, NodeKind, Nodes, Outcome, Result,
    VirtualPath, async_trait,
};

use super::Subtree;

#[async_trait]
impl Nodes for Subtree {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        if path.is_root() {
            return self.perform_on_root(action, context).await;
        }
        let is_at_top = path.parent().is_some_and(|dir| dir.is_root());
        if !is_at_top || !makes_a_name(&action) {
            return self.shifted.perform(path, action, context).await;
        }
        match self.shifted.perform(path, action.clone(), context.clone()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.make_root(&context).await.map_err(|error| error.at(path))?;
                self.shifted.perform(path, action, context).await
            }
            answer => answer,
        }
    }
}

impl Subtree {
    /// Until its directory is made, the root is not real, and the caller asks the other methods.
    async fn perform_on_root(
        &self,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        use Action::{Change, Describe, List, Resolve};
        // A root is never made, opened or removed.
        if !matches!(action, Describe | List | Resolve { .. } | Change(_)) {
            return Ok(None);
        }
        match self.shifted.perform(&VirtualPath::root(), action, context).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok(Some(Outcome::Node(node))) if node.kind != NodeKind::Dir => Ok(None),
            answer => answer,
        }
    }

    async fn make_root(&self, context: &CallContext) -> Result<()> {
        // The caller's filter is about the paths inside, and has already admitted its own.
        let context = context.clone().filter(Filter::default());
        let mut dir = VirtualPath::root();
        for name in self.shifted.inner.segments() {
            dir = dir.join(name)?;
            let make = Action::MakeDir(0o777);
            match self.shifted.backend.perform_on_nodes(&dir, make, context.clone()).await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

/// A hard link is left out: if its original exists, so does the root.
fn makes_a_name(action: &Action) -> bool {
    match action {
        Action::MakeDir(_) | Action::MakeLink(_) | Action::MakeSpecial(..) => true,
        Action::Open(opening) => opening.create.is_some(),
        _ => false,
    }
}
