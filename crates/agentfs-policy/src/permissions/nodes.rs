//! Actions on real files under rules (rule F2).

use agentfs_core::{
    Action, BackendExt, CallContext, Error, Nodes, Outcome, PathFilter, Result, VirtualPath,
    async_trait,
};

use super::Permissions;
use crate::Operation::{Read, Write};

#[async_trait]
impl Nodes for Permissions {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        match &action {
            // This only looks at a name, which needs no approval.
            _ if !action.reads() && !action.writes() => {
                return self.names(&context).look(path, action).await;
            }
            Action::Expose => context.narrow(self.access(&[Read], &context)),
            // These may be about a directory, which only the backend can tell from a file.
            Action::MakeDir(_) | Action::RemoveDir | Action::Change(_) => {
                let access = self.access(&[Write], &context);
                if !access.enters(path) {
                    return Err(Error::filtered(path));
                }
                context.narrow(access);
            }
            // Whatever may be done under one name can then be done to the file under the other.
            Action::HardLink(original) => {
                let access = self.access(&[Write, Read], &context);
                if let Some(end) = [original, path].into_iter().find(|end| !access.admits(end)) {
                    return Err(Error::filtered(end));
                }
                context.narrow(access);
            }
            _ => {
                let operations: &[_] = match (action.writes(), action.reads()) {
                    (true, true) => &[Write, Read],
                    (true, false) => &[Write],
                    (false, _) => &[Read],
                };
                self.admit(operations, action.name(), path, &mut context).await?;
            }
        }
        self.backend.perform_on_nodes(path, action, context).await
    }
}
