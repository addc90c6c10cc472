//! Running `agentfs serve`, calling it, and signing tokens for it.

use std::{
    io::{BufRead, BufReader},
    process::Child,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    binary::User,
    caller::{BOB, Caller},
};

/// A server of our own, which ends when this is dropped.
pub(crate) struct Replica {
    pub(crate) child: Child,
    pub(crate) url: String,
    /// It is empty if the config has tokens.
    pub(crate) made_token: String,
    log: Arc<Mutex<String>>,
}

impl Replica {
    pub(crate) fn start(user: &User) -> Self {
        let mut child = user.spawn(&["serve", "--listen", "127.0.0.1:0"]);
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut log = String::new();
        let url = loop {
            let line = lines.next().unwrap_or_else(|| panic!("it did not start: {log}"));
            match line.split_once("listening on ") {
                Some((_, url)) => break url.to_owned(),
                None => log += &line,
            }
        };
        let made_token = log.split_once("this run's is ").unwrap_or_default().1.to_owned();
        let log = Arc::new(Mutex::new(log));
        let kept = log.clone();
        std::thread::spawn(move || lines.for_each(|it| *kept.lock().unwrap() += &(it + "\n")));
        Self { child, url, made_token, log }
    }

    pub(crate) fn caller(&self, token: &str) -> Caller {
        Caller { url: self.url.clone(), token: token.into(), thread: None }
    }

    /// Waits for a line of the log that has this text.
    pub(crate) async fn logged(&self, text: &str) -> String {
        let find = || self.log.lock().unwrap().lines().find(|it| it.contains(text)).map(Into::into);
        until(text, async || find()).await
    }

    /// Waits until this gauge has this value.
    pub(crate) async fn reaches(&self, gauge: &str, value: u64) {
        let line = format!("\nagentfs_{gauge} {value}\n");
        until(&line, async || self.metrics().await.contains(&line).then_some(())).await;
    }

    pub(crate) async fn metrics(&self) -> String {
        let response = self.caller(BOB).request(Method::GET, "/metrics").send().await;
        response.unwrap().text().await.unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) async fn until<T>(what: &str, look: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..600 {
        if let Some(found) = look().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("waited in vain for {what}");
}

pub(crate) fn base64(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// One signing key of an identity provider. It does not use the crate that the server checks with.
pub(crate) struct Issuer {
    id: &'static str,
    key: EcdsaKeyPair,
}

impl Issuer {
    pub(crate) fn new(id: &'static str) -> Self {
        Self { id, key: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap() }
    }

    pub(crate) fn jwk(&self) -> Value {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": base64(x), "y": base64(y)})
    }

    pub(crate) fn table(jwks: &str) -> String {
        format!(
            "[server.jwt]\nissuer = 'https://id.example'\naudience = 'agentfs'\njwks = '{jwks}'\n\
             vars = {{ tenant = 'org.id', user = 'sub' }}\n"
        )
    }

    /// Writes the key where the table that this gives will find it.
    pub(crate) fn publish(&self, user: &User) -> String {
        let file = user.project.join("keys.json");
        std::fs::write(&file, json!({"keys": [self.jwk()]}).to_string()).unwrap();
        Self::table(file.to_str().unwrap())
    }

    pub(crate) fn claims(tenant: &str, user: &str) -> Value {
        let (iss, exp) = ("https://id.example", now() + 3600);
        json!({"iss": iss, "aud": "agentfs", "exp": exp, "org": {"id": tenant}, "sub": user})
    }

    pub(crate) fn token(&self, claims: &Value) -> String {
        jwt(&json!({"alg": "ES256", "kid": self.id}), claims, |message| {
            self.key.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec()
        })
    }
}

pub(crate) fn jwt(header: &Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let message = format!("{}.{}", base64(header.to_string()), base64(claims.to_string()));
    format!("{message}.{}", base64(sign(message.as_bytes())))
}
