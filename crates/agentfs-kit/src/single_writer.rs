//! Preconditions for a store that cannot check them.

use std::sync::Arc;

use agentfs_core::{
    Download, Entry, Error, ErrorKind, Precondition, Result, Version, VirtualPath, async_trait,
};

use crate::{
    Fate, Features, Get, Page, Put, Scan, Settings, Storage, Traffic, Waiting, background,
};

/// A store with no compare-and-swap, for as long as only this value and its clones write to it.
///
/// It has the writers of a file take turns, and checks each one's precondition with
/// [`head`](Storage::head). The store's own `put` and `delete` are always given
/// [`Precondition::Any`]. A write by another process, between the check and the change, is lost.
#[derive(Debug)]
pub struct SingleWriter<S> {
    store: Arc<S>,
    turns: Traffic,
}

impl<S: Storage> SingleWriter<S> {
    /// Make only one for each store.
    pub fn new(store: S) -> Self {
        Self { store: Arc::new(store), turns: Traffic::new() }
    }

    /// The change has a task of its own. If its caller gave up the turn at a timeout, it could
    /// land on top of the next writer's.
    async fn in_turn<T: Send + 'static>(
        &self,
        path: &VirtualPath,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (turns, path, hold) = (self.turns.clone(), path.clone(), background::hold());
        let task = tokio::spawn(async move {
            let _hold = hold;
            turns.in_turn(&path, Settings::new().timeout, &Waiting::default(), change).await
        });
        task.await.unwrap_or_else(|cause| {
            Err(Error::new(ErrorKind::OutcomeUnknown, "the change was cut short")
                .with_source(cause))
        })
    }
}

impl<S> Clone for SingleWriter<S> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), turns: self.turns.clone() }
    }
}

/// Every other way to change files keeps its default, which is made of `put` and `delete`.
#[async_trait]
impl<S: Storage> Storage for SingleWriter<S> {
    async fn put(&self, put: &Put) -> Result<Version> {
        let (store, mut owned) = (self.store.clone(), put.clone());
        let change = async move {
            let precondition = std::mem::take(&mut owned.precondition);
            if precondition != Precondition::Any {
                let current = store.head(&owned.path).await?.and_then(|file| file.version);
                precondition.check(&owned.path, current.as_ref())?;
            }
            store.put(&owned).await
        };
        self.in_turn(&put.path, change).await
    }

    async fn delete(&self, path: &VirtualPath, precondition: &Precondition) -> Result<bool> {
        let (store, owned, precondition) = (self.store.clone(), path.clone(), precondition.clone());
        let change = async move {
            let Some(file) = store.head(&owned).await? else { return Ok(false) };
            precondition.check(&owned, file.version.as_ref())?;
            store.delete(&owned, &Precondition::Any).await
        };
        self.in_turn(path, change).await
    }

    async fn get(&self, get: &Get) -> Result<Option<Download>> {
        self.store.get(get).await
    }

    async fn get_many(&self, gets: &[Get]) -> Result<Vec<Result<Option<Download>>>> {
        self.store.get_many(gets).await
    }

    async fn head(&self, path: &VirtualPath) -> Result<Option<Entry>> {
        self.store.head(path).await
    }

    async fn list(&self, scan: &Scan) -> Result<Page> {
        self.store.list(scan).await
    }

    async fn children(&self, scan: &Scan) -> Result<Page> {
        self.store.children(scan).await
    }

    async fn fate(&self, put: &Put) -> Result<Fate> {
        self.store.fate(put).await
    }

    fn features(&self) -> Features {
        self.store.features()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::{Mutex, Notify};

    use super::*;

    /// One file. A write of no bytes waits to be let through.
    #[derive(Debug, Default)]
    struct Slow {
        file: Mutex<Option<Download>>,
        gate: Notify,
    }

    #[async_trait]
    impl Storage for Slow {
        async fn get(&self, _: &Get) -> Result<Option<Download>> {
            Ok(self.file.lock().await.clone())
        }

        async fn put(&self, put: &Put) -> Result<Version> {
            if put.bytes.is_empty() {
                self.gate.notified().await;
            }
            *self.file.lock().await = Some(Download::new(put.entry(), put.bytes.clone()));
            Ok(put.version.clone())
        }

        async fn delete(&self, _: &VirtualPath, _: &Precondition) -> Result<bool> {
            Ok(self.file.lock().await.take().is_some())
        }

        async fn list(&self, _: &Scan) -> Result<Page> {
            Ok(Page::default())
        }
    }

    #[tokio::test]
    async fn a_write_that_its_caller_gave_up_on_keeps_its_turn() {
        let store = SingleWriter::new(Slow::default());
        let create =
            |text: &'static str| Put::new("/a".parse().unwrap(), text.into(), Precondition::Absent);
        let (first, second) = (create(""), create("second"));
        tokio::time::timeout(Duration::from_millis(20), store.put(&first)).await.unwrap_err();

        let (second, ()) = tokio::join!(store.put(&second), async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            store.store.gate.notify_one();
        });
        assert_eq!(second.unwrap_err().kind(), ErrorKind::AlreadyExists);
    }
}
