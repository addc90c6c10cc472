//! Making, finding and using one of E2B's sandboxes.

use std::time::Duration;

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use agentfs_remote::{
    Instance, Provider, Transport, TransportOutput, gone,
    http::{Refusal, file_form, fit_to_show, repeating},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{Method, RequestBuilder, Response, header::HeaderValue};
use serde_json::{Value, json};
use tokio::sync::RwLock;

use super::{
    DOMAIN, E2b, NAME,
    frames::{Frames, framed},
};

/// How long a paused sandbox is kept, which is otherwise for ever. E2B takes nothing less.
const PAUSED_SECONDS: u64 = 3600;
const DAEMON_PORT: &str = "49983";
const PING_SECONDS: u64 = 50;
/// A silence of two pings is a dead connection.
const SILENCE: Duration = Duration::from_secs(2 * PING_SECONDS);

#[derive(Debug)]
struct Sandbox {
    account: E2b,
    id: String,
    url: String,
    lifetime: Duration,
    /// A sandbox that is not secured has none.
    token: RwLock<Option<HeaderValue>>,
}

fn token_in(account: &E2b, about: &Value) -> Result<Option<HeaderValue>> {
    about["envdAccessToken"].as_str().map(|token| account.service.secret(token)).transpose()
}

/// Whether the daemon surely did not act on a request that connecting again would let through: its
/// token is old, or the gateway found no running sandbox to pass it to.
fn needs_reconnecting(refusal: &Refusal) -> bool {
    let is_not_running = refusal.reason.eq_ignore_ascii_case("the sandbox was not found");
    refusal.status == 401 || (refusal.status == 502 && is_not_running)
}

#[async_trait]
impl Provider for E2b {
    fn name(&self) -> &str {
        NAME
    }

    async fn create(&self, lifetime: Duration) -> Result<Box<dyn Instance>> {
        // A plan caps how long a sandbox runs without a pause, however it is kept alive. At the cap
        // it is deleted, unless it was made to pause instead.
        let wanted = json!({
            "templateID": self.template, "timeout": lifetime.as_secs(),
            "autoPause": true, "pausedRetentionSeconds": PAUSED_SECONDS,
            "allow_internet_access": self.has_network, "metadata": {"createdBy": "agentfs"},
        });
        // With one key, a request that is sent again gets the same sandbox.
        let key = uuid::Uuid::new_v4().to_string();
        let request =
            || self.request(Method::POST, "/v2/sandboxes").header("idempotency-key", &key);
        let about = repeating(|| self.service.call(request().json(&wanted))).await?;
        Ok(Box::new(Sandbox::new(self.clone(), &about, lifetime)?))
    }

    async fn attach(&self, id: &str, lifetime: Duration) -> Result<Option<Box<dyn Instance>>> {
        let Some(about) = self.connect(id, lifetime).await? else { return Ok(None) };
        Ok(Some(Box::new(Sandbox::new(self.clone(), &about, lifetime)?)))
    }
}

impl Sandbox {
    fn new(account: E2b, about: &Value, lifetime: Duration) -> Result<Self> {
        let id = account.service.plain(&account.service.text(about, "sandboxID")?)?.to_owned();
        let url = match (&account.sandbox_url, about["domain"].as_str().unwrap_or(&account.domain))
        {
            (Some(url), _) => url.clone(),
            (None, DOMAIN) => format!("https://sandbox.{DOMAIN}"),
            (None, domain) => format!("https://{DAEMON_PORT}-{id}.{domain}"),
        };
        Ok(Self { token: RwLock::new(token_in(&account, about)?), account, id, url, lifetime })
    }

    async fn reconnect(&self) -> Result<()> {
        let about =
            self.account.connect(&self.id, self.lifetime).await?.ok_or_else(|| gone(NAME))?;
        *self.token.write().await = token_in(&self.account, &about)?;
        Ok(())
    }

    /// Sends a request to the daemon. It is sent again only if it surely was not carried out.
    async fn send(
        &self,
        method: Method,
        route: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Result<Response, Refusal>> {
        let service = &self.account.service;
        let attempt = async || {
            let request = service.request(method.clone(), &format!("{}{route}", self.url));
            let mut request =
                request.header("e2b-sandbox-id", &self.id).header("e2b-sandbox-port", DAEMON_PORT);
            if let Some(token) = &*self.token.read().await {
                request = request.header("x-access-token", token);
            }
            service.send(fill(request)).await
        };
        let mut answer = attempt().await?;
        if answer.as_ref().is_err_and(needs_reconnecting) {
            self.reconnect().await?;
            answer = attempt().await?;
        }
        match answer {
            // The sandbox has failed midway, or has been paused or deleted meanwhile.
            Err(refusal @ Refusal { status: 502, .. }) => {
                Err(self.unless_gone(refusal.into()).await)
            }
            answer => Ok(answer),
        }
    }

    /// Gives `error`, unless the sandbox turns out to have gone, which is then the better one.
    async fn unless_gone(&self, error: Error) -> Error {
        match self.reconnect().await {
            Err(cause) if cause.kind() == ErrorKind::InvalidConfig => cause,
            _ => error,
        }
    }

    /// Gathers a command's output from the daemon's stream, until the event that ends it.
    async fn listen(&self, mut response: Response) -> Result<TransportOutput> {
        let service = &self.account.service;
        let mut frames = Frames::default();
        let mut output = TransportOutput::default();
        while let Ok(chunk) = tokio::time::timeout(SILENCE, response.chunk()).await
            && let Some(chunk) = chunk.map_err(|error| service.failed(error))?
        {
            for frame in frames.feed(&chunk)? {
                let message: Value =
                    serde_json::from_slice(&frame.json).map_err(|_| service.lost())?;
                if frame.is_last {
                    let why = fit_to_show(
                        message["error"]["message"].as_str().unwrap_or("no reason"),
                        &[],
                    );
                    let message = format!(
                        "{NAME} ended the request, which may or may not have been carried out ({why})"
                    );
                    return Err(Error::new(ErrorKind::OutcomeUnknown, message));
                }
                let event = &message["event"];
                for (name, stream) in
                    [("stdout", &mut output.stdout), ("stderr", &mut output.stderr)]
                {
                    if let Some(data) = event["data"][name].as_str() {
                        STANDARD.decode_vec(data, stream).map_err(|_| service.lost())?;
                    }
                }
                if let Some(end) = event.get("end") {
                    // A code of 0 is left out.
                    let code = end["exitCode"].as_i64().unwrap_or(0);
                    output.exit_code = code.try_into().unwrap_or(-1);
                    // A connection is used again only if its answer is read to the end.
                    let _ = tokio::time::timeout(Duration::from_secs(1), response.bytes()).await;
                    return Ok(output);
                }
            }
        }
        Err(service.lost())
    }
}

#[async_trait]
impl Transport for Sandbox {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        // A login shell has the PATH that the template set up.
        let start =
            json!({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", script]}, "stdin": false});
        let body = Bytes::from(framed(start.to_string().as_bytes()));
        let fill = |request: RequestBuilder| {
            request
                .header("content-type", "application/connect+json")
                .header("connect-protocol-version", "1")
                .header("connect-timeout-ms", timeout.as_millis().to_string())
                .header("keepalive-ping-interval", PING_SECONDS)
                .body(body.clone())
        };
        let response = self.send(Method::POST, "/process.Process/Start", fill).await??;
        match self.listen(response).await {
            Err(error) => Err(self.unless_gone(error).await),
            output => output,
        }
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        let fill = |request: RequestBuilder| {
            request.query(&[("path", path)]).multipart(file_form(bytes.clone()))
        };
        self.send(Method::POST, "/files", fill).await??;
        Ok(())
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        match self.send(Method::GET, "/files", |request| request.query(&[("path", path)])).await? {
            Err(Refusal { status: 404, .. }) => Ok(None),
            answer => self.account.service.bytes(answer?).await.map(Some),
        }
    }
}

#[async_trait]
impl Instance for Sandbox {
    fn id(&self) -> &str {
        &self.id
    }

    /// Connecting only ever lengthens the lifetime. E2B's route for setting one could also cut
    /// short a lifetime that the owner has chosen.
    async fn keep_alive(&self, _: Duration) -> Result<()> {
        self.reconnect().await
    }

    async fn remove(&self) -> Result<()> {
        let route = format!("/sandboxes/{}", self.id);
        let request = || self.account.request(Method::DELETE, &route);
        repeating(|| self.account.service.send_unless(request(), 404)).await.map(drop)
    }
}
