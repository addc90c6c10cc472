//! The Code Interpreter of Amazon Bedrock AgentCore.
//!
//! AWS's crates find the credentials, sign the requests and read the event streams. Its SDK for this
//! service is not used: that is 150,000 lines to compile, for four calls.

mod events;
mod session;
mod signer;

use std::sync::Arc;

use agentfs_core::Result;
use agentfs_remote::http::{Refusal, Service, invalid, variable};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use reqwest::{Method, Response, Url};
use serde_json::Value;

use signer::Signer;

const NAME: &str = "AgentCore";

/// An AWS account's Code Interpreter, in one region. **It has been tested only against a mock.**
///
/// A session cannot be kept alive. It ends when its lifetime has passed, which is 8 hours at most and
/// by default.
#[derive(Debug, Clone)]
#[must_use]
pub struct AgentCore {
    service: Service,
    signer: Arc<Signer>,
    endpoint: String,
    interpreter: String,
}

impl AgentCore {
    /// Uses the region, the credentials and the endpoint of an AWS configuration.
    pub fn new(config: &SdkConfig) -> Result<Self> {
        let service = Service::new(NAME)?;
        let region = config
            .region()
            .filter(|region| !region.as_ref().is_empty())
            .ok_or_else(|| invalid("no AWS region is set. Set AWS_REGION, or add region=NAME"))?;
        let usual = || format!("https://bedrock-agentcore.{region}.amazonaws.com");
        if !region.as_ref().chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(invalid("an AWS region has only letters, digits and '-'"));
        }
        let endpoint =
            service.endpoint(&config.endpoint_url().map_or_else(usual, str::to_owned))?;
        let signer = Arc::new(Signer::new(config.credentials_provider(), region.to_string()));
        Ok(Self { service, signer, endpoint, interpreter: "aws.codeinterpreter.v1".into() })
    }

    /// Finds all that as AWS's own tools do. `region` overrules theirs.
    pub async fn from_env(region: Option<String>) -> Result<Self> {
        let mut loader = aws_config::defaults(BehaviorVersion::latest());
        if let Some(region) = region {
            loader = loader.region(Region::new(region));
        }
        if let Some(url) = variable("AWS_ENDPOINT_URL_BEDROCK_AGENTCORE") {
            loader = loader.endpoint_url(url);
        }
        Self::new(&loader.load().await)
    }

    /// Uses a Code Interpreter of the account's own, such as one with a network.
    pub fn interpreter(self, id: &str) -> Result<Self> {
        Ok(Self { interpreter: self.service.plain(id)?.to_owned(), ..self })
    }

    /// Signs a request, and sends it once. `session` goes where that route has it.
    async fn send(
        &self,
        method: Method,
        route: &str,
        session: Option<&str>,
        body: &Value,
    ) -> Result<Result<Response, Refusal>> {
        let url = format!("{}/code-interpreters/{}/{route}", self.endpoint, self.interpreter);
        let mut url =
            Url::parse(&url).map_err(|_| invalid("the AgentCore endpoint is not a URL"))?;
        let mut headers = vec![("content-type", "application/json")];
        match session.map(|id| self.service.plain(id)).transpose()? {
            Some(id) if route.starts_with("tools/") => {
                headers.push(("x-amzn-code-interpreter-session-id", id))
            }
            Some(id) => {
                url.query_pairs_mut().append_pair("sessionId", id);
            }
            None => {}
        }
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut request = self.service.request(method.clone(), url.as_str());
        for (name, value) in self.signer.sign(&method, &url, &headers, body.as_bytes()).await? {
            request = request.header(name, self.service.secret(&value)?);
        }
        for (name, value) in headers {
            request = request.header(name, value);
        }
        self.service.send(request.body(body)).await
    }

    async fn is_ready(&self, session: &str) -> Result<bool> {
        match self.send(Method::GET, "sessions/get", Some(session), &Value::Null).await? {
            Err(Refusal { status: 404, .. }) => Ok(false),
            answer => Ok(self.service.json(answer?).await?["status"] == "READY"),
        }
    }
}
