//! A client of the server, which the system tests use too.

use std::{io::Write, net::TcpStream, sync::LazyLock};

use anyhow::{Result, ensure};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

pub(crate) const ANN: &str = "the-secret-of-ann";
pub(crate) const BOB: &str = "the-secret-of-bob";
pub(crate) const TOKENS: &str = "
    [[server.tokens]]
    token = 'the-secret-of-ann'
    vars = { user = 'ann' }

    [[server.tokens]]
    token = 'the-secret-of-bob'
    vars = { user = 'bob' }
";

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) url: String,
    /// If it is empty, none is sent.
    pub(crate) token: String,
    pub(crate) thread: Option<String>,
}

impl Caller {
    pub(crate) fn in_thread(&self, id: &str) -> Self {
        Self { thread: Some(id.into()), ..self.clone() }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        static CLIENT: LazyLock<Client> =
            LazyLock::new(|| Client::builder().no_proxy().build().unwrap());
        let mut request = CLIENT.request(method, format!("{}{path}", self.url));
        if !self.token.is_empty() {
            request = request.bearer_auth(&self.token);
        }
        if let Some(thread) = &self.thread {
            request = request.header("Agentfs-Thread", thread);
        }
        request
    }

    pub(crate) fn file(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, &format!("/files{path}"))
    }

    pub(crate) async fn put(&self, path: &str, text: &str) -> u16 {
        status(self.file(Method::PUT, path).body(text.to_owned())).await
    }

    /// The file's text, or else the status.
    pub(crate) async fn get(&self, path: &str) -> Result<String, u16> {
        let response = self.file(Method::GET, path).send().await.unwrap();
        match response.status().as_u16() {
            200 => Ok(response.text().await.unwrap()),
            status => Err(status),
        }
    }

    pub(crate) fn tool_request(&self, name: &str, arguments: Value) -> RequestBuilder {
        let params = json!({"name": name, "arguments": arguments});
        self.request(Method::POST, "/mcp")
            .header("Accept", "application/json, text/event-stream")
            .header("MCP-Protocol-Version", "2025-06-18")
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
    }

    /// The reply's text, which is the error if the tool failed.
    pub(crate) async fn call(&self, name: &str, arguments: Value) -> Result<String> {
        let response = self.tool_request(name, arguments).send().await?.error_for_status()?;
        let reply: Value = response.json().await?;
        let text = reply["result"]["content"][0]["text"].as_str();
        ensure!(text.is_some() && reply["result"]["isError"] != true, "{reply}");
        Ok(text.unwrap_or_default().to_owned())
    }
}

pub(crate) async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

/// Begins a request. `rest` follows the usual headers.
pub(crate) fn raw(caller: &Caller, start: &str, rest: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(caller.url.trim_start_matches("http://"))?;
    let token = &caller.token;
    write!(stream, "{start} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\n{rest}")?;
    Ok(stream)
}
