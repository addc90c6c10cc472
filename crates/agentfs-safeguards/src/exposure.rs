//! What programs are given of a directory that they read by themselves, and in a secret's place.

use std::sync::Arc;

use agentfs_core::{
    Action, BackendExt, CallContext, Error, Outcome, PathFilter, Result, VirtualPath,
};
use agentfs_kit::StandIn;

use crate::{
    Safeguards,
    area::is_package,
    guard::Guard,
    refusals,
    secrets::{Suspect, may_have_logins, placeholders},
};

impl Safeguards {
    pub(crate) async fn expose(
        &self,
        path: &VirtualPath,
        mut context: CallContext,
    ) -> Result<Option<Outcome>> {
        if self.0.is_top(path) {
            context.narrow(Unsuspected(self.0.clone()));
        } else if context.filter.admits(path) {
            if self.0.at_spot(path, &context, |guard, spot| guard.secrets.hides(spot)).await? {
                return Err(self.with_stand_in(path, &context).await?);
            }
            if self.has_logins(path, &context).await? {
                return Ok(None);
            }
        }
        self.0.backend.perform_on_nodes(path, Action::Expose, context).await
    }

    /// The refusal to read the secret at `path`. Its stand-in is empty, unless it sets variables.
    pub(crate) async fn with_stand_in(
        &self,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<Error> {
        let mut refusal = self.with_names(refusals::secret(path), path, context).await?;
        if refusal.extensions.get::<StandIn>().is_some() {
            let message = format!("{}. {}", refusal.message(), refusals::PLACEHOLDERS);
            return Ok(refusal.reworded(message));
        }
        refusal.extensions.set(Some(StandIn(Default::default())));
        Ok(refusal)
    }

    /// Gives `error` a stand-in, if the secret at `path` sets variables.
    pub(crate) async fn with_names(
        &self,
        mut error: Error,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<Error> {
        let names = self.0.at_spot(path, context, |_, spot| placeholders(spot)).await?;
        error.extensions.set(names.map(|names| StandIn(names.into())));
        Ok(error)
    }
}

/// Admits the files whose names alone show that they hold no secret.
#[derive(Debug)]
struct Unsuspected(Arc<Guard>);

impl PathFilter for Unsuspected {
    fn admits(&self, path: &VirtualPath) -> bool {
        self.0.spot(path).is_none_or(|spot| Suspect::at(spot).is_none() && !may_have_logins(spot))
    }

    fn enters(&self, _: &VirtualPath) -> bool {
        true
    }

    fn admits_all_under(&self, dir: &VirtualPath) -> bool {
        self.0.spot(dir).is_none_or(|spot| !spot.hides_secrets() || is_package(spot.relative))
    }

    fn admits_unnameable_in(&self, _: &VirtualPath) -> bool {
        true
    }
}
