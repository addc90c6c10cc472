use std::{fmt, time::Duration};

use agentfs_core::{Error, ErrorKind, Result};
use agentfs_kit::StorageBackend;
use reqwest::{
    Method, RequestBuilder, Response, Url,
    header::{HeaderMap, HeaderValue},
};

use crate::{SandboxTransport, hub::Hub};

const DEFAULT_ENDPOINT: &str = "https://api.smith.langchain.com";

/// An account on LangSmith. It is cheap to clone.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    headers: HeaderMap,
    /// With no `/` at its end.
    pub(crate) endpoint: String,
}

pub(crate) fn invalid(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidConfig, message)
}

/// A name goes into a URL, so it may hold nothing that means something there.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Client {
    /// Uses `api_key` at `endpoint`, such as `https://api.smith.langchain.com`.
    pub fn new(endpoint: &str, api_key: &str) -> Result<Self> {
        let is_web = |url: Url| matches!(url.scheme(), "http" | "https");
        if !Url::parse(endpoint).is_ok_and(is_web) {
            return Err(invalid("the LangSmith endpoint is not an http or https URL"));
        }
        let http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            // A redirect would carry the key to another host.
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|error| invalid("the HTTP client could not be set up").with_source(error))?;
        let endpoint = endpoint.trim_end_matches('/').to_owned();
        Self { http, headers: HeaderMap::new(), endpoint }.header("x-api-key", api_key)
    }

    /// Reads `LANGSMITH_API_KEY`, and `LANGSMITH_ENDPOINT` and `LANGSMITH_WORKSPACE_ID` if they are
    /// set. As in LangSmith's own clients, each may start with `LANGCHAIN_` instead.
    pub fn from_env() -> Result<Self> {
        let var = |name: &str| {
            let read = |prefix: &str| std::env::var([prefix, name].concat()).ok();
            ["LANGSMITH_", "LANGCHAIN_"]
                .into_iter()
                .filter_map(read)
                .find(|value| !value.is_empty())
        };
        let key = var("API_KEY").ok_or_else(|| invalid("LANGSMITH_API_KEY is not set"))?;
        let client = Self::new(var("ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT), &key)?;
        var("WORKSPACE_ID").into_iter().try_fold(client, |client, id| client.workspace(&id))
    }

    /// Picks the workspace, for a key that has several.
    pub fn workspace(self, id: &str) -> Result<Self> {
        self.header("x-tenant-id", id)
    }

    /// A Context Hub repository, which the first write creates. It holds only UTF-8 text.
    ///
    /// `identifier` is `owner/name` or `name`. With `:commit` after it, it opens that commit,
    /// read-only. Each write is a commit, and each read asks the service, so none is stale.
    pub fn hub(&self, identifier: &str) -> Result<StorageBackend> {
        Hub::new(self.clone(), identifier).map(StorageBackend::new)
    }

    /// The way to a sandbox that exists, for [`Remote`](agentfs_exec::Remote).
    pub fn sandbox(&self, name: &str) -> Result<SandboxTransport> {
        SandboxTransport::new(self.clone(), name)
    }

    fn header(mut self, name: &'static str, value: &str) -> Result<Self> {
        let mut value = HeaderValue::from_str(value.trim())
            .map_err(|_| invalid("the LangSmith key or workspace id has a bad character"))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    pub(crate) fn request(&self, method: Method, url: &str) -> RequestBuilder {
        self.http.request(method, url).headers(self.headers.clone())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// Sends a request. The answer is `None` if it has the status `expected`, and an error if it has
/// any other that is no success.
pub(crate) async fn send(
    request: RequestBuilder,
    expected: Option<u16>,
) -> Result<Option<Response>> {
    let response = request.send().await.map_err(transport_failed)?;
    let status = response.status().as_u16();
    let retry_after = response.headers().get("retry-after");
    let wait = retry_after.and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0);
    let error = match status {
        200..300 => return Ok(Some(response)),
        _ if Some(status) == expected => return Ok(None),
        401 | 403 => {
            Error::new(ErrorKind::PermissionDenied, "LangSmith refused the API key, or its access")
        }
        413 => Error::new(ErrorKind::TooLarge, "is larger than LangSmith accepts"),
        425 | 429 | 503 => Error::busy("LangSmith is busy. Try again", Duration::from_secs(wait)),
        408 | 500.. => lost(),
        _ => Error::new(
            ErrorKind::Other,
            format!("LangSmith refused the request with status {status}"),
        ),
    };
    Err(error.with_source(response.text().await.unwrap_or_default()))
}

pub(crate) fn transport_failed(error: reqwest::Error) -> Error {
    match error.is_connect() {
        true => Error::new(ErrorKind::Unavailable, "LangSmith cannot be reached. Try again"),
        false => lost(),
    }
    .with_source(error)
}

pub(crate) fn lost() -> Error {
    Error::new(
        ErrorKind::OutcomeUnknown,
        "LangSmith did not answer, so the request may or may not have been carried out",
    )
}
