//! Actions on real files, through mounts (rule C2).

use agentfs_core::{
    Action, BackendExt, CallContext, Nodes, Outcome, Result, VirtualPath, async_trait,
};

use crate::{Composite, composite::or_empty, shifted::Shifted};

#[async_trait]
impl Nodes for Shifted {
    async fn perform(
        &self,
        path: &VirtualPath,
        mut action: Action,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        let inner = self.inward(path, &mut context)?;
        if let Action::HardLink(original) = &mut action {
            *original = self.shift_path(original)?;
        }
        self.backend.perform_on_nodes(&inner, action, context).await.map_err(|e| self.error(e))
    }
}

#[async_trait]
impl Nodes for Composite {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        self.check_root(path, &context.filter)?;
        let route = self.route(path);
        if matches!(&action, Action::HardLink(original) if self.route(original).outer != route.outer)
        {
            return Ok(None);
        }
        if !self.is_junction(path) {
            return route.perform(path, action, context).await;
        }
        // It is a directory whatever its own backend has there, so only its listing is that one's.
        if !matches!(action, Action::List) {
            return Ok(None);
        }
        let filter = self.unshadowed(path, &context.filter);
        match or_empty(route.perform(path, action, context.filter(filter)).await)? {
            Some(Outcome::Children(mut children)) => {
                children.extend(self.ways_down(path).map(|dir| (dir.name().to_owned(), None)));
                children.sort_by(|a, b| a.0.cmp(&b.0));
                children.dedup_by(|a, b| a.0 == b.0);
                Ok(Some(Outcome::Children(children)))
            }
            outcome => Ok(outcome),
        }
    }
}
