use std::sync::Arc;

use agentfs_changes::{Plan, Settled};
use agentfs_core::{Backend, Capabilities, Filter, Mount, Result, VirtualPath};

use crate::{sources::Sources, tree::Tree};

type Wrap = dyn Fn(Arc<dyn Backend>) -> Arc<dyn Backend> + Send + Sync;

/// The rules that bind whoever reads a history or a draft, undoes or applies (rule H7).
///
/// The default allows everything. `agentfs_policy::readable` and `writable` give the two filters for
/// a list of rules.
#[derive(Clone, Default)]
pub struct Access {
    readable: Filter,
    writable: Filter,
    policies: Option<Arc<Wrap>>,
}

agentfs_kit::debug_only!(Access { readable, writable });

impl Access {
    /// A path that is not `readable` shows in no log, diff or report. One that is not `writable` is
    /// left alone.
    pub fn new(readable: Filter, writable: Filter) -> Self {
        Self { readable, writable, policies: None }
    }

    /// Has each undo and apply make its changes through the wrappers that `wrap` puts around the
    /// files, such as a quota, a hook and an audit.
    #[must_use]
    pub fn through(
        self,
        wrap: impl Fn(Arc<dyn Backend>) -> Arc<dyn Backend> + Send + Sync + 'static,
    ) -> Self {
        Self { policies: Some(Arc::new(wrap)), ..self }
    }

    /// Finds what would be refused of `plan`, and has it change its tree through the wrappers.
    ///
    /// The plan was made beneath them, so that an audit is not filled with what was only compared.
    pub(crate) async fn admit(&self, plan: &mut Plan<'static>, sources: &Sources) -> Result<()> {
        let Some(wrap) = &self.policies else { return Ok(()) };
        plan.tree = Tree::unfiltered(&wrap(plan.tree.backend.clone()), &plan.tree.context);
        plan.check(sources).await?;
        // File by file, a tree that is over its quota could not even be rearranged.
        plan.tree.context.extensions.set(Some(Settled::Room));
        Ok(())
    }

    pub(crate) fn shows(&self, path: &VirtualPath) -> bool {
        self.readable.admits(path)
    }

    pub(crate) fn may_change(&self, path: &VirtualPath, is_dir: bool) -> bool {
        passes(&self.writable, path, is_dir)
    }
}

pub(crate) fn passes(filter: &Filter, path: &VirtualPath, is_dir: bool) -> bool {
    if is_dir { filter.enters(path) } else { filter.admits(path) }
}

/// Whether a mount's changes matter to the tree's owner. Scratch does not, unless there is nothing
/// else, as in a tree that is all in memory.
pub(crate) fn matters(mount: &Mount, capabilities: &Capabilities) -> bool {
    !mount.is_scratch || capabilities.mounts().iter().all(|other| other.is_scratch)
}
