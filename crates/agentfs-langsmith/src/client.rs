use agentfs_core::Result;
use agentfs_remote::http::{Service, invalid};
use reqwest::{Method, RequestBuilder, header::HeaderMap};

pub(crate) const NAME: &str = "LangSmith";
const DEFAULT_ENDPOINT: &str = "https://api.smith.langchain.com";

/// An account on LangSmith. It is cheap to clone.
#[derive(Clone)]
pub struct Client {
    pub(crate) service: Service,
    headers: HeaderMap,
    /// With no `/` at its end.
    pub(crate) endpoint: String,
}

impl Client {
    /// Uses `api_key` at `endpoint`, such as `https://api.smith.langchain.com`.
    pub fn new(endpoint: &str, api_key: &str) -> Result<Self> {
        let service = Service::new(NAME)?.busy_on(&[425, 429, 503]);
        let endpoint = service.endpoint(endpoint)?;
        Self { service, headers: HeaderMap::new(), endpoint }.header("x-api-key", api_key)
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
        match var("WORKSPACE_ID") {
            Some(id) => client.workspace(&id),
            None => Ok(client),
        }
    }

    /// Picks the workspace, for a key that has several.
    pub fn workspace(self, id: &str) -> Result<Self> {
        self.header("x-tenant-id", id)
    }

    /// A request to the API that makes sandboxes. `route` is empty, or starts with a name.
    pub(crate) fn boxes(&self, method: Method, route: &str) -> RequestBuilder {
        let base = self.endpoint.trim_end_matches("/v1").trim_end_matches("/api");
        self.request(method, format!("{base}/api/v2/sandboxes/boxes/{route}").trim_end_matches('/'))
    }

    fn header(mut self, name: &'static str, value: &str) -> Result<Self> {
        self.headers.insert(name, self.service.secret(value)?);
        Ok(self)
    }

    pub(crate) fn request(&self, method: Method, url: &str) -> RequestBuilder {
        self.service.request(method, url).headers(self.headers.clone())
    }
}

agentfs_kit::debug_only!(Client {});
