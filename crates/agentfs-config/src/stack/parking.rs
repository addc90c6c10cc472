//! Keeping the changes that sync could not store as drafts of the layout (rule F6).

use std::{collections::BTreeMap, sync::Arc};

use agentfs_changes::{Source, Task};
use agentfs_core::{Backend, Result, VirtualPath, async_trait};
use agentfs_history::Draft;
use agentfs_kit::{Namespace, namespace_key};

use crate::{
    context::Context,
    location::Location,
    mounts::Places,
    side_stores::{SideStores, open_side_store, part_of},
};

/// The store of drafts is opened only when there is something to keep.
pub(super) struct InDrafts {
    /// Where the store is, what it is opened with, and this identity's directory in it.
    store: Result<(Location, Context, VirtualPath)>,
    places: Places,
    /// The layout's mounts.
    base: Arc<dyn Backend>,
}

agentfs_kit::debug_only!(InDrafts { base });

impl InDrafts {
    pub(super) fn new(stores: SideStores<'_>, base: Arc<dyn Backend>) -> Self {
        let located = stores.locate("drafts", stores.config.drafts_store().cloned());
        let store = located.and_then(|(location, context)| Ok((location, context, stores.top()?)));
        Self { store, places: stores.places.clone(), base }
    }
}

#[async_trait]
impl agentfs_exec::Parking for InDrafts {
    async fn park(
        &self,
        tasks: BTreeMap<VirtualPath, Task>,
        source: &dyn Source,
    ) -> Result<String> {
        let (location, context, top) = self.store.clone()?;
        let store = open_side_store("drafts", location, &context, &self.places).await?;
        let name = format!("refused-{:06x}", fastrand::u32(..1 << 24));
        let key = namespace_key(&Namespace::new([&name])?);
        let store = part_of(&store, &top.join(&format!("drafts/{key}"))?)?;
        let draft = Draft::builder(self.base.clone(), store).open().await?;
        if let Err(error) = draft.store(tasks, source).await {
            draft.discard().await?;
            return Err(error);
        }
        Ok(format!("the draft {name}, for the user to `diff`, `apply` or `discard`"))
    }
}
