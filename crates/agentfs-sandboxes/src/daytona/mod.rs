//! Daytona's sandboxes, by its v2 API. That makes them, and a toolbox in each runs commands.

mod sandbox;

use std::time::Duration;

use agentfs_core::{Error, ErrorKind, Result, async_trait};
use agentfs_kit::log_failure;
use agentfs_remote::{
    Instance, Provider,
    http::{Service, fit_to_show, invalid, variable},
};
use reqwest::{Method, RequestBuilder, header::HeaderValue};
use serde_json::{Value, json};

use sandbox::Sandbox;

const NAME: &str = "Daytona";
/// How often a request is tried that does no harm if it is carried out twice.
const ATTEMPTS: u32 = 5;

/// An account on Daytona. **It has been tested only against a mock.**
#[derive(Debug, Clone)]
#[must_use]
pub struct Daytona {
    service: Service,
    key: HeaderValue,
    api_url: String,
    image: Option<String>,
}

/// Sends a request again after a passing failure. It must do no harm if it is carried out twice.
async fn repeating<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    for attempt in 1..ATTEMPTS {
        match request().await {
            Err(error) if error.is_retryable() || error.kind() == ErrorKind::OutcomeUnknown => {
                let pause = Duration::from_millis(100 << attempt);
                tokio::time::sleep(error.retry_after().unwrap_or_default().max(pause)).await;
            }
            answer => return answer,
        }
    }
    request().await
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

    /// What sandboxes are made from. An account may have no default.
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
                // Somebody else may just have woken it.
                self.service.send_unless(request.json(&json!({})), 409).await?;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
            about = self.look_up(&id).await?.unwrap_or(json!({"status": "deleted"}));
        }
        Ok(about)
    }

    /// Waits for a sandbox that has just been made.
    async fn started(&self, about: Value) -> Result<Sandbox> {
        let about = self.settled(about).await?;
        if has_ended(&about) {
            let why = about["error"].as_str().or(about["status"].as_str()).unwrap_or_default();
            let message = format!("the {NAME} sandbox did not start ({})", fit_to_show(why, &[]));
            return Err(Error::new(ErrorKind::Other, message));
        }
        Sandbox::new(self.clone(), &about)
    }
}

#[async_trait]
impl Provider for Daytona {
    fn name(&self) -> &str {
        NAME
    }

    async fn create(&self, lifetime: Duration) -> Result<Box<dyn Instance>> {
        let policy =
            json!({"idle_expiry_seconds": lifetime.as_secs(), "on_idle_timeout": "delete"});
        let mut wanted = json!({"wait_seconds": 30, "lifecycle_policy": policy});
        if let Some(image) = &self.image {
            wanted["image"] = image[..].into();
        }
        // With one key, a request that is sent again gets the same sandbox.
        let key = uuid::Uuid::new_v4().to_string();
        let request =
            || self.request(Method::POST, "").header("idempotency-key", &key).json(&wanted);
        let about = repeating(|| async {
            match self.service.send(request()).await? {
                Err(refusal) if refusal.body["code"] == "DEFAULT_IMAGE_NOT_CONFIGURED" => {
                    Err(invalid(
                        "the Daytona account has no default image. Name one, as in image=python:3.13",
                    ))
                }
                answer => self.service.json(answer?).await,
            }
        });
        let about = about.await?;
        let id = self.service.text(&about, "id")?;
        match self.started(about).await {
            Ok(sandbox) => Ok(Box::new(sandbox)),
            Err(error) => {
                self.delete(&id).await.unwrap_or_else(|error| log_failure(&error));
                Err(error)
            }
        }
    }

    async fn attach(&self, id: &str, lifetime: Duration) -> Result<Option<Box<dyn Instance>>> {
        let Some(about) = self.look_up(id).await? else { return Ok(None) };
        let about = self.settled(about).await?;
        if has_ended(&about) {
            return Ok(None);
        }
        let sandbox = Sandbox::new(self.clone(), &about)?;
        sandbox.keep_alive(lifetime).await?;
        Ok(Some(Box::new(sandbox)))
    }
}
