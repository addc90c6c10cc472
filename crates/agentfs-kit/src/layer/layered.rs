use std::sync::Arc;

use agentfs_core::{
    Action, Backend, CallContext, Capabilities, Executor, Mover, Nodes, Outcome, Result,
    TransferOptions, Transferred, VirtualPath, async_trait,
};

use super::hooks::Layer;

/// The backend that a [`Layer`] makes. It is cheap to clone.
#[derive(Debug)]
pub struct Layered<L>(pub Arc<L>);

impl<L: Layer> Layered<L> {
    /// Puts every call to `layer`.
    pub fn new(layer: L) -> Self {
        Self(Arc::new(layer))
    }
}

impl<L> Clone for Layered<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[deny(clippy::missing_trait_methods)]
impl<L: Layer> Backend for Layered<L> {
    agentfs_core::forward_backend!(@calls Layer, |this| this.0);

    fn capabilities(&self) -> Capabilities {
        Layer::capabilities(&*self.0)
    }

    fn executor(&self) -> Option<&dyn Executor> {
        Layer::executor(&*self.0)
    }

    fn may_bypass(&self, dir: &VirtualPath) -> bool {
        Layer::may_bypass(&*self.0, dir)
    }

    fn mover(&self) -> Option<&dyn Mover> {
        Some(self)
    }

    fn nodes(&self) -> Option<&dyn Nodes> {
        Some(self)
    }
}

#[async_trait]
impl<L: Layer> Mover for Layered<L> {
    async fn transfer(
        &self,
        source: &VirtualPath,
        destination: &VirtualPath,
        options: TransferOptions,
    ) -> Result<Transferred> {
        Layer::transfer(&self.0, source, destination, options).await
    }
}

#[async_trait]
impl<L: Layer> Nodes for Layered<L> {
    async fn perform(
        &self,
        path: &VirtualPath,
        action: Action,
        context: CallContext,
    ) -> Result<Option<Outcome>> {
        Layer::perform(&self.0, path, action, context).await
    }
}
