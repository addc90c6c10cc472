//! From a bearer token to an identity's variables. Nothing else in a request has a say (rule Q1).

mod jwt;
mod keys;

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use agentfs_config::Config;
use agentfs_core::Result;
use axum::http::{HeaderMap, header};

use super::{
    refusal::Refusal,
    settings::{ServerSettings, StaticToken, Vars, invalid},
};
use jwt::Verifier;

const MIN_TOKEN_BYTES: usize = 16;

pub(super) struct Authenticator {
    /// By hash, so that the time of a lookup tells nothing of a token.
    tokens: HashMap<blake3::Hash, Vars>,
    jwt: Option<Verifier>,
    /// Other accounts can reach a loopback port too, so there is a token even if none is configured.
    made_token: Option<String>,
}

impl Authenticator {
    pub(super) async fn start(settings: &ServerSettings, config: &Config) -> Result<Self> {
        let mut tokens = HashMap::new();
        for (number, StaticToken { token, vars }) in (1..).zip(&settings.tokens) {
            let refuse = |why: &str| invalid(format!("server: token {number} {why}"));
            // A secret that was read from a file often ends in a line break.
            let token = token.trim();
            if token.len() < MIN_TOKEN_BYTES {
                return Err(refuse("has under 16 characters. `openssl rand -hex 32` makes one"));
            }
            if !token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
                return Err(refuse("has a character that cannot be in a header"));
            }
            if vars.values().any(String::is_empty) {
                return Err(refuse("has an empty variable"));
            }
            if tokens.insert(blake3::hash(token.as_bytes()), vars.clone()).is_some() {
                return Err(refuse("is the same as an earlier one"));
            }
        }
        let jwt = match &settings.jwt {
            Some(jwt) => Some(Verifier::start(jwt.clone(), config).await?),
            None => None,
        };
        let made_token =
            (tokens.is_empty() && jwt.is_none()).then(|| uuid::Uuid::new_v4().simple().to_string());
        tokens.extend(made_token.iter().map(|token| (blake3::hash(token.as_bytes()), Vars::new())));
        Ok(Self { tokens, jwt, made_token })
    }

    pub(super) fn made_token(&self) -> Option<&str> {
        self.made_token.as_deref()
    }

    /// Whether it is meant for more than one person.
    pub(super) fn has_tenants(&self) -> bool {
        self.jwt.is_some() || self.tokens.len() > 1 || self.tokens.values().any(|it| !it.is_empty())
    }

    pub(super) fn key_file(&self) -> Option<&Path> {
        self.jwt.as_ref()?.key_file()
    }

    /// Fails unless every identity will have all these variables.
    pub(super) fn check_sets(&self, needed: &BTreeSet<String>) -> Result<()> {
        for name in needed {
            let lacking = if self.made_token.is_some() {
                "no authentication is configured to set it"
            } else if self.jwt.as_ref().is_some_and(|jwt| !jwt.sets(name)) {
                "the vars of [server.jwt] lack it"
            } else if self.tokens.values().any(|vars| !vars.contains_key(name)) {
                "the vars of one of [[server.tokens]] lack it"
            } else {
                continue;
            };
            return Err(invalid(format!("the layout uses {{{name}}}, and {lacking}")));
        }
        Ok(())
    }

    pub(super) async fn identify(&self, headers: &HeaderMap) -> Result<Vars, Refusal> {
        let token = bearer_token(headers).ok_or_else(|| {
            Refusal::unauthenticated("the request needs one header, Authorization: Bearer TOKEN")
        })?;
        match (self.tokens.get(&blake3::hash(token.as_bytes())), &self.jwt) {
            (Some(vars), _) => Ok(vars.clone()),
            (None, Some(jwt)) => jwt.verify(token).await,
            (None, None) => Err(Refusal::unauthenticated("the token is not known")),
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    let (scheme, token) = values.next()?.to_str().ok()?.split_once(' ')?;
    let has_second_header = values.next().is_some();
    if has_second_header || !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(token.trim())
}
