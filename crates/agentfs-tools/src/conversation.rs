use std::{collections::BTreeMap, sync::Arc};

use agentfs_core::{Version, VirtualPath};
use parking_lot::Mutex;

/// The version at which one conversation last read or wrote each file. Clones share it.
///
/// It is kept only under [`refuse_stale_writes`](crate::ToolOptions::refuse_stale_writes).
#[derive(Debug, Clone, Default)]
pub struct Conversation(pub(crate) Arc<Mutex<BTreeMap<VirtualPath, Version>>>);

impl Conversation {
    /// One that has seen nothing yet.
    pub fn new() -> Self {
        Self::default()
    }
}
