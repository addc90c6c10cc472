//! Putting the text of documents above a layout's quotas, and beneath its rules (rules I1 and I4).

use std::{path::PathBuf, sync::Arc};

use agentfs_core::{Backend, Result};
use serde::Deserialize;

use crate::{
    Config,
    lenient::Plain,
    side_stores::{self, Stores},
    url::encode,
};

/// In a project's data.
const PROJECT_DIR: &str = "documents";

/// The `[documents]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "documents"), expect(dead_code, reason = "nothing is extracted"))]
pub(crate) struct DocumentsEntry {
    enabled: Option<Plain<bool>>,
    pub(crate) cache: Option<String>,
    timeout: Option<Plain<u64>>,
    max_expanded_bytes: Option<Plain<u64>>,
    max_text_bytes: Option<Plain<u64>>,
}

fn is_on(config: &Config) -> bool {
    match &config.documents {
        Some(entry) => entry.enabled.as_ref().is_none_or(|it| it.0),
        None => cfg!(feature = "documents"),
    }
}

/// With none, the cache is in memory, and leaves no copy of anyone's text on this host.
pub(crate) fn cache_url(config: &Config) -> Option<String> {
    let in_project = || {
        let file = config.project_data.as_ref()?.join(PROJECT_DIR).join("text.db");
        Some(format!("sqlite:{}", encode(file.to_str()?)))
    };
    config.documents.as_ref().and_then(|entry| entry.cache.clone()).or_else(in_project)
}

/// Other runs use the cache, whether or not this one does.
pub(crate) async fn own_files(config: &Config) -> Result<Vec<PathBuf>> {
    match cache_url(config) {
        Some(url) => side_stores::files_of(&url).await,
        None => Ok(Vec::new()),
    }
}

#[cfg(feature = "documents")]
pub(crate) async fn put_under(
    stores: &Stores<'_>,
    backend: Arc<dyn Backend>,
) -> Result<Arc<dyn Backend>> {
    if !is_on(stores.config) {
        return Ok(backend);
    }
    let entry = stores.config.documents.clone().unwrap_or_default();
    let mut builder = agentfs_documents::Documents::builder(backend)
        .lists_large_stores(stores.config.documents.is_some());
    if let Some(dir) = &stores.config.project_data {
        side_stores::make_private_dir(dir.join(PROJECT_DIR)).await?;
    }
    if let Some(url) = cache_url(stores.config) {
        match stores.open("documents", Some(&url)).await {
            Ok(store) => {
                builder = builder.cache(agentfs_composite::Subtree::new(
                    store,
                    stores.top_for_all_threads()?.join("documents")?.as_str(),
                )?)
            }
            Err(error) if error.kind() == agentfs_core::ErrorKind::InvalidConfig => {
                return Err(error);
            }
            // The files must not be out of reach for want of a cache.
            Err(error) => tracing::warn!(
                "{error}. Until that cache is mended or deleted, text is kept in memory"
            ),
        }
    }
    if let Some(Plain(seconds)) = entry.timeout {
        builder = builder.timeout(std::time::Duration::from_secs(seconds));
    }
    if let Some(Plain(bytes)) = entry.max_expanded_bytes {
        builder = builder.max_expanded_bytes(bytes);
    }
    if let Some(Plain(bytes)) = entry.max_text_bytes {
        builder = builder.max_text_bytes(bytes);
    }
    Ok(Arc::new(builder.build()))
}

#[cfg(not(feature = "documents"))]
pub(crate) async fn put_under(
    stores: &Stores<'_>,
    backend: Arc<dyn Backend>,
) -> Result<Arc<dyn Backend>> {
    if is_on(stores.config) {
        return Err(crate::MissingFeature("documents").needed_by("[documents]"));
    }
    Ok(backend)
}
