//! Whose files a call is about.

use std::sync::Arc;

use agentfs_config::{Identity, Layout, Opened};
use agentfs_core::Result;

#[derive(Clone)]
pub(crate) enum Binding {
    Fixed(Arc<Opened>),
    /// It is bound inside the call, so that an event loop never waits for that.
    Of(Layout, Identity),
}

impl Binding {
    /// Hold it until the call ends, or the layout would take the identity for idle.
    pub(crate) async fn opened(self) -> Result<Arc<Opened>> {
        match self {
            Self::Fixed(opened) => Ok(opened),
            Self::Of(layout, identity) => layout.bind(&identity).await,
        }
    }
}
