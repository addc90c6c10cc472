//! Where a path really leads, for Deep Agents' own permission rules.

use std::sync::{Arc, OnceLock};

use agentfs_core::{
    Backend, CallContext, ErrorKind, Filter, PathFilter, Result, StatOptions, VirtualPath,
};

/// A backend with links asks a call's filter about a link's target. This filter notes the answer.
#[derive(Debug)]
struct Witness {
    asked: VirtualPath,
    other: Arc<OnceLock<VirtualPath>>,
}

impl PathFilter for Witness {
    fn admits(&self, path: &VirtualPath) -> bool {
        if *path != self.asked {
            self.other.get_or_init(|| path.clone());
        }
        true
    }

    fn enters(&self, dir: &VirtualPath) -> bool {
        self.admits(dir)
    }
}

pub(crate) async fn real_path(backend: &dyn Backend, path: VirtualPath) -> Result<VirtualPath> {
    let other = Arc::default();
    let filter = Filter::default().and(Witness { asked: path.clone(), other: Arc::clone(&other) });
    match backend.stat(&path, StatOptions::new().context(CallContext::new().filter(filter))).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        // No link leads to something beneath itself, so that would be a look inside a directory.
        _ => Ok(other.get().filter(|other| !other.starts_with(&path)).unwrap_or(&path).clone()),
    }
}
