//! Making, finding and using one of Daytona's sandboxes.

use std::time::Duration;

use agentfs_core::{Bytes, Error, ErrorKind, Result, async_trait};
use agentfs_kit::log_failure;
use agentfs_remote::{
    Instance, Provider, Transport, TransportOutput, gone,
    http::{Refusal, file_form, fit_to_show, invalid, repeating},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, Response, header::HeaderValue};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Daytona, NAME, QUEUE_SECONDS, has_ended};

/// As a number of idle seconds, it turns that timer off.
const NEVER: i32 = -1;
const ABOUT_IMAGES: &str = "Give image= the name of an image that is registered with Daytona. One \
                            from a registry, such as python:3.13, must be imported there first";
/// How long the toolbox holds a request, waiting for a process to end.
const HOLD_MS: &str = "30000";

#[derive(Debug)]
struct Sandbox {
    account: Daytona,
    id: String,
    /// The URL of the toolbox, which is Daytona's service for a sandbox's commands and files.
    toolbox: String,
    /// The toolbox does not take the account's key, and its tokens last an hour.
    token: Mutex<Option<HeaderValue>>,
}

/// How long a sandbox has until its timeout. Its idle timer has just been reset, so the time of its
/// last activity is the present by Daytona's own clock.
fn time_left(policy: &Value) -> Option<Duration> {
    let time = |key: &str| policy[key].as_str()?.parse::<Timestamp>().ok();
    time("timeout_at")?.duration_since(time("last_activity_at")?).try_into().ok()
}

impl Daytona {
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
        // The timeout by the wall clock cannot be turned off, so it serves as the lifetime. A
        // project's own idle timer would be inherited, and could end the sandbox sooner.
        let policy = json!({
            "timeout_seconds": lifetime.as_secs(), "on_timeout": "delete", "idle_expiry_seconds": NEVER,
        });
        let mut wanted = json!({
            "wait_seconds": 30, "create_timeout_seconds": QUEUE_SECONDS, "lifecycle_policy": policy,
        });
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
                    Err(invalid(format!("the {NAME} account has no default image. {ABOUT_IMAGES}")))
                }
                Err(Refusal { body, reason, .. }) if body["code"] == "IMAGE_NOT_FOUND" => {
                    Err(invalid(format!("{NAME} has no such image ({reason}). {ABOUT_IMAGES}")))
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
        // A key may be good for using a sandbox, and not for putting off its deletion.
        sandbox.keep_alive(lifetime).await.unwrap_or_else(|error| log_failure(&error));
        Ok(Some(Box::new(sandbox)))
    }
}

impl Sandbox {
    fn new(account: Daytona, about: &Value) -> Result<Self> {
        let service = &account.service;
        let id = service.plain(&service.text(about, "id")?)?.to_owned();
        let toolbox = match service.text(about, "toolbox_proxy_url")? {
            url if url.contains("{sandbox_id}") => url.replace("{sandbox_id}", &id),
            url => format!("{}/{id}", url.trim_end_matches('/')),
        };
        let token =
            about["access_token"].as_str().map(|it| service.secret(&format!("Bearer {it}")));
        let toolbox = service.endpoint(&toolbox)?;
        let token = Mutex::new(token.transpose()?);
        Ok(Self { account, id, toolbox, token })
    }

    /// Sends a request about this sandbox to the account's API. It must be safe to repeat.
    async fn control(&self, method: Method, action: &str, body: Value) -> Result<Value> {
        let service = &self.account.service;
        let route = format!("/{}/{action}", self.id);
        repeating(|| async {
            match service.send(self.account.request(method.clone(), &route).json(&body)).await? {
                Ok(response) => service.json(response).await,
                Err(refusal) => Err(self.explained(refusal).await),
            }
        })
        .await
    }

    /// A token, other than the one that has been `refused`.
    async fn token(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue> {
        let mut kept = self.token.lock().await;
        if let Some(token) = kept.as_ref().filter(|token| Some(*token) != refused) {
            return Ok(token.clone());
        }
        let service = &self.account.service;
        let minted = self.control(Method::POST, "access-token", json!({})).await?;
        let token =
            service.secret(&format!("Bearer {}", service.text(&minted, "access_token")?))?;
        Ok(kept.insert(token).clone())
    }

    /// Sends a request to the toolbox. It is sent again only if its token was refused.
    async fn send(
        &self,
        method: Method,
        route: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Result<Response, Refusal>> {
        let service = &self.account.service;
        let url = format!("{}{route}", self.toolbox);
        let attempt = |token: HeaderValue| {
            service.send(fill(service.request(method.clone(), &url).header("authorization", token)))
        };
        let token = self.token(None).await?;
        match attempt(token.clone()).await? {
            Err(Refusal { status: 401, .. }) => attempt(self.token(Some(&token)).await?).await,
            answer => Ok(answer),
        }
    }

    async fn call(
        &self,
        method: Method,
        route: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value> {
        match self.send(method, route, fill).await? {
            Ok(response) => self.account.service.json(response).await,
            Err(refusal) => Err(self.explained(refusal).await),
        }
    }

    async fn read(&self, route: &str, query: &[(&str, &str)]) -> Result<Value> {
        repeating(|| self.call(Method::GET, route, |request| request.query(query))).await
    }

    /// Tells a sandbox that has gone, or is asleep, from any other failure.
    async fn explained(&self, refusal: Refusal) -> Error {
        if !matches!(refusal.status, 400 | 404 | 409 | 410 | 502) {
            return refusal.into();
        }
        match self.account.look_up(&self.id).await {
            Ok(about) if about.as_ref().is_none_or(has_ended) => gone(NAME),
            _ if refusal.body["code"] == "SANDBOX_NOT_RUNNING" => Error::new(
                ErrorKind::Unavailable,
                format!("the {NAME} sandbox is stopped or paused"),
            ),
            _ => refusal.into(),
        }
    }

    /// Waits for a process that has begun, and gathers what it wrote.
    async fn follow(&self, mut process: Value) -> Result<TransportOutput> {
        let service = &self.account.service;
        let route = format!("/processes/{}", service.plain(&service.text(&process, "id")?)?);
        // The logs in an answer are whole only if the process had ended by then.
        let mut logs =
            if process["state"] == "terminal" { process["logs"].take() } else { Value::Null };
        while process["state"] != "terminal" {
            // Its `timed_out` may only mean that the wait has ended, so the record is what counts.
            self.read(&format!("{route}/wait"), &[("timeoutMs", HOLD_MS)]).await?;
            process = self.read(&route, &[]).await?;
        }
        let code = process["exitCode"].as_i64().and_then(|code| code.try_into().ok());
        let mut output = TransportOutput::new(Vec::new(), Vec::new(), code.unwrap_or(-1));
        loop {
            if logs["truncatedHead"] == true {
                let message = format!(
                    "the request was carried out, but {NAME} kept only the end of its answer"
                );
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            for frame in logs["frames"].as_array().into_iter().flatten() {
                let stream = if frame["channel"] == "stderr" {
                    &mut output.stderr
                } else {
                    &mut output.stdout
                };
                let data = frame["data"].as_str().unwrap_or_default();
                STANDARD.decode_vec(data, stream).map_err(|_| service.garbled())?;
            }
            if logs["eof"] == true {
                return Ok(output);
            }
            if logs["frames"].as_array().is_some_and(Vec::is_empty) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            let cursor = logs["nextCursor"].as_str().map(|cursor| ("cursor", cursor));
            let query: Vec<_> = [("encoding", "base64")].into_iter().chain(cursor).collect();
            logs = self.read(&format!("{route}/logs"), &query).await?;
        }
    }
}

#[async_trait]
impl Transport for Sandbox {
    async fn run(&self, script: &str, timeout: Duration) -> Result<TransportOutput> {
        let wanted = json!({
            "kind": "exec", "argv": ["/bin/sh", "-c", script], "stdin": "closed",
            "timeoutMs": u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX), "keepLogs": "on_exit_ttl",
        });
        let fill = |request: RequestBuilder| {
            request.query(&[("waitMs", HOLD_MS), ("logs", "base64")]).json(&wanted)
        };
        let process = self.call(Method::POST, "/processes", fill).await?;
        // It has begun, so no failure from here on may invite another try.
        match self.follow(process).await {
            Err(error) if error.is_retryable() => {
                Err(self.account.service.lost().with_source(error))
            }
            output => output,
        }
    }

    async fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        let fill = |request: RequestBuilder| {
            request.query(&[("path", path)]).multipart(file_form(bytes.clone()))
        };
        match self.send(Method::POST, "/files/upload", fill).await? {
            Ok(_) => Ok(()),
            Err(refusal) => Err(self.explained(refusal).await),
        }
    }

    async fn download(&self, path: &str) -> Result<Option<Bytes>> {
        let fill = |request: RequestBuilder| request.query(&[("path", path)]);
        match self.send(Method::GET, "/files/download", fill).await? {
            Ok(response) => self.account.service.bytes(response).await.map(Some),
            Err(refusal) if refusal.body["code"] == "FILE_NOT_FOUND" => Ok(None),
            Err(refusal) => Err(self.explained(refusal).await),
        }
    }
}

#[async_trait]
impl Instance for Sandbox {
    fn id(&self) -> &str {
        &self.id
    }

    /// A sandbox has two timers. Setting the one that goes by the wall clock could also shorten
    /// what the owner has chosen, so that is done only when it would run out within `lifetime`.
    async fn keep_alive(&self, lifetime: Duration) -> Result<()> {
        let answer = self.control(Method::POST, "reset-idle-timer", json!({})).await?;
        let policy = &answer["lifecycle_policy"];
        if policy["timeout_at"].is_null() || time_left(policy).is_some_and(|it| it >= lifetime) {
            return Ok(());
        }
        let seconds = policy["timeout_seconds"].as_u64().unwrap_or(0).max(lifetime.as_secs());
        let renewed = json!({"timeout_seconds": seconds});
        self.control(Method::PATCH, "lifecycle-policy", renewed).await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        self.account.delete(&self.id).await
    }
}
