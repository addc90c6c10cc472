//! Making LangSmith's sandboxes, and seeing to their lives.

use std::time::Duration;

use agentfs_core::{Error, ErrorKind, Result, async_trait};
use agentfs_kit::log_failure;
use agentfs_remote::{Instance, Provider, Transport, http::Refusal};
use reqwest::Method;
use serde_json::json;

use crate::{Client, SandboxTransport, client::NAME};

/// In seconds. LangSmith's lifetimes are whole minutes.
const MINUTE: u64 = 60;

/// The sandboxes of a LangSmith account.
#[derive(Debug, Clone)]
#[must_use]
pub struct Sandboxes {
    client: Client,
    snapshot: Option<String>,
}

impl Client {
    /// What makes and finds sandboxes, for [`Hosted`](agentfs_remote::Hosted).
    pub fn sandboxes(&self) -> Sandboxes {
        Sandboxes { client: self.clone(), snapshot: None }
    }
}

impl Sandboxes {
    /// The name of the snapshot that sandboxes are made from. By default LangSmith chooses.
    pub fn snapshot(self, name: impl Into<String>) -> Self {
        Self { snapshot: Some(name.into()), ..self }
    }
}

#[async_trait]
impl Provider for Sandboxes {
    fn name(&self) -> &str {
        NAME
    }

    async fn create(&self, lifetime: Duration) -> Result<Box<dyn Instance>> {
        // With a name of our own, one that is made and not ready in time can still be removed.
        let sandbox = self.client.sandbox(&format!("agentfs-{}", uuid::Uuid::new_v4().simple()))?;
        let mut wanted = json!({
            "name": sandbox.name, "wait_for_ready": true, "timeout": 2 * MINUTE,
            "idle_ttl_seconds": lifetime.as_secs().next_multiple_of(MINUTE),
            "delete_after_stop_seconds": MINUTE,
        });
        if let Some(snapshot) = &self.snapshot {
            wanted["snapshot"] = snapshot[..].into();
        }
        let request = self.client.boxes(Method::POST, "").json(&wanted);
        let error = match self.client.service.send(request).await {
            Ok(Ok(_)) => return Ok(Box::new(sandbox)),
            Ok(Err(Refusal { status: 408, .. })) => {
                Error::new(ErrorKind::Other, "the LangSmith sandbox was not ready in two minutes")
            }
            Ok(Err(refusal)) if refusal.status < 500 => return Err(refusal.into()),
            Ok(Err(refusal)) => refusal.into(),
            Err(error) => error,
        };
        sandbox.remove().await.unwrap_or_else(|error| log_failure(&error));
        Err(error)
    }

    async fn attach(&self, name: &str, _: Duration) -> Result<Option<Box<dyn Instance>>> {
        let sandbox = self.client.sandbox(name)?;
        let Some(about) = sandbox.look_up().await? else { return Ok(None) };
        if about["status"] == "stopped" {
            let start = self.client.boxes(Method::POST, &format!("{name}/start"));
            self.client.service.send(start.json(&json!({}))).await??;
        }
        Ok(Some(Box::new(sandbox)))
    }
}

#[async_trait]
impl Instance for SandboxTransport {
    fn id(&self) -> &str {
        &self.name
    }

    /// LangSmith stops a sandbox that has been idle, and has no route to keep one alive. So this
    /// runs a command that does nothing.
    async fn keep_alive(&self, _: Duration) -> Result<()> {
        self.run("true", Duration::from_secs(10)).await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        let request = self.client.boxes(Method::DELETE, &self.name);
        self.client.service.send_unless(request, 404).await.map(drop)
    }
}
