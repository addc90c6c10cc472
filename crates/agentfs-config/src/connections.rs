//! What is opened once, and shared by every mount and every identity of a layout.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use agentfs_core::Result;
use agentfs_kit::unblock;
use agentfs_policy::{AuditSink, JsonLines, Tracing};
use tokio::sync::OnceCell;

use crate::{Source, schemes, url::Url};

#[derive(Default)]
pub(crate) struct Connections {
    /// By the [spelling](Url::spelling) of their URLs.
    sources: Mutex<HashMap<String, Arc<OnceCell<Source>>>>,
    audit: OnceCell<Arc<dyn AuditSink>>,
}

impl Connections {
    /// `url` must have had its namespace taken, or no two identities would share.
    pub(crate) async fn open(&self, url: Url) -> Result<Source> {
        if !schemes::can_be_shared(&url) {
            return schemes::open(url).await;
        }
        let slot = {
            let mut sources = self.sources.lock().unwrap_or_else(PoisonError::into_inner);
            sources.entry(url.spelling()).or_default().clone()
        };
        slot.get_or_try_init(|| schemes::open(url)).await.cloned()
    }

    pub(crate) async fn audit_sink(&self, file: Option<PathBuf>) -> Result<Arc<dyn AuditSink>> {
        let open = || async {
            let sink: Arc<dyn AuditSink> = match file {
                Some(file) => Arc::new(unblock(move || JsonLines::open(file)).await?),
                None => Arc::new(Tracing),
            };
            Ok(sink)
        };
        self.audit.get_or_try_init(open).await.cloned()
    }
}

// The URLs may hold passwords.
impl std::fmt::Debug for Connections {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connections").finish_non_exhaustive()
    }
}
