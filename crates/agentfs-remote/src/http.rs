//! What the vendors' clients have in common: an HTTP client, and errors that name their cause and hold
//! no secret.

use std::time::Duration;

use agentfs_core::{Bytes, Error, ErrorKind, Result};
use reqwest::{
    Method, RequestBuilder, Response, Url,
    header::{HeaderMap, HeaderValue},
    multipart::{Form, Part},
};
use serde_json::Value;

const MAX_REASON_CHARS: usize = 300;
/// How often a request is tried that does no harm if it is carried out twice.
const ATTEMPTS: u32 = 5;

/// One vendor's API.
#[derive(Debug, Clone)]
pub struct Service {
    name: &'static str,
    client: reqwest::Client,
    busy_statuses: &'static [u16],
}

/// An answer that is no success.
#[derive(Debug)]
pub struct Refusal {
    service: Service,
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body, if that is JSON.
    pub body: Value,
    /// What the vendor says is wrong, fit to be shown.
    pub reason: String,
}

/// The error for a setting that cannot work.
pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfig, message.into())
}

/// Whether `name` holds nothing that means something in a URL.
pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// A variable of this process, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The form in which every vendor takes an upload.
pub fn file_form(bytes: Bytes) -> Form {
    let size = bytes.len() as u64;
    Form::new().part("file", Part::stream_with_length(bytes, size).file_name("file"))
}

/// Sends a request again after a passing failure. It must do no harm if it is carried out twice.
pub async fn repeating<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let pause_after = |error: &Error, attempts: u32| {
        let may_pass = error.is_retryable() || error.kind() == ErrorKind::OutcomeUnknown;
        (may_pass && attempts < ATTEMPTS).then(|| Duration::from_millis(100 << attempts))
    };
    agentfs_kit::retrying(request, pause_after).await
}

impl Service {
    /// `name` is what messages call it.
    pub fn new(name: &'static str) -> Result<Self> {
        let client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            // A redirect would carry the key to another host.
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| invalid("the HTTP client could not be set up").with_source(error))?;
        Ok(Self { name, client, busy_statuses: &[429] })
    }

    /// The statuses with which it turns a request away before acting on it. The default is 429 alone,
    /// since a gateway may answer 503 for a request that it has passed on.
    #[must_use]
    pub fn busy_on(self, busy_statuses: &'static [u16]) -> Self {
        Self { busy_statuses, ..self }
    }

    /// Checks the start of its URLs, and gives that with no `/` at its end.
    pub fn endpoint(&self, url: &str) -> Result<String> {
        if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(invalid(format!("the {} endpoint is not an http or https URL", self.name)));
        }
        Ok(url.trim_end_matches('/').to_owned())
    }

    /// The value of a header that no message may show.
    pub fn secret(&self, value: &str) -> Result<HeaderValue> {
        let bad = |_| invalid(format!("the {} key has a bad character", self.name));
        let mut value = HeaderValue::from_str(value.trim()).map_err(bad)?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// Starts a request.
    pub fn request(&self, method: Method, url: &str) -> RequestBuilder {
        self.client.request(method, url)
    }

    /// Sends a request, once. The outer error is for one that got no answer.
    pub async fn send(&self, request: RequestBuilder) -> Result<Result<Response, Refusal>> {
        let request = request.build().map_err(|error| self.failed(error))?;
        let secrets = request.headers().values().filter(|value| value.is_sensitive());
        let secrets: Vec<_> = secrets.filter_map(|it| Some(it.to_str().ok()?.to_owned())).collect();
        let response = self.client.execute(request).await.map_err(|error| self.failed(error))?;
        if response.status().is_success() {
            return Ok(Ok(response));
        }
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let body: Value = response.json().await.unwrap_or_default();
        let places =
            [&body["message"], &body["Message"], &body["detail"]["message"], &body["detail"]];
        let said = places.into_iter().find_map(Value::as_str).unwrap_or_default();
        let reason = fit_to_show(said, &secrets);
        Ok(Err(Refusal { service: self.clone(), status, headers, body, reason }))
    }

    /// Sends a request, once, and gives `None` if it is refused with the status `expected`.
    pub async fn send_unless(
        &self,
        request: RequestBuilder,
        expected: u16,
    ) -> Result<Option<Response>> {
        match self.send(request).await? {
            Ok(response) => Ok(Some(response)),
            Err(refusal) if refusal.status == expected => Ok(None),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Sends a request, once, and reads an answer that is JSON.
    pub async fn call(&self, request: RequestBuilder) -> Result<Value> {
        self.json(self.send(request).await??).await
    }

    /// As [`call`](Self::call), but gives `None` if what the request names is not found.
    pub async fn call_if_found(&self, request: RequestBuilder) -> Result<Option<Value>> {
        match self.send_unless(request, 404).await? {
            Some(response) => self.json(response).await.map(Some),
            None => Ok(None),
        }
    }

    /// Reads an answer that is JSON.
    pub async fn json(&self, response: Response) -> Result<Value> {
        response.json().await.map_err(|error| self.failed(error))
    }

    /// Reads an answer whole.
    pub async fn bytes(&self, response: Response) -> Result<Bytes> {
        response.bytes().await.map_err(|error| self.failed(error))
    }

    /// The error for a request that got no answer, or half of one.
    pub fn failed(&self, error: reqwest::Error) -> Error {
        let name = self.name;
        let failure = if error.is_connect() {
            Error::new(ErrorKind::Unavailable, format!("{name} cannot be reached. Try again"))
        } else if error.is_builder() {
            invalid(format!("a request to {name} could not be made from what it gave"))
        } else {
            self.lost()
        };
        failure.with_source(error.without_url())
    }

    /// The error for a request that may have been carried out.
    pub fn lost(&self) -> Error {
        let message = format!(
            "{} did not finish its answer, so the request may or may not have been carried out",
            self.name
        );
        Error::new(ErrorKind::OutcomeUnknown, message)
    }

    /// The text that an answer must have under `key`.
    pub fn text(&self, answer: &Value, key: &str) -> Result<String> {
        answer[key].as_str().map(str::to_owned).ok_or_else(|| self.garbled())
    }

    /// `id`, if it is fit to go in a URL.
    pub fn plain<'a>(&self, id: &'a str) -> Result<&'a str> {
        if !is_plain_name(id) {
            return Err(invalid("a sandbox's name has only letters, digits, '-', '_' and '.'"));
        }
        Ok(id)
    }

    /// The error for an answer that lacks what it should have.
    pub fn garbled(&self) -> Error {
        Error::new(ErrorKind::Other, format!("{} gave an answer that makes no sense", self.name))
    }
}

/// A vendor's words, with no URL and nothing of `secrets`, on one short line.
pub fn fit_to_show(said: &str, secrets: &[String]) -> String {
    /// A shorter word of a header, such as `Bearer`, is no secret.
    const SHORTEST: usize = 7;
    let parts = secrets.iter().flat_map(|secret| secret.split([' ', ',', '=']));
    // In AWS's `KEY/DATE/REGION/SERVICE`, the key is a secret even by itself. The other parts are
    // not, and a refusal must be able to name the service.
    let parts = parts.flat_map(|part| [part, part.split('/').next().unwrap_or_default()]);
    let parts: Vec<_> =
        parts.filter(|it| it.len() >= SHORTEST).chain(secrets.iter().map(String::as_str)).collect();
    let is_secret = |word: &str| {
        word.contains("://") || parts.iter().any(|it| !it.is_empty() && word.contains(it))
    };
    let words =
        said.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty());
    let words: Vec<_> = words.map(|word| if is_secret(word) { "…" } else { word }).collect();
    words.join(" ").trim_end_matches('.').chars().take(MAX_REASON_CHARS).collect()
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let Refusal { service, status, headers, reason, .. } = refusal;
        let name = service.name;
        let why = if reason.is_empty() { reason } else { format!(" ({reason})") };
        match status {
            401 | 403 => Self::new(
                ErrorKind::PermissionDenied,
                format!(
                    "{name} refused the key, which may be wrong, expired or without access{why}"
                ),
            ),
            402 => Self::new(
                ErrorKind::NoSpace,
                format!("a quota of the {name} account is used up{why}"),
            ),
            413 => Self::new(ErrorKind::TooLarge, format!("is larger than {name} accepts")),
            507 => Self::new(ErrorKind::NoSpace, "the sandbox's disk is full"),
            _ if service.busy_statuses.contains(&status) => {
                let wait =
                    headers.get("retry-after").and_then(|it| it.to_str().ok()?.parse::<u32>().ok());
                let message = format!("{name} is busy, or a quota is used up{why}. Try again");
                Self::busy(message, Duration::from_secs(wait.unwrap_or(0).into()))
            }
            408 | 500.. => service.lost().with_source(format!("status {status}{why}")),
            _ => Self::new(
                ErrorKind::Other,
                format!("{name} refused the request with status {status}{why}"),
            ),
        }
    }
}
