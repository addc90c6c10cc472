//! Actions on real files, through mounts (rule C2).

use agentfs_core::{
    Action, CallContext, ErrorKind, Nodes, Outcome, Result, VirtualPath, async_trait,
};
use agentfs_kit::without_links;

use crate::{Composite, junction::or_empty};

impl Composite {
    /// A junction shows as a directory though its own disk may lack it, so no caller would make it.
    async fn create_in_junction(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        let route = self.route(path);
        match route.perform(path, action.clone(), context.clone()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            answer => return answer,
        }
        let above = Vec::from_iter(path.ancestors().take_while(|dir| *dir != route.outer));
        for dir in above.iter().rev() {
            // It may be there already. If it cannot be made, the action itself fails.
            let context = context.clone().filter(without_links(dir));
            let _ = route.perform(dir, Action::MakeDir(0o777), context).await;
        }
        route.perform(path, action, context).await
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
        // A hard link cannot join two mounts.
        if let Action::HardLink(original) = &action
            && self.route(original).outer != route.outer
        {
            return Ok(None);
        }
        if !self.is_junction(path) || matches!(action, Action::Expose) {
            if action.creates() && path.parent().is_some_and(|dir| self.is_junction(&dir)) {
                return self.create_in_junction(path, action, context).await;
            }
            return route.perform(path, action, context).await;
        }
        // A junction is a directory whatever its own backend has there, so that backend is asked
        // only for a listing.
        if !matches!(action, Action::List | Action::ListAll(_)) {
            return Ok(None);
        }
        let filter = self.unshadowed(path, &context.filter);
        if let Action::ListAll(_) = action {
            return route.perform(path, action, context.filter(filter)).await;
        }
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
