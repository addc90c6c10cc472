//! Getting a document's text: from the cache, or else by extracting it, once (rule I4).

use std::sync::Arc;

use agentfs_core::{
    Backend, BackendExt, CallContext, Download, DownloadOptions, Entry, Result, VirtualPath,
};
use tokio::sync::Mutex;

use crate::{
    cache::Cache,
    extract,
    isolate::{Slot, not_started},
    limits::{Budget, Limits},
    view::{Extracted, View},
};

/// How many locks the documents are spread over, by their keys.
const TURNS: usize = 64;

#[derive(Debug)]
pub(crate) struct Views {
    pub(crate) files: Arc<dyn Backend>,
    pub(crate) cache: Cache,
    pub(crate) limits: Limits,
    /// Callers that want the same document take the same turn, so only the first extracts it.
    turns: [Mutex<()>; TURNS],
}

/// The text of a document, with the version that it is of.
pub(crate) type Viewed = (Entry, Extracted<View>);

impl Views {
    pub(crate) fn new(files: Arc<dyn Backend>, cache: Arc<dyn Backend>, limits: Limits) -> Self {
        let turns = std::array::from_fn(|_| Mutex::default());
        Self { files, cache: Cache::new(cache, limits), limits, turns }
    }

    /// `document` must be an entry that the caller's own filter has admitted.
    pub(crate) async fn get(
        self: &Arc<Self>,
        document: Entry,
        context: &CallContext,
    ) -> Result<Viewed> {
        match self.cache.get(&document).await {
            Some(view) => Ok((document, view)),
            None => self.extract(document, context).await,
        }
    }

    /// Once begun, it goes on if the caller leaves, so that a search that ran out of time gets
    /// further the next time.
    pub(crate) async fn extract(
        self: &Arc<Self>,
        document: Entry,
        context: &CallContext,
    ) -> Result<Viewed> {
        let views = self.clone();
        let context = context.clone().may_block(false);
        let task = tokio::spawn(async move { views.extract_in_turn(document, context).await });
        task.await.map_err(not_started)?
    }

    async fn extract_in_turn(&self, document: Entry, context: CallContext) -> Result<Viewed> {
        let turn = self.cache.key(&document).map_or(0, |key| key.0 as usize % TURNS);
        let _turn = self.turns[turn].lock().await;
        if let Some(view) = self.cache.get(&document).await {
            return Ok((document, view));
        }
        let slot = Slot::wait().await?;
        let Download { entry, bytes, .. } = self.download(&document.path, context).await?;
        let limits = self.limits;
        let view =
            slot.run(limits.timeout, move || extract::view(&bytes, &Budget::new(limits))).await?;
        self.cache.put(&entry, &view).await;
        Ok((entry, view))
    }

    pub(crate) async fn download(
        &self,
        path: &VirtualPath,
        context: CallContext,
    ) -> Result<Download> {
        self.files.download_one(path, DownloadOptions::new().context(context)).await
    }
}
