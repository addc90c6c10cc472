//! Daytona's sandboxes, by its v2 API. That makes them, and a toolbox in each runs commands.

mod sandbox;

use std::time::Duration;

use agentfs_core::Result;
use agentfs_remote::http::{Service, invalid, repeating, variable};
use reqwest::{Method, RequestBuilder, header::HeaderValue};
use serde_json::{Value, json};

const NAME: &str = "Daytona";
/// How long a sandbox may wait for room. The default is a day, so one that we had long given up on
/// could still start. This ends the wait a little before `Hosted` does.
const QUEUE_SECONDS: u64 = 540;

/// An account on Daytona. **It has been tested only against a mock.**
#[derive(Debug, Clone)]
#[must_use]
pub struct Daytona {
    service: Service,
    key: HeaderValue,
    api_url: String,
    image: Option<String>,
}

fn has_ended(about: &Value) -> bool {
    matches!(about["status"].as_str(), Some("failed" | "lost" | "deleting" | "deleted"))
}

impl Daytona {
    /// Uses this API key.
    pub fn new(api_key: &str) -> Result<Self> {
        let service = Service::new(NAME)?;
        let key = service.secret(&format!("Bearer {}", api_key.trim()))?;
        Ok(Self { service, key, api_url: "https://api.daytona.com".into(), image: None })
    }

    /// Reads `DAYTONA_API_KEY`, and `DAYTONA_V2_API_URL` if it is set.
    pub fn from_env() -> Result<Self> {
        let key =
            variable("DAYTONA_API_KEY").ok_or_else(|| invalid("DAYTONA_API_KEY is not set"))?;
        let mut account = Self::new(&key)?;
        if let Some(url) = variable("DAYTONA_V2_API_URL") {
            account = account.api_url(&url)?;
        }
        Ok(account)
    }

    /// Where its v2 API is.
    pub fn api_url(self, url: &str) -> Result<Self> {
        Ok(Self { api_url: self.service.endpoint(url)?, ..self })
    }

    /// The name or id of a registered image, from which sandboxes are made. An account may have no
    /// default.
    pub fn image(self, image: impl Into<String>) -> Self {
        Self { image: Some(image.into()), ..self }
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let url = format!("{}/sandboxes{route}", self.api_url);
        self.service.request(method, &url).header("authorization", &self.key)
    }

    /// What is known of a sandbox, unless nothing is.
    async fn look_up(&self, id: &str) -> Result<Option<Value>> {
        let route = format!("/{}", self.service.plain(id)?);
        repeating(|| self.service.call_if_found(self.request(Method::GET, &route))).await
    }

    async fn delete(&self, id: &str) -> Result<()> {
        let request = self.request(Method::DELETE, &format!("/{}", self.service.plain(id)?));
        self.service.send_unless(request, 404).await.map(drop)
    }

    /// Waits until a sandbox runs or has ended, and wakes it if it is asleep. The caller bounds this.
    async fn settled(&self, mut about: Value) -> Result<Value> {
        let id = self.service.text(&about, "id")?;
        let mut pause = Duration::from_millis(100);
        while about["status"] != "running" && !has_ended(&about) {
            let wake = match about["status"].as_str() {
                Some("paused") => Some("resume"),
                Some("stopped") => Some("start"),
                _ => None,
            };
            if let Some(wake) = wake {
                let request =
                    self.request(Method::POST, &format!("/{}/{wake}", self.service.plain(&id)?));
                let request = request.json(&json!({"queue_timeout_seconds": QUEUE_SECONDS}));
                // Somebody else may just have woken it.
                self.service.send_unless(request, 409).await?;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
            about = self.look_up(&id).await?.unwrap_or(json!({"status": "deleted"}));
        }
        Ok(about)
    }
}
