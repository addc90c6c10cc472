//! What Python adds to the URLs that can be opened.

use std::{collections::BTreeMap, sync::Arc};

use agentfs_config::{Opener, Scheme, Source, Url};
use agentfs_core::{Error, ErrorKind, Result, async_trait};
use agentfs_kit::{Settings, StorageBackend};
use pyo3::prelude::*;

use crate::{bridge::Requests, storage::backend_of};

#[pyclass(frozen, module = "agentfs_deepagents._native")]
pub(crate) struct Plugins(agentfs_config::Plugins);

#[pymethods]
impl Plugins {
    #[new]
    fn new(
        transport: Option<&Requests>,
        stores: BTreeMap<String, Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let mut plugins = agentfs_config::Plugins::new();
        if let Some(requests) = transport {
            plugins = plugins.transport(Arc::new(requests.take_bridge()?));
        }
        for (name, served) in stores {
            plugins = plugins.scheme(&name, OneStore(backend_of(&served)?));
        }
        Ok(Self(plugins))
    }
}

impl Plugins {
    /// A Python process stays, so a disk's index is worth building.
    pub(crate) fn opener(&self) -> Opener {
        Opener::new().live_indexes(true).plugins(self.0.clone())
    }
}

/// A scheme that stands for one object.
struct OneStore(StorageBackend);

#[async_trait]
impl Scheme for OneStore {
    async fn open(&self, url: &mut Url, settings: Settings) -> Result<Source> {
        if !url.target().trim_matches('/').is_empty() {
            let message = "the scheme stands for one store, so it takes no path. To keep files \
                           apart in it, add ?namespace=NAME";
            return Err(Error::new(ErrorKind::InvalidConfig, message));
        }
        Ok(Source::from_backend(self.0.clone().with_settings(settings)))
    }
}
