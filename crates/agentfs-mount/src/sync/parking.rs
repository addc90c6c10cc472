use std::{collections::BTreeMap, fmt};

use agentfs_changes::{Source, Task};
use agentfs_core::{Result, VirtualPath, async_trait};

/// A place for change sets that could not be applied.
#[async_trait]
pub trait Parking: fmt::Debug + Send + Sync {
    /// Keeps `tasks`, whose content is in `source`. Says where, in words that follow "They are in".
    async fn park(&self, tasks: BTreeMap<VirtualPath, Task>, source: &dyn Source)
    -> Result<String>;
}
