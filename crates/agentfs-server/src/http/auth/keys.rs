//! The issuer's public keys, kept fresh from a JWKS in a file or at a URL.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use agentfs_config::Config;
use agentfs_core::{Error, Result};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, jwk::Jwk};
use parking_lot::RwLock;
use reqwest::{Client, Url, redirect::Policy};
use serde_json::{Value, json};
use tokio::{sync::Mutex, task::JoinHandle, time::Instant};

use crate::http::settings::invalid;

/// A key that the issuer has withdrawn is taken for at most this long.
const REFRESH_EVERY: Duration = Duration::from_secs(300);
/// Anyone can send a token with an unknown key, so those must not each cost a fetch.
const MIN_PAUSE: Duration = Duration::from_secs(5);
const FETCH_TIME: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Key {
    id: Option<String>,
    algorithm: Option<Value>,
    pub(super) public: DecodingKey,
}

impl Key {
    /// A set may also have keys for encryption, and kinds that we do not know.
    fn for_signatures(json: &Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
        let public = DecodingKey::from_jwk(&jwk).ok()?;
        let is_for_signatures = json.get("use").is_none_or(|purpose| purpose == "sig");
        if !is_for_signatures || public.family() == AlgorithmFamily::Hmac {
            return None;
        }
        Some(Self { id: jwk.common.key_id, algorithm: json.get("alg").cloned(), public })
    }

    pub(super) fn could_have_signed(&self, header: &Header) -> bool {
        self.public.family() == header.alg.family()
            && self.algorithm.as_ref().is_none_or(|algorithm| *algorithm == json!(header.alg))
            && (self.id.is_none() || header.kid.is_none() || self.id == header.kid)
    }
}

pub(super) struct Keys {
    source: Source,
    current: RwLock<Arc<[Key]>>,
    /// It stays locked during a fetch, so that all the requests that need a new key share one
    /// fetch.
    last_fetch: Mutex<Instant>,
}

impl Keys {
    pub(super) async fn start(jwks: &str, config: &Config) -> Result<Arc<Self>> {
        let source = Source::parse(jwks, config)?;
        let current = RwLock::new(source.load().await?);
        let keys = Arc::new(Self { source, current, last_fetch: Mutex::new(Instant::now()) });
        tokio::spawn(keep_fresh(Arc::downgrade(&keys)));
        Ok(keys)
    }

    pub(super) fn file(&self) -> Option<&Path> {
        match &self.source {
            Source::File(file) => Some(file),
            Source::Web(..) => None,
        }
    }

    /// The keys, read anew if none has this id.
    pub(super) async fn for_key_id(self: &Arc<Self>, id: Option<&str>) -> Arc<[Key]> {
        let can_be_it = |key: &Key| key.id.is_none() || key.id.as_deref() == id;
        if id.is_some() && !self.current().iter().any(can_be_it) {
            // In the request's own task, a client could stop every fetch by hanging up.
            let _ = self.start_refresh().await;
        }
        self.current()
    }

    pub(super) fn refresh_soon(self: &Arc<Self>) {
        if self.last_fetch.try_lock().is_ok_and(|time| time.elapsed() >= MIN_PAUSE) {
            self.start_refresh();
        }
    }

    fn start_refresh(self: &Arc<Self>) -> JoinHandle<()> {
        let keys = self.clone();
        tokio::spawn(async move { keys.refresh().await })
    }

    fn current(&self) -> Arc<[Key]> {
        self.current.read().clone()
    }

    /// While the issuer is down, the keys that we have stay good.
    async fn refresh(&self) {
        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.elapsed() < MIN_PAUSE {
            return;
        }
        match self.source.load().await {
            Ok(keys) => *self.current.write() = keys,
            Err(error) => tracing::warn!("{error}. The last keys stay in use"),
        }
        *last_fetch = Instant::now();
    }
}

/// Ends when the server does.
async fn keep_fresh(keys: Weak<Keys>) {
    loop {
        tokio::time::sleep(REFRESH_EVERY).await;
        let Some(keys) = keys.upgrade() else { return };
        keys.refresh().await;
    }
}

enum Source {
    File(PathBuf),
    Web(Client, Url),
}

impl Source {
    fn parse(text: &str, config: &Config) -> Result<Self> {
        if !text.contains("://") {
            return config.host_path(Path::new(text)).map(Self::File);
        }
        let url = Url::parse(text).map_err(|_| unreadable("it is not a URL"))?;
        let is_local = url.host_str().is_some_and(is_loopback);
        if url.scheme() != "https" && !(url.scheme() == "http" && is_local) {
            return Err(unreadable(
                "its URL must be https://, or anyone on the way could add a key",
            ));
        }
        let client = Client::builder().redirect(Policy::none()).timeout(FETCH_TIME);
        let client = if is_local { client.no_proxy() } else { client };
        Ok(Self::Web(client.build().map_err(not_fetched)?, url))
    }

    async fn load(&self) -> Result<Arc<[Key]>> {
        let bytes = match self {
            Self::File(file) => {
                let file = file.clone();
                let read = move || {
                    std::fs::read(&file)
                        .map_err(|it| unreadable(format!("{}: {it}", file.display())))
                };
                agentfs_kit::unblock(read).await?
            }
            Self::Web(client, url) => fetch(client, url).await?,
        };
        let set: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
            .map_err(|error| unreadable(format!("it is not JSON: {error}")))?;
        let listed = set["keys"].as_array();
        let listed = listed.ok_or_else(|| unreadable("it is not JSON with a list of \"keys\""))?;
        let keys: Arc<[Key]> = listed.iter().filter_map(Key::for_signatures).collect();
        if keys.is_empty() {
            return Err(unreadable("it has no RSA, EC or Ed25519 key for signatures"));
        }
        Ok(keys)
    }
}

async fn fetch(client: &Client, url: &Url) -> Result<Vec<u8>> {
    let mut response = client.get(url.clone()).send().await.map_err(not_fetched)?;
    if !response.status().is_success() {
        return Err(unreadable(format!("its server answered {}", response.status())));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(not_fetched)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_BYTES {
            return Err(unreadable("it has over 1 MiB"));
        }
    }
    Ok(bytes)
}

/// The last cause is the one that says what happened, and it does not repeat the URL.
fn not_fetched(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    unreadable(causes.last().map(ToString::to_string).unwrap_or_default())
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    invalid(format!("server.jwt: the jwks cannot be used: {why}"))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
