//! Actions on real files before a judge (rule F2).

use agentfs_core::{
    Action, BackendExt, CallContext, Nodes, Outcome, Result, VirtualPath, async_trait,
};

use super::JudgedBackend;

#[async_trait]
impl Nodes for JudgedBackend {
    /// What is written to an open file cannot be judged. So a file that is judged is not opened for
    /// writing, and gets no second name. Its bytes then come as an upload.
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        let is_judged = match &action {
            Action::Open(_) if action.writes() => !self.passes_unjudged(path, &mut context),
            Action::HardLink(original) => {
                self.is_judged(original) || !self.passes_unjudged(path, &mut context)
            }
            _ => false,
        };
        if is_judged {
            return Ok(None);
        }
        self.backend.perform_on_nodes(path, action, context).await
    }
}
