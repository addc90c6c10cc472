//! The `[server]` table.

use std::{collections::BTreeMap, time::Duration};

use agentfs_config::Plain;
use agentfs_core::{Error, ErrorKind, Result};
use reqwest::Url;
use serde::Deserialize;

const MAX_CALLS: usize = 16;
const MAX_BODY_BYTES: usize = 16 << 20;

/// The values of an identity's variables, by name.
pub(super) type Vars = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerSettings {
    pub(super) jwt: Option<JwtSettings>,
    #[serde(default)]
    pub(super) tokens: Vec<StaticToken>,
    /// Where clients reach the routes, if that is not what their requests say.
    url: Option<String>,
    #[serde(default)]
    allowed_origins: Vec<String>,
    /// The layout reads it.
    #[serde(default, rename = "shared")]
    _shared: serde::de::IgnoredAny,
    max_calls: Option<Plain<usize>>,
    max_body_bytes: Option<Plain<usize>>,
    idle_timeout: Option<Plain<u64>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JwtSettings {
    pub(super) issuer: String,
    pub(super) audience: String,
    pub(super) jwks: String,
    /// For each variable, the claim that gives its value.
    pub(super) vars: BTreeMap<String, String>,
    pub(super) algorithms: Option<Vec<jsonwebtoken::Algorithm>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StaticToken {
    pub(super) token: String,
    #[serde(default)]
    pub(super) vars: Vars,
}

impl ServerSettings {
    pub(super) fn check(&self) -> Result<()> {
        if self.max_calls() == 0 || self.max_body_bytes() == 0 {
            return Err(invalid("server: max_calls and max_body_bytes must be more than 0"));
        }
        let is_base =
            |url: Url| url.origin().is_tuple() && url.query().is_none() && url.fragment().is_none();
        if self.url.as_ref().is_some_and(|text| !Url::parse(text).is_ok_and(is_base)) {
            return Err(invalid("server: url must be like https://files.example.com"));
        }
        match self.allowed_origins.iter().find(|text| origin_of(text).is_none()) {
            Some(text) => Err(invalid(format!(
                "server: allowed_origins has {text:?}, which is not like https://app.example.com"
            ))),
            None => Ok(()),
        }
    }

    /// It has no `/` at its end.
    pub(super) fn url(&self) -> Option<&str> {
        self.url.as_deref().map(|url| url.trim_end_matches('/'))
    }

    /// The origins of the pages that may call, spelt as a browser sends them.
    pub(super) fn origins(&self) -> impl Iterator<Item = String> {
        self.allowed_origins.iter().chain(&self.url).filter_map(|text| origin_of(text))
    }

    pub(super) fn max_calls(&self) -> usize {
        self.max_calls.map_or(MAX_CALLS, |Plain(calls)| calls)
    }

    pub(super) fn max_body_bytes(&self) -> usize {
        self.max_body_bytes.map_or(MAX_BODY_BYTES, |Plain(bytes)| bytes)
    }

    pub(super) fn idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout.map(|Plain(seconds)| Duration::from_secs(seconds))
    }
}

fn origin_of(text: &str) -> Option<String> {
    let origin = Url::parse(text).ok()?.origin();
    origin.is_tuple().then(|| origin.ascii_serialization())
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfig, message.into())
}
