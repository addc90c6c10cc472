//! A program's system calls under the safeguards.

use agentfs_core::{
    Action, BackendExt, CallContext, Error, NodeChange, NodeKind, Nodes, Outcome, Result,
    VirtualPath, async_trait,
};

use crate::{
    Safeguards,
    filters::Use,
    inspector::{Inspector, Role},
    refusals,
};

#[async_trait]
impl Nodes for Safeguards {
    /// What is written to an open file cannot be judged or masked. So a file that needs either is
    /// not opened here, and its caller downloads and uploads it instead.
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        let is_linked =
            matches!(&action, Action::HardLink(original) if self.0.spot(original).is_some());
        if self.0.spot(path).is_none() && !is_linked {
            return self.0.backend.perform_on_nodes(path, action, context).await;
        }
        let purpose = match &action {
            Action::Expose => return self.expose(path, context).await,
            Action::Open(_) if !action.writes() && self.has_logins(path, &context).await? => {
                return context.filter.check(path).map(|()| None);
            }
            Action::Open(_) if !action.writes() => Use::Read,
            Action::Remove => Use::removal(&self.0, path, false, &context).await?,
            // A directory is harmless, whatever its name.
            Action::MakeDir(_) | Action::RemoveDir => Use::Name,
            _ if !action.writes() => Use::Name,
            _ if self.allows_directly(path, &action, &context).await? => Use::Name,
            _ => return Ok(None),
        };
        let is_dir_now = match action {
            Action::MakeDir(_) => Some(true),
            Action::RemoveDir => Some(false),
            _ => None,
        };
        let is_look = matches!(action, Action::Describe);
        let is_read = matches!(purpose, Use::Read);
        let unscreened = context.clone();
        let screen = self.screen(&mut context, purpose);
        let outcome = screen.explain(self.0.backend.perform_on_nodes(path, action, context).await);
        // Many programs ask whether there is a `.env`, and few expect to be refused an answer.
        if is_look
            && unscreened.from_program
            && unscreened.filter.admits(path)
            && !screen.take_refusals().is_empty()
        {
            return Err(self.with_names(Error::not_found(path), path, &unscreened).await?);
        }
        if is_read && unscreened.filter.admits(path) && !screen.take_refusals().is_empty() {
            return Err(self.with_stand_in(path, &unscreened).await?);
        }
        match (is_dir_now, &outcome) {
            (Some(is_dir), Ok(_)) => self.0.set_fresh(path, is_dir),
            (Some(false), Err(_)) => self.check_holds_no_secret(path, unscreened).await?,
            _ => {}
        }
        outcome
    }
}

impl Safeguards {
    /// Whether a change may be made on the real file. It fails if it may not be made at all.
    async fn allows_directly(
        &self,
        path: &VirtualPath,
        action: &Action,
        context: &CallContext,
    ) -> Result<bool> {
        let inspector = Inspector::new(&self.0, context);
        if let Action::WillWrite = action {
            // It was opened before it had a role. No file can be moved to a place, so those cost nothing.
            return match inspector.role_by_name(path).await? {
                Role::Plain | Role::Suspect => Ok(true),
                role => Err(role.closed(path).unwrap_or_else(|| refusals::hook(path))),
            };
        }
        if let Action::Change(NodeChange { mode: None, .. }) = action {
            return Ok(true);
        }
        let real = &self.0.real_path(path, false, context).await;
        let role = inspector.role(real).await?;
        if role != Role::Plain && !context.filter.admits(real) {
            return Err(Error::filtered(path));
        }
        match action {
            Action::Change(_) => inspector.mode(real, &role).await.map(|()| true),
            Action::Open(_) => {
                inspector.check_not_hidden(real).await?;
                match role.closed(path) {
                    Some(refusal) if !inspector.may_check_out(real, &role).await? => Err(refusal),
                    _ => Ok(role == Role::Plain),
                }
            }
            // Under a second name, the file could be read and changed with no judging.
            Action::HardLink(original) => {
                if role != Role::Plain {
                    inspector.link(real, &role).await?;
                }
                let original = self.0.real_path(original, false, context).await;
                // A hard link to a symbolic link is one too.
                if !matches!(self.0.describe(&original, context).await?, Some((NodeKind::File, _)))
                {
                    inspector.link(real, &role).await?;
                }
                Ok(role == Role::Plain && inspector.role(&original).await? == Role::Plain)
            }
            _ => inspector.link(real, &role).await.map(|()| true),
        }
    }

    /// "Directory not empty" would make no sense to a program that is shown an empty directory.
    async fn check_holds_no_secret(
        &self,
        dir: &VirtualPath,
        mut context: CallContext,
    ) -> Result<()> {
        let screen = self.screen(&mut context, Use::Name);
        match self.0.backend.perform_on_nodes(dir, Action::List, context).await {
            Ok(Some(Outcome::Children { children, .. })) if children.is_empty() => {
                screen.take_refusals().pop().map_or(Ok(()), Err)
            }
            _ => Ok(()),
        }
    }
}
