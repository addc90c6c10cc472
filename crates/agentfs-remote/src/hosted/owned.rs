//! A sandbox that its owner made, and keeps alive and removes.

use std::{sync::Arc, time::Duration};

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};

use super::provider::{Instance, Provider};
use crate::{Transport, TransportOutput};

#[derive(Debug, Clone)]
pub(super) struct Owned(pub(super) Arc<dyn Transport>);

fn not_ours() -> Error {
    Error::new(ErrorKind::Unsupported, "the sandbox is its owner's to make and remove")
}

#[async_trait]
impl Provider for Owned {
    fn name(&self) -> &str {
        "given"
    }

    async fn create(&self, _: Duration) -> Result<Box<dyn Instance>> {
        Err(not_ours())
    }

    async fn attach(&self, _: &str, _: Duration) -> Result<Option<Box<dyn Instance>>> {
        self.0.ready().await?;
        Ok(Some(Box::new(self.clone())))
    }
}

#[async_trait]
impl Instance for Owned {
    fn id(&self) -> &str {
        ""
    }

    async fn keep_alive(&self, _: Duration) -> Result<()> {
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        Err(not_ours())
    }
}

#[async_trait]
impl Transport for Owned {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        self.0.run(script, timeout).await
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.0.upload(path, bytes).await
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        self.0.download(path).await
    }
}
