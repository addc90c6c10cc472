//! E2B's sandboxes. Its API makes them, and a daemon in each runs commands and moves files.

mod frames;
mod sandbox;

use std::time::Duration;

use agentfs_core::{Error, Result};
use agentfs_remote::http::{Refusal, Service, invalid, repeating, variable};
use reqwest::{Method, RequestBuilder, header::HeaderValue};
use serde_json::{Value, json};

const NAME: &str = "E2B";
const DOMAIN: &str = "e2b.app";

/// An account on E2B. **It has been tested only against a mock.**
#[derive(Debug, Clone)]
#[must_use]
pub struct E2b {
    service: Service,
    key: HeaderValue,
    domain: String,
    api_url: Option<String>,
    sandbox_url: Option<String>,
    template: String,
    has_network: bool,
}

/// Whether a sandbox has run for as long as its plan allows, and is about to be paused.
fn is_being_paused(refusal: &Refusal) -> bool {
    refusal.status == 400 && refusal.reason.eq_ignore_ascii_case("max instance length exceeded")
}

impl E2b {
    /// Uses this API key.
    pub fn new(api_key: &str) -> Result<Self> {
        let service = Service::new(NAME)?;
        let key = service.secret(api_key)?;
        let domain = DOMAIN.into();
        let template = "base".into();
        Ok(Self {
            service,
            key,
            domain,
            api_url: None,
            sandbox_url: None,
            template,
            has_network: true,
        })
    }

    /// Reads `E2B_API_KEY`, and `E2B_DOMAIN`, `E2B_API_URL` and `E2B_SANDBOX_URL` if they are set.
    pub fn from_env() -> Result<Self> {
        let key = variable("E2B_API_KEY").ok_or_else(|| invalid("E2B_API_KEY is not set"))?;
        let mut this = Self::new(&key)?;
        if let Some(domain) = variable("E2B_DOMAIN") {
            this.domain = domain;
        }
        if let Some(url) = variable("E2B_API_URL") {
            this = this.api_url(&url)?;
        }
        if let Some(url) = variable("E2B_SANDBOX_URL") {
            this = this.sandbox_url(&url)?;
        }
        Ok(this)
    }

    /// Where its API is, for an E2B of your own.
    pub fn api_url(self, url: &str) -> Result<Self> {
        Ok(Self { api_url: Some(self.service.endpoint(url)?), ..self })
    }

    /// Where its sandboxes are reached, for an E2B of your own.
    pub fn sandbox_url(self, url: &str) -> Result<Self> {
        Ok(Self { sandbox_url: Some(self.service.endpoint(url)?), ..self })
    }

    /// What sandboxes are made from. The default is `base`.
    pub fn template(self, template: impl Into<String>) -> Self {
        Self { template: template.into(), ..self }
    }

    /// Whether the sandboxes that it makes can reach the internet. By default they can.
    pub fn network(self, has_network: bool) -> Self {
        Self { has_network, ..self }
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let base = self.api_url.clone().unwrap_or_else(|| format!("https://api.{}", self.domain));
        self.service.request(method, &format!("{base}{route}")).header("x-api-key", &self.key)
    }

    /// Wakes a sandbox if it is paused, and has it live for at least `lifetime` more. It gives what
    /// is needed to reach it, unless it has gone.
    async fn connect(&self, id: &str, lifetime: Duration) -> Result<Option<Value>> {
        let route = format!("/v2/sandboxes/{}/connect", self.service.plain(id)?);
        let body = json!({"timeout": lifetime.as_secs()});
        repeating(|| async {
            match self.service.send(self.request(Method::POST, &route).json(&body)).await? {
                Err(Refusal { status: 404, .. }) => Ok(None),
                Err(refusal) if is_being_paused(&refusal) => {
                    let message = format!("the {NAME} sandbox is being paused. Try again");
                    Err(Error::busy(message, Duration::ZERO))
                }
                answer => self.service.json(answer?).await.map(Some),
            }
        })
        .await
    }
}
