//! Where a path really leads, for Deep Agents' own permission rules.

use agentfs_core::{
    Action, Backend, BackendExt, CallContext, ErrorKind, Outcome, Result, VirtualPath,
};

/// The path with no links in it. Nothing need be there, since it may be about to be written.
pub(crate) async fn real_path(backend: &dyn Backend, path: VirtualPath) -> Result<VirtualPath> {
    let resolve = Action::Resolve { follow_last: true };
    match backend.perform_on_nodes(&path, resolve, CallContext::new()).await {
        Ok(Some(Outcome::Path(real))) => Ok(real),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        // Either it is in a store, which has no links, or it leads nowhere, as a loop does.
        _ => Ok(path),
    }
}
