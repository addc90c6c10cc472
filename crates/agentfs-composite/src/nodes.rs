//! Actions on real files, through mounts (rule C2).

use agentfs_core::{Action, CallContext, Nodes, Outcome, Result, VirtualPath, async_trait};

use crate::{Composite, junction::or_empty};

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
        // A hard link cannot join two mounts.
        if let Action::HardLink(original) = &action
            && self.route(original).outer != route.outer
        {
            return Ok(None);
        }
        if !self.is_junction(path) {
            return route.perform(path, action, context).await;
        }
        // A junction is a directory whatever its own backend has there, so that backend is asked
        // only for a listing.
        if !matches!(action, Action::List) {
            return Ok(None);
        }
        let filter = self.unshadowed(path, &context.filter);
        match or_empty(route.perform(path, action, context.filter(filter)).await)? {
            Some(Outcome::Children { mut children, unnameable }) => {
                children.extend(
                    self.children_towards_mounts(path).map(|dir| (dir.name().to_owned(), None)),
                );
                children.sort_by(|a, b| a.0.cmp(&b.0));
                children.dedup_by(|a, b| a.0 == b.0);
                Ok(Some(Outcome::Children { children, unnameable }))
            }
            outcome => Ok(outcome),
        }
    }
}
