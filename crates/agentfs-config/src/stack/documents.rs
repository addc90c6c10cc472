//! Putting the text of documents above a layout's quotas, and beneath its rules (rules I1 and I4).

use std::sync::Arc;

use agentfs_core::{Backend, Result};

use crate::side_stores::SideStores;

pub(super) async fn put_under(
    stores: SideStores<'_>,
    backend: Arc<dyn Backend>,
) -> Result<Arc<dyn Backend>> {
    let is_on = match &stores.config.documents {
        Some(table) => table.enabled.is_none_or(|it| it.0),
        None => cfg!(feature = "documents"),
    };
    if !is_on {
        return Ok(backend);
    }
    #[cfg(feature = "documents")]
    return with_text(stores, backend).await;
    #[cfg(not(feature = "documents"))]
    return Err(crate::error::MissingFeature("documents").needed_by("[documents]"));
}

#[cfg(feature = "documents")]
async fn with_text(stores: SideStores<'_>, backend: Arc<dyn Backend>) -> Result<Arc<dyn Backend>> {
    use crate::{apply::Apply, host::make_private_dir};

    let config = stores.config;
    let table = config.documents.clone().unwrap_or_default();
    let mut builder = agentfs_documents::Documents::builder(backend)
        .lists_large_stores(config.documents.is_some())
        .apply(table.timeout, |it, seconds| it.timeout(std::time::Duration::from_secs(seconds.0)))
        .apply(table.max_expanded_bytes, |it, bytes| it.max_expanded_bytes(bytes.0))
        .apply(table.max_text_bytes, |it, bytes| it.max_text_bytes(bytes.0));
    if let Some(dir) = config.project_data() {
        make_private_dir(dir.join("documents")).await?;
    }
    if let cache @ Some(_) = config.documents_cache() {
        match stores.open("documents", cache).await.and_then(|store| store.backend(None)) {
            Ok(store) => {
                let dir = stores.top_for_all_threads()?.join("documents")?;
                builder = builder.cache(agentfs_composite::Subtree::new(store, dir.as_str())?);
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
    Ok(Arc::new(builder.build()))
}
