//! What a file on a disk has besides its bytes, which a patch must not lose.

use std::path::PathBuf;

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, ErrorKind, NodeKind, Outcome, Result, VirtualPath,
};
use agentfs_kit::CallContextExt;

use crate::Tools;

pub(super) enum RealForm {
    /// It is in a store, and has only bytes.
    None,
    File {
        mode: u32,
    },
    /// A download gives the bytes of the file that it leads to.
    Link {
        target: PathBuf,
    },
}

impl RealForm {
    pub(super) async fn of(
        backend: &dyn Backend,
        path: &VirtualPath,
        context: &CallContext,
    ) -> Result<Self> {
        let perform = |action| backend.perform_on_nodes(path, action, context.clone());
        let Some(Outcome::Node(node)) = perform(Action::Describe).await? else {
            return Ok(Self::None);
        };
        if node.kind != NodeKind::Link {
            return Ok(Self::File { mode: node.mode });
        }
        match perform(Action::ReadLink).await? {
            Some(Outcome::Target(target)) => Ok(Self::Link { target }),
            _ => Ok(Self::None),
        }
    }
}

/// The path with no links in it, or `path` itself if that cannot be told.
pub(super) async fn without_links(tools: &Tools, path: &VirtualPath) -> VirtualPath {
    let resolve = Action::Resolve { follow_last: true };
    match tools.backend.perform_on_nodes(path, resolve, tools.context().never_ask(true)).await {
        Ok(Some(Outcome::Path(real))) => real,
        _ => path.clone(),
    }
}

/// Whether `path` is itself a link. As with any name, one that the rules hide is not there.
pub(super) async fn is_link(tools: &Tools, path: &VirtualPath) -> Result<bool> {
    use ErrorKind::{NotADirectory, NotFound};
    match RealForm::of(&*tools.backend, path, &tools.context()).await {
        Err(e) if matches!(e.kind(), NotFound | NotADirectory) || e.is_filtered() => Ok(false),
        form => Ok(matches!(form?, RealForm::Link { .. })),
    }
}
