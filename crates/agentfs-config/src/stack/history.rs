//! Putting a history and a draft directly above a layout's mounts (rules H1, H7 and Y1).

use std::sync::Arc;

use agentfs_composite::Subtree;
use agentfs_core::{Backend, Filter, Result};
use agentfs_history::{Access, Draft, History};
use agentfs_kit::{Namespace, namespace_key};
use agentfs_policy::{Mode, Operation, Rule, readable, writable};

use crate::{
    apply::Apply, error::invalid, key::key, plugins::Layer, resolved::Resolved,
    side_stores::SideStores,
};

/// A layout under its history and its draft, where it has them.
pub(super) struct Recorded {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) history: Option<History>,
    pub(super) draft: Option<Draft>,
}

pub(super) async fn record(
    stores: SideStores<'_>,
    backend: Arc<dyn Backend>,
    access: Access,
) -> Result<Recorded> {
    let SideStores { context, config, .. } = stores;
    let mut recorded = Recorded { backend, history: None, draft: None };
    let mut journals = None;
    if config.keeps_history() {
        let of_real_files = stores.of_real_files();
        let store = journals.insert(of_real_files.history().await?);
        recorded.add_history(stores, of_real_files.part(store, "history")?, access.clone())?;
    }

    // The history beneath a draft records only its apply. The one above it has its steps.
    let Some(name) = &context.draft else { return Ok(recorded) };
    let name = namespace_key(&Namespace::new([name]).map_err(|_| {
        invalid("a draft's name must have from 1 to 4,096 bytes, and no '*' or '?'")
    })?);
    let store = stores.drafts().await?;
    // A draft is this layout's own, even where the history is the project's.
    if journals.is_some() && borrows_history(config) {
        journals = Some(stores.history().await?);
    }
    let journal =
        journals.map(|it| stores.part(&it, &format!("draft-history/{name}"))).transpose()?;
    let draft = Draft::builder(recorded.backend, stores.part(&store, &format!("drafts/{name}"))?)
        .apply(journal.clone(), |it, journal| it.journal(journal))
        .access(access.clone())
        .open()
        .await?;
    recorded.backend = Arc::new(draft.clone());
    recorded.draft = Some(draft);
    if let Some(journal) = journal {
        recorded.add_history(stores, journal, access)?;
    }
    Ok(recorded)
}

impl Recorded {
    fn add_history(
        &mut self,
        stores: SideStores<'_>,
        journal: Subtree,
        access: Access,
    ) -> Result<()> {
        let table = stores.config.history.clone().unwrap_or_default();
        let mut builder = History::builder(self.backend.clone(), journal)
            .access(access)
            .apply(table.max_bytes, |it, bytes| it.max_bytes(bytes.0))
            .apply(&table.build_output, |it, names| it.build_output(names));
        // `--project` has the same history, and memories of its own at the same path.
        for (prefix, place) in stores.places {
            if borrows_history(stores.config) && prefix != "/workspace" {
                builder = builder.label(prefix.parse()?, key([&place[..]]));
            }
        }
        let history = self.history.insert(builder.build());
        self.backend = Arc::new(history.clone());
        Ok(())
    }
}

/// Whether it has a project's history without being that project's layout.
fn borrows_history(config: &Resolved) -> bool {
    config.history_home.is_some() && config.project.is_none()
}

/// What binds an undo and an apply. The first of `policies` is the innermost.
pub(super) fn access(config: &Resolved, policies: [Layer; 2]) -> Result<Access> {
    // A project's own rules keep an agent from its git's settings. They do not bind its owner.
    let mut owners = config.rules.clone();
    if config.read_only {
        owners.insert(0, Rule::new([Operation::Write], ["/**"], Mode::Deny)?);
    }
    let all = config.all_rules();
    let readable = if all.is_empty() { Filter::default() } else { readable(&all) };
    let access = Access::new(readable, writable(&owners));
    if config.quotas.is_empty() && config.hooks.is_empty() && config.audit.is_none() {
        return Ok(access);
    }
    Ok(access.through(move |files| policies.iter().fold(files, |inner, wrap| wrap(inner))))
}
